"""The parts of the account that the inspected steps show to be needless."""

import numpy as np
import pandas as pd

from tracekit.job.account.user_lines import LineTime
from tracekit.job.counted_steps import per_rank
from tracekit.job.job import Job, once
from tracekit.job.recorded_cells import first_cell, recorded_cells
from tracekit.summary.needless.rows import Needless, NeedlessRows
from tracekit.summary.needless.waste import KINDS, Why

HOW_TO_INSPECT = "`tracekit collect` inspects the two steps after its window."
KIND_WORDS = {
    "unused_compute": "for unused results",
    "repeated_compute": "for repeats",
    "padding": "for padding",
}


def inspected(job: Job) -> dict[int, Needless]:
    """By rank, for those that have inspected steps."""
    return {file.rank: file.summary.needless for file in job.files if file.summary.needless is not None}


def led_by_switch(job: Job, kind: str, time_ns: float, lines: tuple[LineTime, ...]) -> tuple[LineTime, ...]:
    """Puts the line that switches a costly mode on before those that pay for it, if the script has one."""
    switch = next((one.switches[kind] for one in inspected(job).values() if kind in one.switches), None)
    return (LineTime(switch, time_ns), *(one for one in lines if one.site != switch)) if switch else lines


@once
def needless(job: Job) -> pd.DataFrame:
    """Rows with a `cell` of `cells(job)` and the `share` of it that is needless, its `origin` and `why`.

    They also have the cell's `rank` and `step_index`, and that share of its `time_ns`.
    """
    parts = [NeedlessRows(np.zeros(0, int), np.zeros(0, object), np.zeros(0))]
    for file, first in zip(job.files, first_cell(job), strict=False):
        if (own := file.summary.needless) is not None:
            parts.append(NeedlessRows(own.rows.cell + first, own.rows.origin, own.rows.share))
    rows = pd.DataFrame(NeedlessRows.concat(parts).arrays())
    cells = recorded_cells(job).iloc[rows["cell"].to_numpy()]
    return rows.assign(
        why=np.array([origin.why for origin in rows["origin"]], int),
        rank=cells["rank"].to_numpy(),
        step_index=cells["step_index"].to_numpy(),
        time_ns=(cells["time_ns"] - cells["profiler_ns"]).clip(lower=0).to_numpy() * rows["share"],
    )


def needless_for(job: Job, *whys: Why) -> pd.DataFrame:
    rows = needless(job)
    return rows[rows["why"].isin(whys)]


def needless_ns(job: Job) -> dict[str, float]:
    """Each kind's time per step, as a mean over the inspected ranks. Empty if there are none."""
    ranks, times = list(inspected(job)), {}
    for kind, whys in KINDS.items() if ranks else ():
        rows = needless_for(job, *whys)
        times[kind] = float(per_rank(job, rows, "time_ns")[ranks].mean())
    return times
