"""A finding's worst instance, as the timeline shows it."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from tracekit.findings.moments import Moment, worst_moment
from tracekit.job.comm.matching.match import matching
from tracekit.job.comm.stages import stage_by_rank
from tracekit.job.soundness import sound_part
from tracekit.loaded import Loaded, each_of, job_of, step_findings_of
from tracekit.model.intervals import Intervals
from tracekit.report.figures.over_time import Marks
from tracekit.report.figures.ranks import typical_peer
from tracekit.tables.timeline.time_range import time_range
from tracekit.text import duration

_SPREAD_OUT = 0.01  # of the step; if even the worst instance is shorter, the whole step is shown
_MARGIN = 0.25  # of what is shown, on each side
_MUCH_MORE = 1.2  # Slow kernels are marked whole, though only their excess is the finding's.
_ACROSS_STAGES = ("pipeline_bubble", "stage_imbalance")


@dataclass(frozen=True)
class MomentView:
    finding: Mapping[Any, Any]
    run: Loaded  # the window, with the finding's rank and a peer
    within: tuple[float, float]  # microseconds
    marks: Marks
    text: str


def findings_with_moments(run: Loaded) -> dict[str, Mapping[Any, Any]]:
    """By id: those that are a part of the recorded steps."""
    return {row["id"]: row for row in step_findings_of(run).dropna(subset="saving_us").to_dict("records")}


def moment_view(run: Loaded, finding_id: str) -> MomentView | None:
    """`run` shows all ranks. None if it has no such finding."""
    finding = findings_with_moments(run).get(finding_id)
    if finding is None:
        return None
    moment = worst_moment(sound_part(job_of(run)), each_of(run), finding)
    rank, window = moment.file.rank, moment.file.window
    if time_range(job_of(run), None, None, 1).window != window:
        run = run.select(window=window)
    job = job_of(run)
    file = int(np.flatnonzero((job.rank == rank) & (job.window == window))[0])
    clocks, peer = matching(job).clocks, _peer(run, finding, moment)
    start, end = clocks.align(file, np.array(_range(moment, finding))) / 1000
    margin = _MARGIN * (end - start)
    marked = Intervals(clocks.align(file, moment.marks.start), clocks.align(file, moment.marks.end))
    return MomentView(
        finding,
        run.select(ranks=[rank, peer]),
        (start - margin, end + margin),
        Marks("this finding", {rank: marked}),
        _text(moment, peer, len(set(job_of(run).window)) > 1 or window > 1),
    )


def _is_spread_out(moment: Moment) -> bool:
    return moment.worst[1] - moment.worst[0] < _SPREAD_OUT * (moment.whole_step[1] - moment.whole_step[0])


def _range(moment: Moment, finding: Mapping[Any, Any]) -> tuple[int, int]:
    """For a straggler, it reaches the collective in which the others wait."""
    start, end = moment.whole_step if _is_spread_out(moment) else moment.worst
    return start, max(end, moment.waited_until) if finding["kind"] == "straggler" else end


def _peer(run: Loaded, finding: Mapping[Any, Any], moment: Moment) -> int:
    """One without the fault, if there is one; the rank itself if it is alone."""
    job, rank = job_of(run), moment.file.rank
    recorded = set(job.rank[job.window == moment.file.window].tolist()) & set(run.ledger()["rank"])
    if finding["kind"] in _ACROSS_STAGES:
        stage = stage_by_rank(job)
        unlike = {other for other in recorded if stage[other] != stage[rank]}
    else:
        unlike = recorded - set(finding["ranks"])
    return typical_peer(run.select(ranks={rank} | (unlike or recorded)), rank)


def _text(moment: Moment, peer: int, names_window: bool) -> str:
    rank = moment.file.rank
    where = f"step {moment.step}" + (f" of window {moment.file.window}" if names_window else "")
    beside = f" Rank {peer} is shown beside it." if peer != rank else ""
    if not moment.cost_ns:
        return (
            f"No single events hold this cost, so this is the longest step: {where} on rank {rank}.{beside}"
        )
    opening = f"It is worst in {where} on rank {rank}. There it takes {duration(moment.cost_ns / 1000)}"
    if not len(moment.marks):
        return f"{opening}, but the trace does not show when.{beside}"
    if moment.marks.total() > _MUCH_MORE * moment.cost_ns:
        opening += f", as a part of the {duration(moment.marks.total() / 1000)} that are marked"
    if _is_spread_out(moment):
        return f"{opening}, in many short pieces.{beside}"
    longest = duration((moment.worst[1] - moment.worst[0]) / 1000)
    return f"{opening}. The view is on the longest marked stretch, which spans {longest}.{beside}"
