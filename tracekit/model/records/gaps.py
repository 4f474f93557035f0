"""All the times in which an idle-looking device may have been busy, each with its reason."""

import numpy as np

from tracekit.model.arrays import (
    count_before,
    count_until,
    last_before,
    latest_so_far,
    marked,
    name_passes,
    pick,
    previous,
)
from tracekit.model.calls import Calls
from tracekit.model.columns import Array, Columns
from tracekit.model.host_waits import HostWaitKind, HostWaits, clock_error
from tracekit.model.intervals import Intervals, union
from tracekit.model.records.graphs import graph_launches, short_replays
from tracekit.model.records.pauses import silent_operators
from tracekit.model.step_bounds import Markers
from tracekit.model.terms import Term, WorkKind
from tracekit.model.trace import HostCategory, Trace
from tracekit.model.vocabulary.profiler import is_profiler_stall
from tracekit.model.vocabulary.roles import Api
from tracekit.model.work import Work, during_graph_capture

# A sync returns within microseconds of the last kernel's end, and within a time slice on a busy host.
_SYNC_RETURNS_WITHIN_NS = 1_000_000
# Queued work starts within a few microseconds of the work that it waits for.
_QUEUED_WORK_STARTS_WITHIN_NS = 50_000


class Flaw(Term):
    """What is wrong with the records."""

    LOST_KERNELS = 0  # launches have no kernels
    LOST_LAUNCHES = 1  # kernels have no launches
    PAUSE = 2  # operators have neither
    SHORT_REPLAY = 3  # a graph's replay kept only some kernels
    UNEXPLAINED_SYNC = 4  # a sync went on waiting after the last recorded work
    EARLIER_WORK = 5  # work from before the recording was still running
    IMPOSSIBLE_END = 6  # a kernel's end had to be moved
    PROFILER_STALL = 7  # the profiler held up the training thread


# These leave the length of the step that they occur in unknown.
LOSSES = (Flaw.LOST_KERNELS, Flaw.LOST_LAUNCHES, Flaw.PAUSE, Flaw.SHORT_REPLAY, Flaw.UNEXPLAINED_SYNC)


class RecordGaps(Columns):
    """Each begins at or after the call that it concerns. They may overlap, and may hold recorded work."""

    start: Array
    end: Array
    flaw: Array

    @classmethod
    def of(cls, flaw: Flaw, start: Array, end: Array) -> "RecordGaps":
        return cls(start=start, end=end, flaw=np.full(len(start), flaw, np.int8))

    def during(self, *flaws: Flaw) -> Intervals:
        chosen = np.isin(self.flaw, flaws)
        return union(self.start[chosen], self.end[chosen])


def record_gaps(
    trace: Trace,
    calls: Calls,
    markers: Markers,
    work: Work,
    waits: HostWaits,
    *,
    lost: Array,
    earlier_work_end: int,
) -> RecordGaps:
    """`lost` are the launch calls without a kernel."""
    paused, silent = silent_operators(trace, calls, markers, work)
    replays, replay_end = short_replays(calls, markers, work)
    empty_copies, lost_copies = _copy_calls_without_work(calls, work)
    uncountable = np.concatenate([lost, silent, empty_copies, np.flatnonzero(graph_launches(calls))])
    lost_at, paused_at = calls.start[np.append(lost, lost_copies)], calls.start[paused]
    return RecordGaps.concat(
        [
            _until_next_kernel(Flaw.LOST_KERNELS, trace, work, lost_at),
            _until_next_kernel(Flaw.PAUSE, trace, work, paused_at),
            _held_up_work(Flaw.LOST_KERNELS, calls, markers, work, lost_at),
            _held_up_work(Flaw.PAUSE, calls, markers, work, paused_at),
            RecordGaps.of(Flaw.SHORT_REPLAY, calls.start[replays], replay_end),
            _unexplained_syncs(work, waits, np.sort(calls.start[uncountable])),
            RecordGaps.of(Flaw.EARLIER_WORK, markers.start[:1], np.array([earlier_work_end])),
            _profiler_stalls(trace, calls),
        ]
    )


def _until_next_kernel(flaw: Flaw, trace: Trace, work: Work, launch: Array) -> RecordGaps:
    """A lost kernel may have run from its launch until the next kernel that was recorded."""
    if not len(launch):
        return RecordGaps.of(flaw, launch, launch)
    recorded = np.flatnonzero((work.call >= 0) & (work.kind == WorkKind.COMPUTE))
    recorded = recorded[np.argsort(work.launch[recorded], kind="stable")]
    next_recorded = count_before(work.launch[recorded], launch)
    return RecordGaps.of(flaw, launch, pick(work.start[recorded], next_recorded, trace.info.length_ns))


def _held_up_work(flaw: Flaw, calls: Calls, markers: Markers, work: Work, launch: Array) -> RecordGaps:
    """The times after a lost launch in which work is queued, and nothing that was recorded runs.

    A kernel on a stream of its own, as a collective is, can outlast many that were launched after it. It then
    shows only in the work that waits for it, which is launched in the same step or in the next.
    """
    if not len(launch):
        return RecordGaps.of(flaw, launch, launch)
    latest_loss = pick(launch, last_before(launch, work.launch))
    steps_since_loss = markers.index_at(work.launch) - markers.index_at(latest_loss)
    follows_loss = (work.call >= 0) & (latest_loss >= 0) & (steps_since_loss <= 1)
    could_start = np.maximum(pick(calls.end, work.call), latest_so_far(work.end))
    is_held_up = follows_loss & (work.start - could_start > _QUEUED_WORK_STARTS_WITHIN_NS)
    return RecordGaps.of(flaw, could_start[is_held_up], work.start[is_held_up])


def _copy_calls_without_work(calls: Calls, work: Work) -> tuple[Array, Array]:
    """All such calls, and those that surely lost it.

    A copy of no bytes, or within the host, runs nothing on the device. But if no call of a name has any work,
    the copies were filtered out.
    """
    has_work = marked(work.call, len(calls.api))
    is_outer = pick(calls.api, calls.parent, Api.NONE) == Api.NONE
    copies = np.flatnonzero((calls.api == Api.COPY) & is_outer)
    through_driver = marked(calls.parent[has_work], len(calls.api))
    served = (has_work | through_driver)[copies]
    empty = copies[~served]
    empty = empty[~during_graph_capture(calls, calls.start[empty])]
    return empty, empty[~np.isin(calls.name[empty], calls.name[copies[served]])]


def _unexplained_syncs(work: Work, waits: HostWaits, uncountable: Array) -> RecordGaps:
    """The ends of syncs that outlast all recorded work.

    A thread that is kept off its core looks the same. So it counts only if, since the sync before, the host
    made a call that may have started work without a record. `uncountable` holds the times of those calls.
    """
    syncs = waits.take(np.isin(waits.kind, (HostWaitKind.SYNC, HostWaitKind.DEVICE_SYNC)))
    if not len(uncountable):
        syncs = syncs.take(slice(0))
    last_work_end = pick(work.end, last_before(work.end, syncs.end + clock_error(work)), 0)
    drained = np.maximum(syncs.start, last_work_end)
    # A device clock that runs early makes every sync look late. Kernels then start before their launches.
    clock_lead = (work.launch - work.start)[work.call >= 0].max(initial=0)
    is_late = syncs.end - drained > _SYNC_RETURNS_WITHIN_NS + clock_lead
    may_hide_work = count_until(uncountable, syncs.start) > count_until(uncountable, previous(syncs.end, -1))
    unexplained = is_late & may_hide_work
    return RecordGaps.of(Flaw.UNEXPLAINED_SYNC, drained[unexplained], syncs.end[unexplained])


def _profiler_stalls(trace: Trace, calls: Calls) -> RecordGaps:
    """The profiler's notes do not name their thread. A stall is ours if one of our runtime calls holds it."""
    notes = trace.host.take(np.flatnonzero(trace.host.category == HostCategory.OVERHEAD))
    notes = notes.take(name_passes(trace.names, notes.name, is_profiler_stall))
    is_api = np.flatnonzero(calls.api[: calls.training] != Api.NONE) if len(notes) else np.zeros(0, int)
    in_runtime = union(calls.start[is_api], calls.end[is_api])
    ours = in_runtime.covered(notes.start, notes.end) == notes.end - notes.start
    return RecordGaps.of(Flaw.PROFILER_STALL, notes.start[ours], notes.end[ours])
