"""The calls in which one file's host was blocked, and the idle time that followed."""

import numpy as np

from tracekit.model.activity import Activity
from tracekit.model.arrays import group, per_name, pick, strings, sum_by
from tracekit.model.columns import Array, Columns
from tracekit.model.host_waits import HostWaitKind
from tracekit.model.segments import Segments
from tracekit.model.site_names import plain_name
from tracekit.model.sites import Site
from tracekit.model.terms import Owner

FULL_QUEUE = "launch queue full"  # stands for the call


class SyncRows(Columns):
    step: Array
    call: Array  # the name of the blocking call
    site: Array  # the operator that made it, and the annotation or line around that, as tables show them
    line: Array  # the Site of the user's code, or NO_SITE
    full_queue: Array  # whether it is a launch that waited for room, and no sync
    calls: Array
    blocked_ns: Array
    refill_ns: Array


def stops_the_profiler(activity: Activity) -> Array:
    """For each wait, whether it is the device sync with which the profiler ends its recording."""
    waits = activity.host_waits
    return np.asarray(
        (waits.kind == HostWaitKind.DEVICE_SYNC) & (waits.start > activity.work.launch.max(initial=0))
    )


def sync_rows(activity: Activity, segments: Segments) -> SyncRows:
    calls, waits, names = activity.calls, activity.host_waits, activity.names
    refill = (segments.owner == Owner.SYNC_REFILL) & (segments.step >= 0)
    refill_ns = sum_by(segments.wait[refill], segments.length[refill], len(waits))
    step = activity.markers.index_at(waits.start)
    keep = (step >= 0) & (waits.kind != HostWaitKind.COMMUNICATION) & ~stops_the_profiler(activity)
    waits, step, refill_ns = waits.take(keep), step[keep], refill_ns[keep]

    # A full queue can block any launch, so where that happened says nothing.
    full_queue = waits.kind == HostWaitKind.FULL_QUEUE
    path = np.where(full_queue, 0, calls.path_of(waits.call))
    operator = calls.outer_operator[path]
    annotation = calls.paths.nearest_name(calls.by_path("annotation"))[path]
    call = np.where(full_queue, -1, pick(calls.name, waits.call))
    line = np.where(full_queue, -1, activity.user_code.line_at((waits.start + waits.end) // 2))
    row, first = group(step, full_queue, call, operator, annotation, line)

    lines = activity.user_code.site_of(line[first])
    operators, annotations = (per_name(names, ids[first], plain_name) for ids in (operator, annotation))
    call_names = per_name(names, call[first], lambda name: name or "(unrecorded)")
    return SyncRows(
        step=step[first],
        call=np.where(full_queue[first], FULL_QUEUE, call_names),
        site=strings(list(map(_place, operators, annotations, lines))),
        line=lines,
        full_queue=full_queue[first],
        calls=np.bincount(row, minlength=len(first)),
        blocked_ns=sum_by(row, waits.end - waits.start, len(first)),
        refill_ns=sum_by(row, refill_ns, len(first)),
    )


def _place(operator: str, annotation: str, line: Site) -> str:
    return " in ".join(filter(None, [operator, annotation or str(line)]))
