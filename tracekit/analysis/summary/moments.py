"""A trace cut wherever anything begins or ends, so that each piece has one cause and one host owner."""

from dataclasses import dataclass

import numpy as np

from tracekit.model.activity import LATENCY_NS, Activity
from tracekit.model.arrays import count_until, marked, pick
from tracekit.model.columns import NEVER, Array
from tracekit.model.cpu import computing
from tracekit.model.host_waits import HostWaitKind
from tracekit.model.intervals import Intervals, cut_at, union
from tracekit.model.terms import HOST_CAUSES, Cause, Mode, Owner, WorkKind


@dataclass
class Moments(Intervals):
    step: Array  # on the device; -1 outside the steps
    host_step: Array
    cause: Array  # all exposed communication is COMM_TRANSFER here: only its peers can tell more
    phase: Array
    stretch: Array  # in `Activity.thread`
    owner: Array
    dispatching: Array  # the host was neither blocked nor, in a CPU trace, computing
    wait: Array  # the latest wait to have begun, or -1

    def host_masks(self) -> tuple[Array, Array]:
        """Which pieces are a step's host time; and in which a step's device stood idle for the host."""
        exposed = np.isin(self.cause, HOST_CAUSES) & (self.step >= 0)
        return (self.dispatching | exposed) & (self.host_step >= 0), exposed


def moments(activity: Activity) -> Moments:
    work, thread, waits, steps = activity.work, activity.thread, activity.host_waits, activity.steps
    cuts = [thread.start, thread.end[-1:], waits.start, waits.end, steps.start[:1], steps.end]
    if activity.mode == Mode.GPU:
        issued, missing = activity.issued, _maybe_running(activity)
        cuts += [work.start, work.end, issued[issued < NEVER], missing.start, missing.end]
    pieces = cut_at(*cuts)
    time = pieces.start
    stretch = np.cumsum(marked(np.searchsorted(time, thread.start), len(time)), dtype=np.int32) - 1
    owner, phase = thread.owner[stretch], thread.phase[stretch]
    wait = count_until(waits.start, time) - 1
    blocked = time < pick(waits.end, wait, 0)
    cause = np.where(owner == Owner.DATA_LOADER, Cause.DATA_LOADING, Cause.HOST_DISPATCH).astype(np.int8)
    dispatching = ~blocked

    if activity.mode == Mode.BLIND:
        cause[:] = Cause.UNRECORDED
    elif activity.mode == Mode.CPU:
        computes = computing(activity.calls, thread)[stretch]
        cause[computes], cause[blocked] = Cause.COMPUTE, Cause.COMM_TRANSFER
        dispatching &= ~computes
    else:
        _paint_device(activity, time, issued, missing, cause, phase)
        _mark_refill(activity, pieces, cause, owner, wait, blocked)

    step = count_until(steps.end, time)
    step[(time < steps.start[0]) | (step == len(steps))] = -1
    host_step = activity.markers.index_at(time)
    return Moments(time, pieces.end, step, host_step, cause, phase, stretch, owner, dispatching, wait)


def _maybe_running(activity: Activity) -> Intervals:
    """Where a lost kernel may have run: from its launch until the next kernel that was recorded."""
    work, since = activity.work, activity.calls.start[activity.lost]
    known = np.flatnonzero((work.call >= 0) & (work.kind == WorkKind.COMPUTE))
    known = known[np.argsort(work.launch[known], kind="stable")]
    until = pick(work.start[known], np.searchsorted(work.launch[known], since), activity.trace.info.length_ns)
    return union(since, until)


def _paint_device(
    activity: Activity, time: Array, issued: Array, missing: Intervals, cause: Array, phase: Array
) -> None:
    """Overwrite the host's cause and phase wherever the device was not waiting for the host."""
    work = activity.work
    following = count_until(work.start, time)
    queued = time >= pick(np.minimum.accumulate(issued[::-1])[::-1], following, NEVER)
    unlaunched = pick(work.call, following, 0) < 0
    cause[queued | unlaunched] = Cause.DEVICE_GAP
    phase[queued] = activity.work_phase[following[queued]]
    # Without its launch, nothing tells whether a kernel was late or was issued late.
    gap = work.start - np.append(0, np.maximum.accumulate(work.end))[:-1]
    unknown = (gap > LATENCY_NS) & (activity.work_step >= 0)
    cause[(unlaunched & ~queued & pick(unknown, following, False)) | missing.contains(time)] = (
        Cause.UNRECORDED
    )
    for kind, painted in (
        (WorkKind.MEMORY, Cause.MEMORY),
        (WorkKind.COMMUNICATION, Cause.COMM_TRANSFER),
        (WorkKind.COMPUTE, Cause.COMPUTE),
    ):
        running, of_kind = work.busy(kind).contains(time), np.flatnonzero(work.kind == kind)
        cause[running] = painted
        latest = count_until(work.start[of_kind], time[running]) - 1
        phase[running] = activity.work_phase[of_kind][latest]


def _mark_refill(
    activity: Activity, pieces: Intervals, cause: Array, owner: Array, wait: Array, blocked: Array
) -> None:
    """Idle time after a sync is the sync's, up to the lead that the host lost by waiting in it."""
    waits = activity.host_waits
    after_sync = pick(waits.kind, wait, HostWaitKind.FULL_QUEUE) != HostWaitKind.FULL_QUEUE
    idle = np.flatnonzero((cause == Cause.HOST_DISPATCH) & after_sync)
    length = np.where(blocked[idle], 0, pieces.end[idle] - pieces.start[idle])
    running = np.cumsum(length)
    first = np.searchsorted(wait[idle], wait[idle])
    since_sync = running - running[first] + length[first]
    lead = np.maximum(np.minimum(pick(activity.work.end, waits.work, 0), waits.end) - waits.start, 0)
    plain = np.isin(owner[idle], (Owner.PYTHON, Owner.OPERATOR, Owner.AUTOGRAD))
    owner[idle[blocked[idle] | (plain & (since_sync <= lead[wait[idle]]))]] = Owner.SYNC_REFILL
