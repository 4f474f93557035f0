"""A hotspot in indexing, scatter or sort kernels, which slow down by orders of magnitude on unlucky input."""

import pandas as pd

from tracekit.findings.candidate import Candidate
from tracekit.findings.claims import caused_by
from tracekit.findings.comparisons import over_cost
from tracekit.findings.hotspots import hotspot
from tracekit.findings.spots import large_spots
from tracekit.findings.suspect import Suspect
from tracekit.job.job import Job
from tracekit.model.frames import passing
from tracekit.model.terms import Cause
from tracekit.model.vocabulary.spans import data_movement, depends_on_data

_ADVICE = {
    "embedding": "The rows of repeated indices are added up one after another. If most are padding, give the "
    "embedding a `padding_idx`, whose row then gets no gradient. The gradient also has the size of the whole "
    "table. If a step uses few of its rows, pass `sparse=True`, which needs SGD, SparseAdam or Adagrad.",
    "indexing": "Repeated indices are handled one after another, so leave out padding. If this is the "
    "backward of `table[ids]`, use `torch.nn.functional.embedding(ids, table)` instead.",
    "sorting": "Sort less: filter the input first, or use `topk` where only the largest values are needed.",
    "": "Look at its input with `--show operators`. Many repeated indices slow it down, so leave out "
    "padding.",
}
_WHY = "It only moves data, and its speed depends on the values that it is given."


def find(job: Job, cells: pd.DataFrame) -> list[Suspect]:
    work = caused_by(cells, Cause.COMPUTE)
    # Side work is better done less often than made faster.
    spots = large_spots(
        job, over_cost(job, work[passing(work["operator"], depends_on_data) & ~work["side_work"]])
    )
    return [hotspot(spot, _WHY, _advice(spot), kind="slow_kernel") for spot in spots]


def _advice(spot: Candidate) -> str:
    return _ADVICE[data_movement(str(spot.cells.groupby("operator")["time_ns"].sum().idxmax()))]
