"""The debugging aids that were on in one file, and the time that each took."""

from enum import IntEnum

import numpy as np

from tracekit.model.activity import LATENCY_NS, Activity
from tracekit.model.arrays import group, sum_by
from tracekit.model.collector_notes import noted
from tracekit.model.columns import Array, Columns
from tracekit.model.terms import Mode, WorkKind
from tracekit.model.vocabulary import host_time, spans

# Without blocking, a launch outlasts its kernel only if the host is interrupted in it.
_SHARE_BLOCKING = 0.9
_FEWEST_BLOCKING = 5


class DebugAid(IntEnum):
    NAN_CHECKS = 0  # of anomaly detection
    TRACEBACKS = 1  # of anomaly detection
    LAUNCH_BLOCKING = 2
    COLLECTIVE_CHECKS = 3
    SEARCH_FOR_UNUSED = 4


class DebugRows(Columns):
    step: Array
    aid: Array
    line: Array  # the Site of the user's code, or NO_SITE
    calls: Array  # checks, launches or collectives
    host_ns: Array


def debug_rows(activity: Activity) -> DebugRows:
    """An aid is known by what it leaves in the trace. Two of them need the word of `collect` as well."""
    switched_on = noted(activity.trace.info, "debug_modes", list[str]) or []
    parts = [_nan_checks(activity), _collective_checks(activity), _blocking_launches(activity)]
    if len(parts[0]) or "anomaly_detection" in switched_on:
        parts.append(_tracebacks(activity))
    if "find_unused_parameters" in switched_on:  # The trace cannot tell whether the search finds any.
        parts.append(_search_for_unused(activity))
    return DebugRows.concat(parts)


def _rows(activity: Activity, aid: DebugAid, at: Array, host_ns: Array, counted: Array | int) -> DebugRows:
    step, line = activity.markers.index_at(at), activity.user_code.line_at(at)
    row, first = group(step, line)
    return DebugRows(
        step=step[first],
        aid=np.full(len(first), aid, np.int8),
        line=activity.user_code.site_of(line[first]),
        calls=sum_by(row, np.broadcast_to(counted, len(row)), len(first)),
        host_ns=sum_by(row, host_ns, len(first)),
    )


def _rows_of_calls(activity: Activity, aid: DebugAid, call: Array, counted: Array | int = 1) -> DebugRows:
    start, end = activity.calls.start[call], activity.calls.end[call]
    return _rows(activity, aid, (start + end) // 2, end - start, counted)


def _nan_checks(activity: Activity) -> DebugRows:
    calls = activity.calls
    by_engine = calls.named(spans.is_autograd_node)[calls.paths.parent]
    marks = by_engine & calls.named(host_time.marks_nan_check)
    is_check = by_engine & calls.named(host_time.is_part_of_nan_check) & marks.any()
    call = np.flatnonzero(is_check[calls.path])
    return _rows_of_calls(activity, DebugAid.NAN_CHECKS, call, counted=marks[calls.path[call]])


def _tracebacks(activity: Activity) -> DebugRows:
    """A node's traceback is formatted inside its forward operator. In a view, that is all that takes time."""
    calls = activity.calls
    has_operator = calls.named(spans.is_autograd_node) & ~calls.named(spans.accumulates_gradient)
    nodes = np.flatnonzero(has_operator[calls.path])
    may_make_node = activity.trace.host.sequence[calls.row] >= 0
    forward_views = calls.named(host_time.only_makes_a_view) & (
        calls.nearest_named(spans.is_autograd_node) < 0
    )
    view_ns = (calls.end - calls.start)[forward_views[calls.path] & may_make_node]
    traceback_ns = round(np.median(view_ns)) if len(view_ns) else 0
    return _rows(
        activity, DebugAid.TRACEBACKS, calls.start[nodes], np.full(len(nodes), traceback_ns), counted=0
    )


def _collective_checks(activity: Activity) -> DebugRows:
    """The checks are nearly all of such a call: the collective itself only gets queued in it."""
    calls = activity.calls
    is_collective = calls.named(spans.is_c10d_call)
    compares = calls.named(host_time.compares_collectives) & is_collective[calls.paths.parent]
    checked = calls.parent[compares[calls.path]]
    return _rows_of_calls(activity, DebugAid.COLLECTIVE_CHECKS, np.unique(checked))


def _blocking_launches(activity: Activity) -> DebugRows:
    """A blocking launch returns only after its kernel. A short kernel may be that quick anyway."""
    work = activity.work
    is_kernel = (work.kind == WorkKind.COMPUTE) & (work.call >= 0) & (activity.mode == Mode.GPU)
    telling = is_kernel & (work.end - work.start > LATENCY_NS)
    call, count = work.call[telling], len(activity.calls.row)
    # The two clocks can differ by more than a kernel takes, so the call must also be as long as its work.
    work_ns = sum_by(work.call[is_kernel], (work.end - work.start)[is_kernel], count)[call]
    returned = activity.calls.end[call]
    blocked = int(
        ((returned >= work.end[telling]) & (returned - activity.calls.start[call] >= work_ns)).sum()
    )
    is_on = blocked >= max(_FEWEST_BLOCKING, _SHARE_BLOCKING * telling.sum())
    launches = np.unique(work.call[is_kernel & is_on])
    return _rows_of_calls(activity, DebugAid.LAUNCH_BLOCKING, launches)


def _search_for_unused(activity: Activity) -> DebugRows:
    calls = activity.calls
    serves = calls.named(host_time.serves_unused_parameters)[calls.path]
    call = np.flatnonzero(serves)
    return _rows_of_calls(activity, DebugAid.SEARCH_FOR_UNUSED, call)
