"""What each piece of one rank's device work, and each host wait, had to wait for.

Most traces do not record waits between streams, so they are inferred. An inferred dependency never
contradicts the recording: its source was launched earlier, and had ended by the time its target began.
"""

import numpy as np

from tracekit.model.activity import LATENCY_NS, Activity
from tracekit.model.arrays import (
    codes_of,
    count_before,
    count_until,
    ends_of_runs,
    find,
    first_rows,
    group,
    last_before,
    marked,
    min_by,
    pick,
    position_in,
    starts_of_runs,
)
from tracekit.model.columns import NEVER, Array
from tracekit.model.host_waits import HostWaitKind, clock_error
from tracekit.model.terms import Phase, WorkKind
from tracekit.model.vocabulary.roles import Api
from tracekit.model.work import Work

Pairs = tuple[Array, Array]  # what comes first, and what has to wait for it
_SKEW_NS = 1_000  # old files round to 1 us, so work can seem to start that long before its input ends
_MOST_STREAMS = 32  # each costs a pass over the work; a GPU has no more hardware queues than this
_LATE_START_NS = LATENCY_NS // 5  # twice the usual launch latency; work that starts later was held up


def _joined(pairs: list[Pairs]) -> Pairs:
    """All the pairs in one, without those of which a side is unknown."""
    none = np.zeros(0, int)
    source = np.concatenate([none, *(first for first, _ in pairs)])
    target = np.concatenate([none, *(second for _, second in pairs)])
    known = (source >= 0) & (target >= 0)
    return source[known], target[known]


def _queues(activity: Activity) -> list[Array]:
    """The rows of the busiest streams, the busiest first."""
    queue = activity.work.queue
    busiest = np.argsort(-np.bincount(queue), kind="stable")[:_MOST_STREAMS]
    return [np.flatnonzero(queue == code) for code in busiest]


def _by_launch(work: Work, rows: Array) -> Array:
    """The rows in the order in which the host launched them."""
    return rows[np.argsort(work.launch[rows], kind="stable")]


def previous_in_queue(queue: Array) -> Array:
    """For each row, the row before it on the same stream, or -1."""
    order = np.argsort(queue, kind="stable")
    previous = np.full(len(queue), -1)
    same = queue[order[1:]] == queue[order[:-1]]
    previous[order[1:][same]] = order[:-1][same]
    return previous


def across_streams(activity: Activity, previous: Array) -> Pairs:
    """Pairs of work on different streams of which the second cannot start before the first ends."""
    work = activity.work
    recorded = _recorded(activity)
    pairs = [recorded, _around_graphs(activity), _released_by(activity, previous)]
    if not len(recorded[0]) or _some_waits_are_relayed(activity):
        pairs += [_inputs_of_collectives(activity), _consumers(activity)]
    source, target = _joined(pairs)
    fits = (work.queue[source] != work.queue[target]) & (work.end[source] <= work.start[target] + _SKEW_NS)
    fits &= source < target
    source, target = source[fits], target[fits]
    distinct = group(source, target)[1]
    return source[distinct], target[distinct]


def _recorded(activity: Activity) -> Pairs:
    """From `cuda_sync` events: the work before the event's record, and the work after the wait for it."""
    trace, work = activity.trace, activity.work
    syncs = trace.syncs.take((trace.syncs.stream >= 0) & (trace.syncs.wait_on_stream >= 0))
    if not len(syncs):
        return _joined([])
    recorded_at, waited_at = (
        pick(trace.host.start, np.where(ids > 0, find(trace.host.correlation, ids), -1))
        for ids in (syncs.record_correlation, syncs.correlation)
    )
    source, target = np.full((2, len(syncs)), -1)
    for rows in _queues(activity):
        rows = _by_launch(work, rows)
        producing = (syncs.wait_on_stream == work.stream[rows[0]]) & (recorded_at >= 0)
        consuming = (syncs.stream == work.stream[rows[0]]) & (waited_at >= 0)
        source[producing] = pick(rows, count_before(work.launch[rows], recorded_at[producing]) - 1)
        target[consuming] = pick(rows, count_before(work.launch[rows], waited_at[consuming]))
    return _joined([(source, target)])


def _some_waits_are_relayed(activity: Activity) -> bool:
    """Whether a stream waits for one that runs no kernel, or for one that the event does not name.

    Kineto leaves out the waits of a stream without kernels, so what that stream waited for is unknown. FSDP
    relays the ends of its collectives through such streams.
    """
    syncs = activity.trace.syncs
    waits_for_an_event = (syncs.stream >= 0) & ((syncs.wait_on_stream >= 0) | (syncs.record_correlation > 0))
    return not np.isin(syncs.wait_on_stream[waits_for_an_event], activity.work.stream).all()


def _around_graphs(activity: Activity) -> Pairs:
    """The order of a CUDA graph's kernels, which their streams do not show.

    The driver runs a graph on streams of its own, which can differ in each replay. So each kernel follows the
    one of its graph that ended last before it, and the graph as a whole keeps its place among the compute.
    """
    work = activity.work
    launched = np.flatnonzero((work.call >= 0) & (work.kind != WorkKind.COMMUNICATION))
    call = work.call[launched]
    streams_per_call = np.bincount(call[first_rows(call, work.queue[launched])], minlength=1)
    is_graph = streams_per_call[call] > 1
    if not is_graph.any():
        return _joined([])
    # Shifting each graph's times past those of the graphs before it keeps the search within one graph.
    rows, graph = launched[is_graph], codes_of(call[is_graph])
    shift = graph * (int(work.end.max()) + 2 * _SKEW_NS)
    latest_end = np.minimum(work.start[rows] + _SKEW_NS, work.end[rows] - 1)
    ended_last = last_before(work.end[rows] + shift, latest_end + shift)
    within = np.where(pick(graph, ended_last) == graph, pick(rows, ended_last), -1)

    # Of each launch, in the host's order: the work that starts first, and the work that ends last.
    by_start = launched[np.lexsort((work.start[launched], work.launch[launched]))]
    by_end = launched[np.lexsort((work.end[launched], work.launch[launched]))]
    first, last = by_start[starts_of_runs(work.launch[by_start])], by_end[ends_of_runs(work.launch[by_end])]
    of_a_graph = streams_per_call[work.call[first]] > 1
    beside_a_graph = of_a_graph[:-1] | of_a_graph[1:]
    return _joined([(within, rows), (last[:-1][beside_a_graph], first[1:][beside_a_graph])])


def _inputs_of_collectives(activity: Activity) -> Pairs:
    """A collective's stream first waits for the stream that was last given work."""
    work = activity.work
    communicates = work.kind == WorkKind.COMMUNICATION
    launched = work.call >= 0
    others = np.flatnonzero(launched & ~communicates)
    collectives = np.flatnonzero(launched & communicates)
    return pick(others, last_before(work.launch[others], work.launch[collectives])), collectives


def _consumers(activity: Activity) -> Pairs:
    """Work on a side stream is needed by the first wait point on the main stream that it did not overrun.

    This is what matters once a change exposes work that was hidden. A wait point is the first launch after
    `cudaStreamWaitEvent` or a sync, the first of the optimizer, or the first of a step.
    """
    work, calls = activity.work, activity.calls
    main_queue = np.argmax(np.bincount(work.queue, weights=work.kind == WorkKind.COMPUTE))
    main = _by_launch(work, np.flatnonzero((work.queue == main_queue) & (work.call >= 0)))
    side = np.flatnonzero((work.queue != main_queue) & (work.call >= 0))

    host_waits = activity.host_waits
    asked_at = [_waits_of_the_program(activity), host_waits.end[host_waits.kind != HostWaitKind.FULL_QUEUE]]
    if not (calls.api == Api.STREAM_WAIT).any():
        asked_at.append(work.launch[side])  # with no waits recorded, one may follow any launch
    is_point = marked(count_before(work.launch[main], np.concatenate(asked_at)), len(main))
    step, in_optimizer = activity.work_step[main], activity.work_phase[main] == Phase.OPTIMIZER
    is_point[1:] |= step[1:] != step[:-1]
    is_point[1:] |= in_optimizer[1:] & ~in_optimizer[:-1]
    points = main[is_point]

    first_launched_later = count_until(work.launch[points], work.launch[side])
    point_start = np.maximum.accumulate(work.start[points])
    first_started_later = count_before(point_start, work.end[side] - _SKEW_NS)
    target = pick(points, np.maximum(first_launched_later, first_started_later))
    # A stream runs in order, so of all its work that one point needs, the last stands for the rest.
    _, from_the_end = group(target[::-1], work.queue[side][::-1])
    last = len(side) - 1 - from_the_end
    return side[last], target[last]


def _waits_of_the_program(activity: Activity) -> Array:
    """When a stream was told to wait, other than by a call that makes a collective wait for its input."""
    work, calls = activity.work, activity.calls
    times = calls.start[(calls.api == Api.STREAM_WAIT) & ~calls.communicates[calls.path]]
    if calls.communicates.any():
        return np.asarray(times)
    # No such calls were recorded. The waits that lead up to every collective's launch count as its own.
    rows = _by_launch(work, np.flatnonzero(work.call >= 0))
    times = np.sort(times)[::-1]
    next_launch = count_before(work.launch[rows], times)  # of each wait, as a position in `rows`
    communicates = work.kind[rows] == WorkKind.COMMUNICATION
    waits_before = np.bincount(next_launch, minlength=len(rows) + 1)[:-1]
    waits_per_collective = waits_before[communicates].min(initial=len(times))
    before_a_collective = pick(communicates, next_launch, False)
    for_its_input = before_a_collective & (position_in(next_launch) < waits_per_collective)
    return np.asarray(times[~for_its_input])


def _released_by(activity: Activity, previous: Array) -> Pairs:
    """Work that started well after its launch and its stream allowed was released by whatever just ended."""
    work = activity.work
    issued = np.where(activity.issued < NEVER, activity.issued, -LATENCY_NS)
    ready = np.maximum(issued, pick(work.end, previous, -LATENCY_NS))
    late = np.flatnonzero(work.start - ready > _LATE_START_NS)
    source, ended = np.full(len(late), -1), ready[late]
    for rows in _queues(activity):
        found = pick(rows, last_before(work.end[rows], work.start[late] + _SKEW_NS))
        better = (found >= 0) & (found < late) & (work.end[found] > ended)
        better &= (work.launch[found] <= work.launch[late]) | (work.call[late] < 0)
        source[better], ended[better] = found[better], work.end[found[better]]
    return source, late


def drained_by_syncs(activity: Activity) -> Pairs:
    """Work, and the wait that cannot end before it does, besides the work that released that wait."""
    work, waits = activity.work, activity.host_waits
    pairs, slack = [], clock_error(work)
    for position, rows in enumerate(_queues(activity)):
        drains = waits.kind == HostWaitKind.DEVICE_SYNC
        if position == 0:  # a sync on one stream is taken to be on the busiest
            drains |= waits.kind == HostWaitKind.SYNC
        syncs = np.flatnonzero(drains)
        last = pick(rows, last_before(work.launch[rows], waits.start[syncs] - 1))
        done = (last >= 0) & (work.end[last] <= waits.end[syncs] + slack) & (last != waits.work[syncs])
        pairs.append((last[done], syncs[done]))
    return _joined(pairs)


def gloo_deadlines(activity: Activity) -> Pairs:
    """gloo operations that nobody was seen to wait for, and the host time by which each was needed."""
    work, thread = activity.work, activity.thread
    awaited = marked(activity.host_waits.work, len(work))
    hidden = np.flatnonzero((work.kind == WorkKind.COMMUNICATION) & ~awaited)
    optimizing = (thread.phase == Phase.OPTIMIZER) & (activity.markers.index_at(thread.start) >= 0)
    step = activity.markers.index_at(thread.start[optimizing])
    optimizer_starts = min_by(step, thread.start[optimizing], len(activity.markers))
    optimizer_starts = optimizer_starts[optimizer_starts < NEVER]
    wait_call_ends = thread.end[activity.calls.by_path("waits")[thread.path]]
    deadlines = np.concatenate(
        [activity.host_waits.end, activity.markers.end, optimizer_starts, wait_call_ends]
    )
    deadlines.sort()
    first_after_its_end = pick(deadlines, count_before(deadlines, work.end[hidden]))
    return _joined([(hidden, first_after_its_end)])
