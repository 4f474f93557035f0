"""One file's host time by owner and site, and its blocking syncs."""

from dataclasses import dataclass

import numpy as np

from tracekit.analysis.summary.moments import Moments
from tracekit.analysis.summary.sites import plain_name
from tracekit.model.activity import Activity
from tracekit.model.arrays import group, pick, strings, sum_by
from tracekit.model.columns import Array, Columns
from tracekit.model.host_waits import HostWaitKind
from tracekit.model.terms import Cause, Owner


@dataclass
class HostRows(Columns):
    step: Array
    owner: Array
    site: Array
    operator: Array  # whether the site is an operator
    calls: Array
    host_ns: Array
    exposed_ns: Array


@dataclass
class SyncRows(Columns):
    step: Array
    call: Array
    site: Array
    full_queue: Array
    calls: Array
    blocked_ns: Array
    refill_ns: Array


def host_rows(activity: Activity, moments: Moments, site_names: Array, site: Array) -> HostRows:
    calls, thread = activity.calls, activity.thread
    is_operator = np.zeros(len(site_names), bool)
    is_operator[
        site[
            (calls.outer_operator[thread.path] >= 0)
            & (thread.owner != Owner.GC)
            & (thread.owner != Owner.ALLOCATOR)
        ]
    ] = True

    length = moments.end - moments.start
    exposed = np.isin(moments.cause, (Cause.HOST_DISPATCH, Cause.DATA_LOADING)) & (moments.step >= 0)
    spent = (moments.dispatching | exposed) & (moments.host_step >= 0)
    outermost = calls.by_path("operator") & (calls.outer_operator[calls.paths.parent] < 0)
    begins = calls.start[: calls.training][outermost[calls.path[: calls.training]]]
    called = np.searchsorted(moments.start, begins[begins < moments.end[-1]])
    called = called[moments.host_step[called] >= 0]

    rows = np.concatenate([np.flatnonzero(spent), np.flatnonzero(exposed), called])
    step = np.concatenate([moments.host_step[spent], moments.step[exposed], moments.host_step[called]])
    owner, where = moments.owner[rows], site[moments.stretch[rows]]
    codes, first = group(step, owner, where)
    by_host, by_device, by_call = np.split(codes, np.cumsum([spent.sum(), exposed.sum()]))
    return HostRows(
        step[first],
        owner[first],
        site_names[where[first]],
        is_operator[where[first]],
        np.bincount(by_call, minlength=len(first)),
        sum_by(by_host, length[spent], len(first)),
        sum_by(by_device, length[exposed], len(first)),
    )


def stops_the_profiler(activity: Activity) -> Array:
    """For each wait, whether it is the device sync with which the profiler ends its recording."""
    waits = activity.host_waits
    return np.asarray(
        (waits.kind == HostWaitKind.DEVICE_SYNC) & (waits.start > activity.work.launch.max(initial=0))
    )


def sync_rows(activity: Activity, moments: Moments) -> SyncRows:
    calls, waits, names = activity.calls, activity.host_waits, activity.names
    refill = (moments.owner == Owner.SYNC_REFILL) & (moments.step >= 0)
    refill_ns = sum_by(moments.wait[refill], (moments.end - moments.start)[refill], len(waits))
    step = activity.markers.index_at(waits.start)
    keep = (step >= 0) & (waits.kind != HostWaitKind.COMMUNICATION) & ~stops_the_profiler(activity)
    waits, step, refill_ns = waits.take(keep), step[keep], refill_ns[keep]

    path, full_queue = calls.path_of(waits.call), waits.kind == HostWaitKind.FULL_QUEUE
    operator = np.where(full_queue, -1, calls.outer_operator[path])
    annotation = np.where(full_queue, -1, calls.paths.nearest_name(calls.by_path("annotation"))[path])
    call = np.where(full_queue, -1, pick(calls.name, waits.call))
    codes, first = group(step, call, operator, annotation)
    where = [
        " in ".join(plain_name(names[name]) for name in pair if name >= 0)
        for pair in zip(operator[first].tolist(), annotation[first].tolist(), strict=True)
    ]
    return SyncRows(
        step[first],
        strings([names[name] if name >= 0 else "launch queue full" for name in call[first].tolist()]),
        strings(where),
        full_queue[first],
        np.bincount(codes, minlength=len(first)),
        sum_by(codes, waits.end - waits.start, len(first)),
        sum_by(codes, refill_ns, len(first)),
    )
