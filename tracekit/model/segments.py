"""The one labelling of a trace's time.

The trace is cut wherever anything begins or ends, so that each segment has one cause on the device and one
owner on the host. The account, the timeline and the replay's graph all read these labels.
"""

import numpy as np

from tracekit.model.activity import LATENCY_NS, Activity
from tracekit.model.arrays import count_before, count_until, index_between, is_among, marked, pick
from tracekit.model.columns import NEVER, Array
from tracekit.model.cpu import computing
from tracekit.model.descheduling import descheduled_pieces
from tracekit.model.host_waits import HostWaitKind
from tracekit.model.intervals import Intervals, cut_at
from tracekit.model.records.gaps import LOSSES, Flaw
from tracekit.model.terms import HOST_CAUSES, Cause, Mode, Owner, WorkKind

# Ordinary work of the host. Right after a sync it counts as refill; a loader or a collection never does.
REFILL_OWNERS = (Owner.PYTHON, Owner.OPERATOR, Owner.AUTOGRAD)

CAUSE_OF_WORK = np.array([Cause.COMPUTE, Cause.COMM_TRANSFER, Cause.MEMORY], np.int8)  # by WorkKind
# Where several kinds of work run at once, the last of these is the cause.
_BY_PRECEDENCE = (WorkKind.MEMORY, WorkKind.COMMUNICATION, WorkKind.COMPUTE)


class Segments(Intervals):
    step: Array  # the device's step; -1 outside the steps
    host_step: Array  # the host's step, which may be ahead of the device's
    cause: Array  # all exposed communication is COMM_TRANSFER here: only the peers can tell more
    host_cause: Array  # what the cause would be if the device waited for the host
    phase: Array  # of the work that runs on the device, else of the host
    work: Array  # the row of `Activity.work` that is the cause, or that follows a gap; else -1
    piece: Array  # the row of `Activity.thread`
    owner: Array
    dispatching: Array  # whether the host was neither blocked nor, in a CPU trace, computing
    wait: Array  # the row of `Activity.host_waits` that began last, or -1
    length: Array

    @property
    def exposed(self) -> Array:
        """Whether the device stood idle for the host, within a step."""
        return is_among(self.cause, HOST_CAUSES) & np.asarray(self.step >= 0)

    @property
    def host_time(self) -> Array:
        """Whether the segment counts towards a step's host time."""
        return np.asarray((self.dispatching | self.exposed) & (self.host_step >= 0))

    def index_at(self, times: Array) -> Array:
        """The segment that holds each time, or the nearest one."""
        return np.asarray(np.maximum(count_until(self.start, times) - 1, 0))


def label_segments(activity: Activity) -> Segments:
    thread, waits = activity.thread, activity.host_waits
    on_gpu = activity.mode == Mode.GPU
    maybe_running = activity.record_gaps.during(*LOSSES, Flaw.EARLIER_WORK)
    stalls = activity.record_gaps.during(Flaw.PROFILER_STALL)
    bounds = _cut(activity, maybe_running, stalls)
    time = bounds.start

    opens_piece = marked(count_before(time, thread.start), len(time))
    piece = np.cumsum(opens_piece) - 1
    wait = count_until(waits.start, time).astype(np.int32) - 1
    blocked = time < pick(waits.end, wait, 0)
    host_cause = _host_causes(activity)[piece]
    segments = Segments(
        start=time,
        end=bounds.end,
        step=_device_steps(activity, time).astype(np.int32),
        host_step=activity.markers.index_at(time).astype(np.int32),
        cause=host_cause.copy(),
        host_cause=host_cause,
        phase=thread.phase[piece],
        work=np.full(len(time), -1, np.int32),
        piece=piece,
        owner=thread.owner[piece],
        dispatching=~blocked & (host_cause != Cause.COMPUTE),
        wait=wait,
        length=bounds.end - time,
    )
    if on_gpu:
        _label_idle_device(activity, segments, maybe_running)
        for kind in _BY_PRECEDENCE:
            _label_work(activity, segments, kind, np.flatnonzero(activity.busy(kind).contains(time)))
        _label_descheduled(activity, segments)
        _label_profiler_stalls(segments, stalls)
        _label_refill(activity, segments, blocked)
    elif activity.mode == Mode.CPU:
        _label_work(activity, segments, WorkKind.COMPUTE, np.flatnonzero(host_cause == Cause.COMPUTE))
        _label_gloo_waits(activity, segments, blocked)
    else:
        segments.cause[:] = Cause.UNRECORDED
    return segments


def _cut(activity: Activity, maybe_running: Intervals, stalls: Intervals) -> Intervals:
    thread, waits, steps = activity.thread, activity.host_waits, activity.steps
    cuts = [thread.start, thread.end[-1:], waits.start, waits.end, steps.start[:1], steps.end]
    cuts += [activity.user_code.intervals.start, activity.user_code.intervals.end]
    if activity.mode == Mode.GPU:
        work, issued = activity.work, activity.issued
        cuts += [work.start, work.end, issued[issued < NEVER], maybe_running.start, maybe_running.end]
        cuts += [stalls.start, stalls.end]
    return cut_at(*cuts)


def _device_steps(activity: Activity, time: Array) -> Array:
    steps = activity.steps
    return index_between(steps.start[0], steps.end, time)


def _host_causes(activity: Activity) -> Array:
    """For each piece of the training thread's time, the cause that it is when nothing hides it."""
    thread = activity.thread
    loading = thread.owner == Owner.DATA_LOADER
    cause = np.where(loading, Cause.DATA_LOADING, Cause.HOST_DISPATCH).astype(np.int8)
    if activity.mode == Mode.CPU:
        cause[computing(activity.calls, thread)] = Cause.COMPUTE
    return cause


def _label_idle_device(activity: Activity, segments: Segments, maybe_running: Intervals) -> None:
    """An idle device is not waiting for the host if work is queued, or if the records cannot tell."""
    work, time = activity.work, segments.start
    next_work = count_until(work.start, time)
    earliest_issue_from = np.minimum.accumulate(activity.issued[::-1])[::-1]
    queued = time >= pick(earliest_issue_from, next_work, NEVER)
    no_launch = pick(work.call, next_work, 0) < 0
    segments.cause[queued | no_launch] = Cause.DEVICE_GAP
    waiting = np.flatnonzero(queued)
    segments.work[waiting] = next_work[waiting]
    segments.phase[waiting] = activity.work_phase[next_work[waiting]]

    # Without its launch, nothing tells whether a kernel started late or was issued late.
    idle_before = work.start - np.append(0, np.maximum.accumulate(work.end))[:-1]
    starts_late = (idle_before > LATENCY_NS) & (activity.work_step >= 0)
    unknown = no_launch & ~queued & pick(starts_late, next_work, False)
    segments.cause[unknown | maybe_running.contains(time)] = Cause.UNRECORDED


def _label_work(activity: Activity, segments: Segments, kind: WorkKind, running: Array) -> None:
    """Segments in which work of the kind runs go to the last to start, or else to one that outlasts it."""
    work, time = activity.work, segments.start[running]
    of_kind = np.flatnonzero(work.kind == kind)
    end = work.end[of_kind]
    outlasting = np.maximum.accumulate(np.arange(len(end)) * (end == np.maximum.accumulate(end)))
    latest = count_until(work.start[of_kind], time) - 1
    row = of_kind[np.where(time < end[latest], latest, outlasting[latest])]
    segments.cause[running] = CAUSE_OF_WORK[kind]
    segments.work[running] = row
    segments.phase[running] = activity.work_phase[row]


def _label_descheduled(activity: Activity, segments: Segments) -> None:
    stalls = descheduled_pieces(activity.calls, activity.thread, activity.host_waits)
    stalled = marked(stalls, len(activity.thread))[segments.piece]
    segments.owner[stalled & segments.dispatching] = Owner.DESCHEDULED


def _label_gloo_waits(activity: Activity, segments: Segments, blocked: Array) -> None:
    waiting = np.flatnonzero(blocked)
    awaited = activity.host_waits.work[segments.wait[waiting]]
    segments.cause[waiting] = Cause.COMM_TRANSFER
    segments.work[waiting] = awaited
    segments.phase[waiting] = activity.work_phase[awaited]


def _label_profiler_stalls(segments: Segments, stalls: Intervals) -> None:
    """While the profiler holds up the thread, neither host time nor idle time is the program's."""
    if len(stalls):
        stalled = stalls.contains(segments.start)
        segments.dispatching[stalled] = False
        segments.cause[stalled & is_among(segments.cause, HOST_CAUSES)] = Cause.UNRECORDED


def _label_refill(activity: Activity, segments: Segments, blocked: Array) -> None:
    """Idle time after a sync is the sync's, up to the lead that the host lost by waiting in it."""
    waits = activity.host_waits
    after_sync = pick(waits.kind, segments.wait, HostWaitKind.FULL_QUEUE) != HostWaitKind.FULL_QUEUE
    idle = np.flatnonzero((segments.cause == Cause.HOST_DISPATCH) & after_sync)
    wait = segments.wait[idle]

    length = np.where(blocked[idle], 0, segments.length[idle])
    idle_so_far = np.cumsum(length)
    first_after_wait = count_before(wait, wait)
    idle_since_sync = idle_so_far - idle_so_far[first_after_wait] + length[first_after_wait]

    device_drained = np.minimum(pick(activity.work.end, waits.work, 0), waits.end)
    lost_lead = np.maximum(device_drained - waits.start, 0)
    refills = is_among(segments.owner[idle], REFILL_OWNERS) & (idle_since_sync <= lost_lead[wait])
    segments.owner[idle[blocked[idle] | refills]] = Owner.SYNC_REFILL
