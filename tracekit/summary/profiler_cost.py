"""What the profiler added to the host's time for each event of one file."""

from dataclasses import dataclass
from itertools import pairwise

import msgspec
import numpy as np

from tracekit.model.activity import Activity
from tracekit.model.arrays import count_until
from tracekit.model.collector_notes import Count, noted
from tracekit.model.columns import Array
from tracekit.model.trace import Argument
from tracekit.model.vocabulary.host_time import PROFILER_COST
from tracekit.model.vocabulary.roles import Api

# Where `collect` did not measure: the costs on a dispatch-bound model with torch 2.13.
_SPAN_NS = 800
_SPAN_WITH_SHAPES_NS = 1650
_FRAME_NS = 600


class _Measured(msgspec.Struct):
    added_ns: Count  # to all the calls under the span PROFILER_COST
    frame_ns: Count = _FRAME_NS


@dataclass(frozen=True)
class ProfilerCost:
    span_ns: int  # for an operator or an annotation
    frame_ns: int  # for a Python frame
    measured: bool


def profiler_cost(activity: Activity) -> ProfilerCost:
    calls = activity.calls
    measured = noted(activity.trace.info, "profiler_cost", _Measured)
    in_test = calls.nearest_named(lambda name: name == PROFILER_COST) >= 0
    test_calls = int((in_test & calls.by_path("operator"))[calls.path].sum())
    if measured and measured.added_ns and test_calls:
        return ProfilerCost(measured.added_ns // test_calls, measured.frame_ns, measured=True)
    has_shapes = any(Argument.INPUT_SHAPES in args for args in activity.trace.args)
    return ProfilerCost(_SPAN_WITH_SHAPES_NS if has_shapes else _SPAN_NS, _FRAME_NS, measured=False)


def cost_until(activity: Activity, cost: ProfilerCost, times: Array) -> Array:
    """The cost of the training thread's events that began at or before each of the sorted times."""
    calls, frames = activity.calls, activity.trace.frames
    spans = np.flatnonzero(calls.api[: calls.training] == Api.NONE)
    total = cost.span_ns * count_until(calls.start[spans], times)

    # Frames are many, and sorted only within a thread.
    thread_numbers = np.arange(len(activity.trace.info.threads) + 1, dtype=frames.thread.dtype)
    bounds = list(pairwise(np.searchsorted(frames.thread, thread_numbers).tolist()))
    if len(frames):
        for thread in np.unique(activity.trace.host.thread[calls.row[spans]]).tolist():
            total += cost.frame_ns * count_until(frames.start[slice(*bounds[thread])], times)
    return total
