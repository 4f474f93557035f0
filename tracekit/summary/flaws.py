"""Which of one file's steps are spoiled by flaws in the records."""

import numpy as np

from tracekit.model.activity import Activity
from tracekit.model.arrays import sum_by
from tracekit.model.columns import Array
from tracekit.model.intervals import union
from tracekit.model.records.gaps import LOSSES, Flaw
from tracekit.model.segments import Segments
from tracekit.model.terms import Cause, Mode

# A flaw spoils a step if it leaves more than this share of it in doubt: less cannot make a finding of 3%.
_MOST_IN_DOUBT = 0.02


class StepFlaws:
    """`bits` holds, for each step, bit `1 << flaw` for every flaw that matters to it.

    `missing` says whether the step lacks events, for any of the reasons.
    """

    def __init__(self, activity: Activity, segments: Segments, launch_count: Array) -> None:
        steps, gaps = activity.steps, activity.record_gaps
        tolerated_ns = _MOST_IN_DOUBT * (steps.end - steps.start)
        unrecorded = segments.take(
            np.flatnonzero((segments.cause == Cause.UNRECORDED) & (segments.step >= 0))
        )
        stalled = gaps.during(Flaw.PROFILER_STALL).contains(unrecorded.start)

        def per_step(chosen: Array) -> Array:
            return sum_by(unrecorded.step[chosen], unrecorded.length[chosen], len(steps))

        spoiled = {flaw: _idle_after_calls(activity, flaw) > tolerated_ns for flaw in Flaw}
        spoiled[Flaw.PROFILER_STALL] = per_step(stalled) > tolerated_ns
        spoiled[Flaw.IMPOSSIBLE_END] = _shortened_time(activity) > tolerated_ns
        if activity.mode == Mode.GPU:
            for_no_known_reason = ~gaps.during(*Flaw).contains(unrecorded.start)
            spoiled[Flaw.LOST_LAUNCHES] = per_step(for_no_known_reason) > tolerated_ns
            spoiled[Flaw.LOST_LAUNCHES] |= _host_is_ahead_without_launches(activity)
        for flaw in (Flaw.LOST_KERNELS, Flaw.PAUSE):
            spoiled[flaw] |= _lost_at_the_end(activity, flaw) > _MOST_IN_DOUBT * launch_count

        self.bits: Array = np.sum([spoiled[flaw] * (1 << flaw) for flaw in Flaw], axis=0)
        self.missing: Array = (per_step(~stalled) > tolerated_ns) | has_flaw(self.bits, *LOSSES)


def has_flaw(bits: Array, *flaws: Flaw) -> Array:
    return np.asarray((bits & sum(1 << flaw for flaw in flaws)) > 0)


def _idle_after_calls(activity: Activity, flaw: Flaw) -> Array:
    """For each step, the idle-looking time in the gaps that its calls opened.

    If the host is ahead, that time falls into a later step. But it is this step that ends too early.
    """
    gaps = activity.record_gaps.take(activity.record_gaps.flaw == flaw)
    idle_ns = np.zeros(len(activity.steps), np.int64)
    if not (gaps.end > gaps.start).any():
        return idle_ns
    busy = union(activity.work.start, activity.work.end)
    step = activity.markers.index_at(gaps.start)
    if flaw == Flaw.UNEXPLAINED_SYNC:
        step = activity.markers.index_at(gaps.end - 1)
    for own in np.unique(step[step >= 0]).tolist():
        own_gaps = union(gaps.start[step == own], gaps.end[step == own])
        idle_ns[own] = own_gaps.total() - busy.covered(own_gaps.start, own_gaps.end).sum()
    return idle_ns


def _host_is_ahead_without_launches(activity: Activity) -> bool:
    """Without launches, work is given to the step in which it ran. That is wrong if the host was ahead."""
    work, markers = activity.work, activity.markers
    overhang_ns = work.end.max() - markers.end[-1]
    return bool((work.call < 0).all() and overhang_ns > _MOST_IN_DOUBT * (markers.end[-1] - markers.start[0]))


def _lost_at_the_end(activity: Activity, flaw: Flaw) -> Array:
    """For each step, the number of losses that no recorded launch follows. Nothing bounds their time."""
    gaps = activity.record_gaps
    unbounded = (gaps.flaw == flaw) & (gaps.start > activity.work.launch.max(initial=-1))
    step = activity.markers.index_at(gaps.start[unbounded])
    return np.bincount(step[step >= 0], minlength=len(activity.steps))


def _shortened_time(activity: Activity) -> Array:
    """For each step, the time of its kernels whose true end is unknown."""
    rows = activity.shortened[activity.work_step[activity.shortened] >= 0]
    length = activity.work.end[rows] - activity.work.start[rows]
    return sum_by(activity.work_step[rows], length, len(activity.steps))
