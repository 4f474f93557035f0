"""Kernels whose recorded end cannot be true.

CUPTI sometimes stamps a kernel's end long after it finished. Two things bound the true end: a stream runs its
work in order, and `cudaDeviceSynchronize` returns only when all earlier work is done.
"""

from dataclasses import replace

import numpy as np

from tracekit.model.arrays import count_before, pick, starts_of_runs
from tracekit.model.calls import Calls
from tracekit.model.columns import NEVER, Array
from tracekit.model.trace import DeviceEvents
from tracekit.model.vocabulary.roles import Api
from tracekit.model.work import Work

# With dependent launch a kernel overlaps the next one on its stream, but does not outlast it by this much.
_STREAM_TOLERANCE_NS = 100_000
# A sync is on the host's clock, which can be a millisecond or more away from the device's. So a kernel must
# outlast it both by that time and by this share of its own length.
_SYNC_TOLERANCE_NS = 1_000_000
_SYNC_TOLERANCE_SHARE = 0.25


def with_possible_ends(work: Work, calls: Calls, device: DeviceEvents) -> tuple[Work, Array]:
    """The work, with each impossible end moved to the latest possible time, and the rows that changed."""
    latest_end = np.minimum(_bound_by_stream(work, device), _bound_by_sync(work, calls, device))
    changed = np.flatnonzero(latest_end < work.end)
    if len(changed):
        work = replace(work, end=np.clip(latest_end, work.start, work.end))
    return work, changed


def _bound_by_stream(work: Work, device: DeviceEvents) -> Array:
    """For work that outlasts the next launch's work on its stream, the start of that; else NEVER."""
    order = np.argsort(work.queue, kind="stable")
    queue, start, end = work.queue[order], work.start[order], work.end[order]
    # The kernels of one graph share a correlation id. Its branches run at once, on whatever stream is shown.
    opens_launch = starts_of_runs(queue) | starts_of_runs(device.correlation[work.row[order]])
    following = pick(np.flatnonzero(opens_launch), np.cumsum(opens_launch))
    outlasts = (pick(queue, following) == queue) & (end > pick(end, following) + _STREAM_TOLERANCE_NS)
    outlasts &= work.stream[order] > 0  # ROCm shows all its streams as stream 0
    bound = np.full(len(work), NEVER)
    bound[order[outlasts]] = start[following[outlasts]]
    return bound


def _bound_by_sync(work: Work, calls: Calls, device: DeviceEvents) -> Array:
    """For work that outlasts the first device sync after its launch, the end of that sync; else NEVER."""
    syncs = np.flatnonzero(calls.api == Api.DEVICE_SYNC)
    if not len(syncs) or not len(work) or device.device.min() != device.device.max():
        return np.full(len(work), NEVER)  # a sync waits for one GPU, and does not say which
    syncs = syncs[np.argsort(calls.start[syncs], kind="stable")]
    next_sync = count_before(calls.start[syncs], pick(calls.end, work.call, NEVER))
    sync_end = pick(calls.end[syncs], next_sync, NEVER)
    # If work had not even begun when a sync returned, that sync was on another GPU, or the clocks are off.
    doubtful = np.isin(next_sync, next_sync[work.start > sync_end])
    tolerance = np.maximum(_SYNC_TOLERANCE_NS, _SYNC_TOLERANCE_SHARE * (work.end - work.start))
    return np.where(~doubtful & (work.end - sync_end > tolerance), sync_end, NEVER)
