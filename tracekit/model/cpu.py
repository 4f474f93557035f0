"""A CPU trace seen as a device trace: the training thread computes, and gloo's workers communicate."""

import numpy as np

from tracekit.model.arrays import (
    codes_of,
    count_before,
    ends_of_runs,
    is_among,
    last_before,
    name_passes,
    pick,
    previous,
)
from tracekit.model.calls import OUTSIDE_THE_MODEL, Calls
from tracekit.model.columns import Array
from tracekit.model.host_waits import HostWaitKind, HostWaits
from tracekit.model.terms import Owner, WorkKind
from tracekit.model.thread import ThreadPieces
from tracekit.model.trace import Trace
from tracekit.model.vocabulary.roles import POINT_TO_POINT, collective_kind
from tracekit.model.vocabulary.spans import is_c10d_call, is_gloo_operation
from tracekit.model.work import Work

# gloo wakes a waiting thread before it closes its own span, so the span can outlast the wait. On busy cores
# that takes about one time slice of the scheduler.
_LATE_CLOSE_NS = 2_000_000
# After a wait that was this many times longer than the delay, a delay of this many time slices is believed.
_LATE_CLOSE_FACTOR = 8
# Python between two operators takes tens of microseconds. A longer pause may be a wait.
_PAUSE_NS = 200_000
# How many pauses before an operation's end are considered. The thread has had little time to make more.
_PAUSES_TRIED = 6
# An earlier pause is preferred only if it shares this many times more time with the operation.
_CLEARLY_LONGER = 4


def computing(calls: Calls, thread: ThreadPieces) -> Array:
    """For each piece of the thread's time, whether it is compute."""
    not_the_model = np.isin(calls.scope, (*OUTSIDE_THE_MODEL, Owner.GC))
    return np.asarray((calls.by_path("computes") & ~not_the_model)[thread.path])


def cpu_work(trace: Trace, calls: Calls, thread: ThreadPieces) -> Work:
    work = Work.concat([_compute_work(calls, thread), _gloo_work(trace, calls)])
    return work.take(np.argsort(work.start, kind="stable"))


def _compute_work(calls: Calls, thread: ThreadPieces) -> Work:
    """The self time of the operators, as if it were kernels on stream 0."""
    pieces = thread.take(computing(calls, thread))
    stream = np.zeros(len(pieces), np.int64)
    return Work(
        start=pieces.start,
        end=pieces.end,
        name=calls.name[pieces.call],
        kind=np.full(len(pieces), WorkKind.COMPUTE, np.int8),
        queue=stream,
        stream=stream,
        call=pieces.call,
        launch=pieces.start,
        row=calls.row[pieces.call],
    )


def _gloo_work(trace: Trace, calls: Calls) -> Work:
    """gloo's operations, with each of its worker threads as a stream."""
    host = trace.host
    rows = np.flatnonzero(name_passes(trace.names, host.name, is_gloo_operation))
    rows = rows[np.argsort(host.start[rows], kind="stable")]
    start = host.start[rows]
    is_p2p = name_passes(trace.names, host.name[rows], lambda name: collective_kind(name) in POINT_TO_POINT)
    call = np.full(len(rows), -1, np.int32)
    call[is_p2p] = _launching_calls(calls, start[is_p2p], point_to_point=True)
    call[~is_p2p] = _launching_calls(calls, start[~is_p2p], point_to_point=False)

    worker = codes_of(host.thread[rows]) + 1
    own_queue = len(rows) + 1 + np.arange(len(rows))  # sends and receives keep no order, so each has its own
    return Work(
        start=start,
        end=host.end[rows],
        name=host.name[rows],
        kind=np.full(len(rows), WorkKind.COMMUNICATION, np.int8),
        queue=np.where(is_p2p, own_queue, worker),
        stream=worker,
        call=call,
        launch=pick(calls.start, call),
        row=rows,
    )


def _launching_calls(calls: Calls, start: Array, *, point_to_point: bool) -> Array:
    """The `c10d::` call behind each gloo span. No id ties the two, but workers take the calls in order."""

    def launches(name: str) -> bool:
        kind = collective_kind(name) if is_c10d_call(name) else ""
        return bool(kind) and (kind in POINT_TO_POINT) == point_to_point

    call = np.flatnonzero(calls.named(launches)[calls.path])
    call = call[np.argsort(calls.start[call], kind="stable")]
    if len(call) == len(start) and (calls.start[call] <= start).all():
        return call
    return pick(call, last_before(calls.start[call], start))


def _waiting_piece(thread: ThreadPieces, busy: Array, start: Array, end: Array) -> Array:
    """For each gloo operation, the piece of the thread's time that may have waited for it.

    That is the piece in which the operation ends, unless a much longer pause ended just before.
    """
    piece = thread.index_at(end - 1)
    shared_ns = np.where(busy[piece], 0, end - np.maximum(thread.start[piece], start))

    is_pause = ~busy & (thread.end - thread.start > _PAUSE_NS)
    ends_its_piece = thread.end[piece] - end < _LATE_CLOSE_NS
    is_pause[piece[ends_its_piece]] = False  # that pause is explained already
    pauses = np.flatnonzero(is_pause)
    pauses_before = count_before(thread.end[pauses], end)

    for back in range(1, _PAUSES_TRIED + 1):
        pause = pick(pauses, np.maximum(pauses_before - back, -1))
        pause_ns = thread.end[pause] - np.maximum(thread.start[pause], start)  # while the operation ran
        closed_late_ns = end - thread.end[pause]
        usual_limit = np.minimum(pause_ns, _LATE_CLOSE_NS)
        limit_after_long_wait = np.minimum(
            pause_ns // _LATE_CLOSE_FACTOR, _LATE_CLOSE_FACTOR * _LATE_CLOSE_NS
        )
        closed_soon = closed_late_ns < np.maximum(usual_limit, limit_after_long_wait)
        better = (pause >= 0) & closed_soon & (pause_ns > _CLEARLY_LONGER * shared_ns)
        piece = np.where(better, pause, piece)
        shared_ns = np.where(better, pause_ns, shared_ns)
    return piece


def cpu_waits(calls: Calls, thread: ThreadPieces, work: Work) -> HostWaits:
    """A piece without compute is a wait up to the end of a gloo operation that ends inside it."""
    busy = computing(calls, thread) | is_among(thread.owner, (Owner.GC, Owner.DATA_LOADER))
    operation = np.flatnonzero(work.kind == WorkKind.COMMUNICATION)
    piece = _waiting_piece(thread, busy, work.start[operation], work.end[operation])
    awaited = ~busy[piece]
    operation, piece = operation[awaited], piece[awaited]

    end = np.minimum(work.end[operation], thread.end[piece])
    order = np.argsort(end, kind="stable")
    operation, piece, end = operation[order], piece[order], end[order]
    # A span that is known to be a wait, such as `wait_tensor`, is one up to its own end.
    is_wait_call = calls.by_path("waits")[thread.path[piece]]
    end = np.where(is_wait_call & ends_of_runs(piece), thread.end[piece], end)

    # An operation is under way from its launch: the worker's delay in starting is part of it.
    under_way = np.where(work.launch[operation] >= 0, work.launch[operation], work.start[operation])
    start = np.maximum.reduce([under_way, thread.start[piece], previous(end)])
    waits = HostWaits(
        start=start,
        end=end,
        kind=np.full(len(operation), HostWaitKind.COMMUNICATION),
        call=thread.call[piece],
        work=operation,
    )
    return waits.take(waits.end > waits.start)
