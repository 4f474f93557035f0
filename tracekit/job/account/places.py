"""What each place in the user's code costs, and whether it is part of training or runs beside it.

A line *trains* if it runs matrix products, has a backward pass, or calls autograd, the optimizer or a
parallel wrapper. Any other line does *side work*: it prepares data, logs, or keeps books. A *place* is a
line, a whole function if that does only side work, or a formula: consecutive lines that compute, but call
no layer.
"""

from collections.abc import Iterable
from dataclasses import replace

import numpy as np
import pandas as pd

from tracekit.job.account.cells import cells
from tracekit.job.counted_steps import per_step
from tracekit.job.job import Job, once
from tracekit.model.columns import Array
from tracekit.model.frames import passing
from tracekit.model.sites import NO_SITE, Site
from tracekit.model.terms import Cause, Owner, Phase
from tracekit.model.vocabulary.spans import is_costly_layer
from tracekit.summary.flop_counts import FAMILIES

_TRAINING_OWNERS = (Owner.AUTOGRAD, Owner.OPTIMIZER, Owner.FSDP, Owner.DDP, Owner.COMPILE)
_STRAY_SHARE = 0.1  # of a line's time; sampling can give a line a little of its neighbour's work


@once
def line_places(job: Job) -> pd.DataFrame:
    """Indexed by line: its `place` (a Site), and whether it does `side_work`."""
    rows = cells(job)
    rows = rows[passing(rows["line"], lambda line: line != NO_SITE)]
    work_ns = rows["work_ns"] * (rows["cause"] != Cause.COMM_TRANSFER)
    host_trains = rows["owner"].isin(_TRAINING_OWNERS)
    work_trains = (rows["phase"] == Phase.BACKWARD) | (rows["owner"] == Owner.OPTIMIZER)
    work_trains |= rows["kernel_class"].isin(FAMILIES)
    rows = rows.assign(
        time_ns=rows["host_ns"] + work_ns,
        training_ns=rows["host_ns"] * host_trains + work_ns * work_trains,
        formula_ns=work_ns * (~is_layer(rows) & (rows["owner"] != Owner.OPTIMIZER)),
    )
    lines = per_step(job, rows, ["line"], ["time_ns", "training_ns", "formula_ns"]).set_index("line")
    side_work = lines["training_ns"] <= _STRAY_SHARE * lines["time_ns"]

    functions = pd.Series([replace(line, line=0) for line in lines.index], lines.index, dtype=object)
    only_side_work = side_work.groupby(functions, sort=False).transform("all")
    starts = _formula_starts(lines.index[~side_work & (lines["formula_ns"] > lines["time_ns"] / 2)])
    place = np.where(only_side_work, functions, lines.index.map(lambda line: starts.get(line, line)))
    return pd.DataFrame({"place": place, "side_work": side_work}, lines.index)


def is_layer(rows: pd.DataFrame) -> Array:
    """Whether a cell is one of a model's usual layers, on which a healthy job can spend most of its step."""
    return passing(rows["operator"], is_costly_layer) | passing(rows["kernel_class"], FAMILIES.__contains__)


def _formula_starts(lines: Iterable[Site]) -> dict[Site, Site]:
    """For each line, the first of the unbroken run that holds it."""
    starts: dict[Site, Site] = {}
    for line in sorted(lines):
        starts[line] = starts.get(replace(line, line=line.line - 1), line)
    return starts
