"""Work on positions that the attention mask, `padding_idx` or `ignore_index` rules out."""

import pandas as pd

from tracekit.findings.advice import needless as advice
from tracekit.findings.finding import Basis
from tracekit.findings.needless import candidate, causing_lines
from tracekit.findings.suspect import Suspect
from tracekit.findings.wording import of_step
from tracekit.job.account.needless import inspected, needless_for
from tracekit.job.job import Job
from tracekit.summary.needless.padding import Padding
from tracekit.summary.needless.waste import Why

# Of the positions. Padding to a multiple of 8 or 64 adds less than this beyond the longest row.
_LEAST_BEYOND_LONGEST = 0.2
# Rows of any length from short to long leave about half of a batch empty, which is no fault of its own.
_LEAST_FOR_PACKING = 0.6
_RULED_OUT_BY = {
    "mask": "the attention mask",
    "padding_idx": "`padding_idx`",
    "ignore_index": "`ignore_index`",
    "tokens": "the model's comparison with the padding token",
}


def find(job: Job, cells: pd.DataFrame) -> list[Suspect]:
    paddings = [padding for own in inspected(job).values() for padding in own.paddings]
    all_rows = needless_for(job, Why.PADDING, Why.UNEVEN_ROWS)
    if not paddings or not len(all_rows):
        return []
    largest = max(paddings, key=lambda one: one.rows * (one.length - one.real))
    alike = [one for one in paddings if (one.rows, one.length) == (largest.rows, largest.length)]
    empty = 1 - sum(one.rows * one.real for one in paddings) / sum(one.rows * one.length for one in paddings)
    longest = sum(one.longest for one in alike) / len(alike)
    packed = candidate(job, cells, all_rows)
    which = "A batch" if len(alike) == len(paddings) else "The tensor with the most padding"
    evidence = _batch_text(which, largest, longest, real=sum(one.real for one in alike) / len(alike))

    if longest <= (1 - _LEAST_BEYOND_LONGEST) * largest.length:
        rows, remedy, basis = needless_for(job, Why.PADDING), advice.PAD_TO_LONGEST, Basis.REPLAY
        evidence += (
            " The saving is for padding to the longest row; `whatif --remove all_padding` prices packing."
        )
    elif empty >= _LEAST_FOR_PACKING:
        rows, remedy, basis = all_rows, advice.PACK_ROWS, Basis.BOUND
        evidence += " Padding to the longest row would gain little, so the saving is for packing."
    else:
        return []
    found = candidate(job, cells, rows)
    if not found.exceeds_noise:
        return []
    return [
        found.named(
            "padding",
            title=f"{empty:.0%} of the positions are padding, which takes {of_step(job, packed.time_ns)}",
            evidence=evidence,
            advice=remedy.for_job(job),
            sites=causing_lines(found, rows),
            basis=basis,
        )
    ]


def _batch_text(which: str, padding: Padding, longest: float, real: float) -> str:
    return (
        f"{which} has {padding.rows} rows of {padding.length} positions. By {_RULED_OUT_BY[padding.source]}, "
        f"the mean row needs {real:.0f} and the longest {longest:.0f}."
    )
