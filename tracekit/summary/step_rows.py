"""One file's steps, with what makes any of them unfit for statistics."""

from itertools import pairwise

import numpy as np

from tracekit.model.activity import Activity
from tracekit.model.arrays import count_before, first_rows, max_by, previous, sum_by
from tracekit.model.columns import Array, Columns
from tracekit.model.records.gaps import LOSSES, Flaw
from tracekit.model.segments import Segments
from tracekit.model.terms import Mode
from tracekit.model.vocabulary.roles import Api
from tracekit.model.work import queue_depth
from tracekit.summary.flaws import StepFlaws, has_flaw

# A last step with under this share of the work of any other is the stub that is left when a loop ends.
_PARTIAL_SHARE = 0.25


class StepRows(Columns):
    step: Array  # its number
    start: Array
    end: Array
    empty: Array  # this and the next four are the flags of docs/report.md
    partial: Array
    missing_device_events: Array
    impossible_kernel: Array
    profiler_stall: Array
    flaws: Array  # the reasons for the last three, as the bits of `StepFlaws`
    loading_ns: Array  # the host's time in loading kernels
    capturing_ns: Array  # and in capturing CUDA graphs
    launches: Array  # the number of launch calls
    lost_launches: Array  # the number of those whose kernel is missing
    spans: Array  # the number of operators and annotations
    frames: Array  # the number of Python frames
    mean_depth: Array  # of the launch queue, at the launches
    max_depth: Array
    lead_ns: Array  # the mean time from a launch to the start of its work


def step_rows(activity: Activity, segments: Segments) -> StepRows:
    markers, steps, calls, work = activity.markers, activity.steps, activity.calls, activity.work
    count = len(markers)
    empty, partial = _empty_and_partial(activity)

    # One row of work for each launch call: a graph's launch has many.
    launched = np.flatnonzero((work.call >= 0) & (activity.work_step >= 0) & (activity.mode == Mode.GPU))
    launched = launched[first_rows(work.call[launched])]
    launch_step = activity.work_step[launched]
    launch_count = np.bincount(launch_step, minlength=count)
    depth = queue_depth(work, work.launch[launched])
    lead_ns = np.maximum(work.start[launched] - work.launch[launched], 0)
    flaws = StepFlaws(activity, segments, launch_count)
    host_starts = previous(markers.end, markers.start[0])
    return StepRows(
        step=markers.number,
        start=steps.start,
        end=steps.end,
        empty=empty,
        partial=partial,
        missing_device_events=flaws.missing,
        impossible_kernel=has_flaw(flaws.bits, Flaw.IMPOSSIBLE_END),
        profiler_stall=has_flaw(flaws.bits, Flaw.PROFILER_STALL),
        flaws=flaws.bits,
        loading_ns=activity.warm_up.loading.covered(host_starts, markers.end),
        capturing_ns=activity.warm_up.capturing.covered(host_starts, markers.end),
        launches=launch_count,
        lost_launches=_count_per_step(activity, calls.start[activity.lost]),
        spans=_count_per_step(activity, calls.start[calls.api == Api.NONE]),
        frames=np.diff(_frames_begun(activity, np.append(markers.start[0], markers.end))),
        mean_depth=sum_by(launch_step, depth, count) / np.maximum(launch_count, 1),
        max_depth=max_by(launch_step, depth, count, empty=0),
        lead_ns=sum_by(launch_step, lead_ns, count) // np.maximum(launch_count, 1),
    )


def _count_per_step(activity: Activity, times: Array) -> Array:
    """How many of the host's times fall in each step."""
    markers = activity.markers
    return np.bincount(markers.index_at(times) + 1, minlength=len(markers) + 1)[1:]


def _empty_and_partial(activity: Activity) -> tuple[Array, Array]:
    markers = activity.markers
    call_starts = np.sort(activity.calls.start, kind="stable")
    enclosed_calls = count_before(call_starts, markers.end) - count_before(call_starts, markers.start)
    work_count = np.bincount(activity.work_step + 1, minlength=len(markers) + 1)[1:]
    empty = (enclosed_calls == 0) & ((work_count == 0) | (activity.mode == Mode.CPU))

    partial = markers.number == activity.trace.info.collector.get("partial_step", -1)
    if len(markers) > 1 and not empty[-1]:
        device_is_whole = activity.mode == Mode.GPU and not len(activity.record_gaps.during(*LOSSES))
        amount = work_count if device_is_whole else _count_per_step(activity, call_starts)
        partial[-1] |= amount[-1] < _PARTIAL_SHARE * amount[:-1].min()
    return empty, partial


def _frames_begun(activity: Activity, times: Array) -> Array:
    """How many Python frames had begun by each time. They are many, and sorted only within a thread."""
    frames = activity.trace.frames
    bounds = np.searchsorted(
        frames.thread, np.arange(len(activity.trace.info.threads) + 1, dtype=frames.thread.dtype)
    )
    begun = np.zeros(len(times), np.int64)
    for low, high in pairwise(bounds):
        begun += count_before(frames.start[low:high], times)
    return begun
