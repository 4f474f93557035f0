"""When was a finding at its worst? That is the longest stretch of its cells in its costliest step."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from tracekit.findings import registry
from tracekit.findings.claims import caused_by
from tracekit.job.account.cells import cells
from tracekit.job.comm.waits import held_up, waits
from tracekit.job.counted_steps import job_steps
from tracekit.job.job import Each, File, Job
from tracekit.job.recorded_cells import first_cell, recorded_cells
from tracekit.model.activity import Activity
from tracekit.model.arrays import sum_by
from tracekit.model.columns import Array
from tracekit.model.intervals import Intervals, union
from tracekit.model.terms import Cause
from tracekit.summary.cells import account

# These rules compare whole causes, and claim no cells.
_CAUSE_OF_KIND = {
    "pipeline_bubble": Cause.PIPELINE_BUBBLE,
    "stage_imbalance": Cause.COMPUTE,
}
_KNOWN_ONLY_BY_STEP = ("cpu_contention", "gil_contention")  # Their claims are spread over the cells.
_MARKED_SHARE = 0.9  # of a claim. Its smallest cells are mostly noise, and would be marked at full length.
_SAME_STRETCH = 0.002  # of the step; spans that are closer are one instance


@dataclass(frozen=True)
class Moment:
    """Times are on the file's own clock."""

    file: File
    step: int
    whole_step: tuple[int, int]
    cost_ns: float  # the finding's part of that step; 0 if it has no cells
    marks: Intervals  # where the finding lengthens this step; empty if the account cannot tell
    worst: tuple[int, int]  # the costliest stretch of them, or else the whole step
    waited_until: int  # when the others' longest wait for this rank ended, after that; 0 if none waited


class CellSpans(Intervals):
    cell: Array  # among the file's


def worst_moment(job: Job, each: Each, finding: Mapping[Any, Any]) -> Moment:
    """`job` is the one that gave this row of the table `findings`."""
    claim, steps = _claim(job, finding), job_steps(job)
    candidates = steps[steps["counted"] & steps["rank"].isin(finding["ranks"] or job.ranks)]
    cost_ns = claim.groupby("step_index")["time_ns"].sum().reindex(candidates.index, fill_value=0)
    place = int((cost_ns if cost_ns.any() else candidates["duration_ns"]).to_numpy().argmax())
    step = candidates.iloc[place]
    file, whole_step = int(step["file"]), (int(step["start"]), int(step["end"]))
    is_placed = (claim["step_index"] == candidates.index[place]) & (
        finding["cause"] not in _KNOWN_ONLY_BY_STEP
    )
    marks = _spans(job, each, claim[is_placed], file)
    worst = (
        _costliest_stretch(marks, round(_SAME_STRETCH * step["duration_ns"])) if len(marks) else whole_step
    )
    waited_until = _end_of_wait(job, file, worst[0], worst[0] + int(step["duration_ns"]))
    return Moment(
        job.files[file], int(step["step"]), whole_step, cost_ns.iloc[place], marks, worst, waited_until
    )


def _claim(job: Job, finding: Mapping[Any, Any]) -> pd.DataFrame:
    """Its cells that lengthen a step. The table of findings keeps none, so the rules are asked again."""
    if finding["kind"] in _CAUSE_OF_KIND:
        claim = caused_by(cells(job), _CAUSE_OF_KIND[finding["kind"]])
    else:
        claims = (one.claim for one in registry.suspects(job) if one.title == finding["title"])
        claim = next((claim for claim in claims if claim is not None), cells(job).iloc[:0])
    return claim[claim["time_ns"] > 0]


def cell_spans(activity: Activity, step: int) -> CellSpans:
    own = account(activity)
    spans = CellSpans(own.segments.start, own.segments.end, own.time_cell).take(own.segments.step == step)
    return spans.merged(spans.cell)


def _spans(job: Job, each: Each, claim: pd.DataFrame, file: int) -> Intervals:
    """When the largest of one step's cells were the cause of the device's time."""
    found = Intervals(np.zeros(0, int), np.zeros(0, int))
    if not len(claim):
        return found
    claim = claim.sort_values("time_ns", ascending=False)
    claim = claim[claim["time_ns"].cumsum() - claim["time_ns"] < _MARKED_SHARE * claim["time_ns"].sum()]
    step_index = int(claim["step_index"].iloc[0])
    (spans,) = each([job.files[file]], cell_spans, step_index - int(job.first_step_index[file]))
    recorded = recorded_cells(job)
    collectives = caused_by(recorded[recorded["step_index"] == step_index], Cause.COMM_TRANSFER)
    in_bubble, in_any_wait = held_up(job, file)
    for cause, rows in claim.groupby("cause"):
        if cause in (Cause.COMM_WAIT, Cause.PIPELINE_BUBBLE):  # A file records a wait as its collective.
            rows = collectives[
                collectives["key"].isin(rows["key"]) & collectives["phase"].isin(rows["phase"])
            ]
        own = spans.take(np.isin(spans.cell + first_cell(job)[file], rows.index))
        times = union(own.start, own.end)
        if cause == Cause.COMM_TRANSFER:
            times -= in_any_wait
        elif cause == Cause.COMM_WAIT:
            times &= in_any_wait - in_bubble
        elif cause == Cause.PIPELINE_BUBBLE:
            times &= in_bubble
        found |= times
    return found


def _costliest_stretch(marks: Intervals, gap_ns: int) -> tuple[int, int]:
    stretch = np.cumsum(np.append(0, marks.start[1:] - marks.end[:-1] > gap_ns))
    own = marks.take(stretch == sum_by(stretch, marks.end - marks.start, stretch[-1] + 1).argmax())
    return int(own.start[0]), int(own.end[-1])


def _end_of_wait(job: Job, file: int, earliest: int, latest: int) -> int:
    rows = waits(job)
    lost_ns = rows[rows["last_file"] == file].groupby("instance")["lost_ns"].sum()
    own = rows[(rows["file"] == file) & rows["start"].between(earliest, latest)]
    own = own.assign(others_ns=own["instance"].map(lost_ns)).query("others_ns > 0")
    return int(own.nlargest(1, "others_ns")["end"].iloc[0]) if len(own) else 0
