"""Forward code that runs again during backward, as activation checkpointing makes it."""

import numpy as np

from tracekit.model.activity import Activity
from tracekit.model.arrays import count_before, group, marked, max_by, min_by
from tracekit.model.intervals import Intervals, union
from tracekit.model.nesting import enclosing
from tracekit.model.segments import Segments
from tracekit.model.terms import WorkKind
from tracekit.model.vocabulary.slow_math import ATEN_OPERATOR
from tracekit.model.vocabulary.spans import is_autograd_node
from tracekit.summary.avoidable.rows import AvoidableRows, Reason, device_rows, host_rows


def recomputing(activity: Activity) -> Intervals:
    """When the host ran forward code inside a backward node.

    The profiler gives an operator a sequence number only while autograd records it, and a backward node
    runs with recording off. So numbered operators inside a node are forward code. `create_graph=True`
    records too, but then the node launches nothing unrecorded afterwards.
    """
    calls = activity.calls
    is_node = calls.named(is_autograd_node)
    is_aten = calls.named(ATEN_OPERATOR.match)
    # The span right below a node is its backward function, which bears the number of its forward call.
    # Beside it stand the operators that sum a broadcast gradient.
    is_function = is_node[calls.paths.parent] & ~is_aten
    in_node = (calls.paths.nearest_name(is_node) >= 0) & ~is_node & ~is_function
    inside = np.flatnonzero((in_node & ~calls.communicates)[calls.path[: calls.training]])
    recorded = inside[activity.trace.host.sequence[calls.row[inside]] >= 0]
    if not len(recorded):
        return union(recorded, recorded)

    node = enclosing(calls.parent, is_node[calls.path], recorded)
    codes, first = group(node)
    start = min_by(codes, calls.start[recorded], len(first))
    end = max_by(codes, calls.end[recorded], len(first))
    # In a CPU trace, the time between a node's operators is work too.
    by_operator = (activity.work.kind == WorkKind.COMPUTE) & in_node[activity.work_path]
    launches = np.sort(activity.work.launch[by_operator])
    goes_on = count_before(launches, calls.end[node[first]]) > count_before(launches, end)
    # TorchScript numbers the spans of its fused kernels, whether autograd records them or not.
    is_forward = goes_on & marked(codes[is_aten[calls.path[recorded]]], len(first))
    return union(start[is_forward], end[is_forward])


def recomputation_rows(activity: Activity, segments: Segments, when: Intervals) -> list[AvoidableRows]:
    if not len(when):
        return []
    work = activity.work
    rows = np.flatnonzero(when.contains(work.launch) & (work.kind != WorkKind.COMMUNICATION))
    return [
        device_rows(activity, Reason.RECOMPUTATION, rows),
        host_rows(activity, segments, Reason.RECOMPUTATION, when.contains(segments.start)),
    ]
