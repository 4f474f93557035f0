"""When the training thread was blocked by the device, and by which piece of work."""

from enum import IntEnum

import numpy as np

from tracekit.model.arrays import is_among, last_before, latest_so_far, name_passes, pick
from tracekit.model.calls import Calls
from tracekit.model.columns import Array
from tracekit.model.intervals import Intervals, union
from tracekit.model.thread import LONG_NS, ThreadPieces
from tracekit.model.trace import HostCategory, Trace
from tracekit.model.vocabulary.kernel_names import copy_blocks_the_host
from tracekit.model.vocabulary.roles import Api
from tracekit.model.vocabulary.spans import is_synchronous_copy_call, notes_a_full_launch_queue
from tracekit.model.work import Work, queue_depth

# A blocked thread runs again within this time of the kernel's end: the scheduler needs tens of microseconds.
_WAKE_NS = 150_000
# Without operators, only a pause this long is taken for a blocking call. A host that is merely a little
# slower than its kernels also resumes as they end, but its pauses are as short as those kernels.
_LONG_WITHOUT_OPERATORS_NS = 10 * LONG_NS

# The profiler maps the device's clock onto the host's to within a few microseconds at best. A kernel that
# seems to start more than a millisecond before its launch is a wrong record, not a clock error.
_LEAST_CLOCK_ERROR_NS = 5_000
_MOST_CLOCK_ERROR_NS = 1_000_000

# CUDA's launch queue holds about a thousand entries, and a kernel can take several of them.
_LEAST_FULL_DEPTH = 200
# For that reason the depth of a full queue varies. Within this share of the greatest depth, it may be full.
_NEARLY_DEEPEST = 0.7
# This percentile of the launches' durations is the cost of one that did not block, even if most did.
_USUAL_LAUNCH_PERCENTILE = 20
# A launch blocked if it took this many times the usual cost, plus this margin: more than jitter explains.
_BLOCKED_LAUNCH_FACTOR = 3
_BLOCKED_LAUNCH_MARGIN_NS = 10_000


class HostWaitKind(IntEnum):
    SYNC = 0
    DEVICE_SYNC = 1  # for every stream
    FULL_QUEUE = 2
    COMMUNICATION = 3  # in a CPU trace


class HostWaits(Intervals):
    kind: Array  # HostWaitKind
    call: Array  # -1 if it was not recorded
    work: Array  # the work whose end released the thread; -1 if none was recorded


def clock_error(work: Work) -> int:
    """How far the device's times may lie from the host's: kernels that start before their launch show it."""
    early = (work.launch - work.start)[work.call >= 0]
    return _LEAST_CLOCK_ERROR_NS + int(np.clip(early.max(initial=0), 0, _MOST_CLOCK_ERROR_NS))


def device_waits(trace: Trace, calls: Calls, thread: ThreadPieces, work: Work) -> HostWaits:
    """The training thread's waits, in order. Of waits that overlap, the one that began first is kept."""
    waits = HostWaits.concat(
        [
            _syncs(calls, work),
            _blocking_copies(trace, calls, work),
            _full_queue(trace, calls, work),
            _unrecorded_syncs(calls, thread, work),
        ]
    )
    waits = waits.take((waits.call < calls.training) & (waits.end > waits.start))
    waits = waits.take(np.lexsort((-waits.end, waits.start)))
    return waits.take(waits.start >= latest_so_far(waits.end))


def _syncs(calls: Calls, work: Work) -> HostWaits:
    """The calls that wait for the device. Each was released by the last work that ended before it did."""
    call = np.flatnonzero(is_among(calls.api, (Api.SYNC, Api.DEVICE_SYNC, Api.FREE)))
    start, end, api = calls.start[call], calls.end[call], calls.api[call]
    released_by = last_before(work.end, end + clock_error(work))
    # A call does not wait for work that was launched after it began. Try again without the allowance.
    launched_later = pick(work.launch, released_by) > start
    released_by[launched_later] = last_before(work.end, end[launched_later])
    released_by[pick(work.launch, released_by) > start] = -1
    # The rest of a `cudaFree`, once the device has drained, is the allocator's own work.
    end = np.where(api == Api.FREE, np.minimum(end, pick(work.end, released_by)), end)
    kind = np.where(api == Api.SYNC, HostWaitKind.SYNC, HostWaitKind.DEVICE_SYNC)
    return HostWaits(start=start, end=end, kind=kind, call=call, work=released_by)


def _blocking_copies(trace: Trace, calls: Calls, work: Work) -> HostWaits:
    """Copies from or to pageable memory, and those of the synchronous API, return when they are done."""
    copy = np.flatnonzero(pick(calls.api, work.call, Api.NONE) == Api.COPY)
    call = work.call[copy]
    pageable = name_passes(trace.names, work.name[copy], copy_blocks_the_host)
    synchronous = name_passes(trace.names, calls.name[call], is_synchronous_copy_call)
    began_during_call = work.start[copy] < calls.end[call]
    blocks = (pageable | synchronous) & began_during_call
    copy, call = copy[blocks], call[blocks]
    return HostWaits(
        start=calls.start[call],
        end=np.minimum(calls.end[call], work.end[copy]),
        kind=np.full(len(call), HostWaitKind.SYNC),
        call=call,
        work=copy,
    )


def _unrecorded_syncs(calls: Calls, thread: ThreadPieces, work: Work) -> HostWaits:
    """A driver call that blocks may go unrecorded: an operator stands still until a long kernel ends."""
    if calls.by_path("operator").any():
        pauses = np.flatnonzero(thread.end - thread.start > LONG_NS)
        pauses = pauses[calls.by_path("dispatches")[thread.path[pauses]]]
    else:
        pauses = np.flatnonzero(thread.end - thread.start > _LONG_WITHOUT_OPERATORS_NS)
    api = pick(calls.api, thread.call[pauses], Api.NONE)
    pauses = pauses[is_among(api, (Api.NONE, Api.ALLOCATE, Api.LAUNCH))]
    start, end = thread.start[pauses], thread.end[pauses]

    kernel = last_before(work.end, end)
    kernel_start, kernel_end = pick(work.start, kernel), pick(work.end, kernel)
    resumed_with_kernel = (kernel >= 0) & (end - kernel_end < _WAKE_NS)
    launched_before = pick(work.launch, kernel) < start
    # Among many short kernels, one always ends just before the pause does. That proves nothing.
    no_coincidence = (kernel_end - kernel_start > (end - start) // 2) | (queue_depth(work, kernel_end) == 0)
    waits = HostWaits(
        start=start,
        end=kernel_end,
        kind=np.full(len(pauses), HostWaitKind.SYNC),
        call=thread.call[pauses],
        work=kernel,
    )
    return waits.take(resumed_with_kernel & launched_before & no_coincidence)


def _full_queue(trace: Trace, calls: Calls, work: Work) -> HostWaits:
    """The part of a launch beyond its usual cost, where the profiler or the queue's depth shows it full."""
    kernels_of_call = np.bincount(work.call[work.call >= 0])
    call = np.flatnonzero(kernels_of_call)
    start, end = calls.start[call], calls.end[call]
    duration = end - start
    usual = int(np.percentile(duration, _USUAL_LAUNCH_PERCENTILE)) if len(call) else 0

    depth = queue_depth(work, start)
    is_deep = depth >= max(_LEAST_FULL_DEPTH, _NEARLY_DEEPEST * depth.max(initial=0))
    is_slow = duration > _BLOCKED_LAUNCH_FACTOR * usual + _BLOCKED_LAUNCH_MARGIN_NS
    is_graph = kernels_of_call[call] > 1  # launching a graph is slow even if the queue has room
    noted_ns = _noted_as_full(trace).covered(start, end)
    blocked_ns = np.where(is_deep & is_slow & ~is_graph, duration - usual, noted_ns)

    blocked = blocked_ns > 0
    call, end = call[blocked], end[blocked]
    released_by = last_before(np.where(work.end > work.start, work.end, -1), end)
    released_by[pick(work.launch, released_by) >= calls.start[call]] = -1
    return HostWaits(
        start=end - blocked_ns[blocked],
        end=end,
        kind=np.full(len(call), HostWaitKind.FULL_QUEUE),
        call=call,
        work=released_by,
    )


def _noted_as_full(trace: Trace) -> Intervals:
    """When the profiler itself says that the launch queue was full."""
    notes = trace.host.take(np.flatnonzero(trace.host.category == HostCategory.OVERHEAD))
    notes = notes.take(name_passes(trace.names, notes.name, notes_a_full_launch_queue))
    return union(notes.start, notes.end)
