"""One file as a dependency graph: a node is a point in time, and an edge says how soon it can follow another.

The host is one chain with a node wherever it launches, resumes from a wait or ends a step; the time that it
was blocked is left out, because the replay has to produce it. Device work has a start and an end node. Of the
edges into a start, the one that held it up carries the recorded delay, and the others the usual latency.
"""

from dataclasses import dataclass, replace

import numpy as np

from tracekit.model.activity import LATENCY_NS, Activity
from tracekit.model.arrays import count_until, first_rows, is_among, marked, min_by, pick
from tracekit.model.columns import NEVER, Array, Columns
from tracekit.model.host_waits import HostWaitKind
from tracekit.model.intervals import Intervals, cut_at, overlaps, union
from tracekit.model.terms import Mode, WorkKind
from tracekit.replay import dependencies
from tracekit.replay.labels import LabelMaker, Labels, Vocabulary
from tracekit.replay.landmarks import AnyPlaces, Landmarks, find_landmarks
from tracekit.summary.cells import Account
from tracekit.summary.collectives import CollectiveRows
from tracekit.summary.syncs import stops_the_profiler

# The usual delays, as healthy CUDA traces show them. An edge that did not hold its work up gets no more.
_LAUNCH_LATENCY_NS = 5_000
_GAP_ON_A_STREAM_NS = 1_000
_LATENCY_BETWEEN_STREAMS_NS = 3_000
_NO_PAIRS = np.zeros(0, int), np.zeros(0, int)


class Edges(Columns):
    source: Array
    target: Array
    sync: Array  # the host waits here by the program's choice


class Parts(Columns):
    """An edge weighs the sum of its parts."""

    edge: Array
    label: Array
    time_ns: Array


class CollectiveNodes(Columns):
    """In the order of the summary's collectives. Their edges are drawn once the peers are known."""

    start: Array
    ready: Array
    end: Array
    label: Array


@dataclass
class RankGraph:
    """Node 0 is the file's time 0."""

    nodes: int
    edges: Edges
    parts: Parts
    labels: Labels
    vocabulary: Vocabulary
    boundaries: Array  # the nodes between steps, from the first step's start to the last one's end
    collectives: CollectiveNodes
    launched_at: (
        Array  # of each node: itself on the host's chain, else the node there that launched it, or -1
    )
    landmarks: Landmarks


def rank_graph(activity: Activity, account: Account, collectives: CollectiveRows) -> RankGraph:
    return _Builder(activity, account, collectives).build()


class _Builder:
    def __init__(self, activity: Activity, account: Account, collectives: CollectiveRows) -> None:
        self.activity, self.account, self.collectives = activity, account, collectives
        self.maker = LabelMaker(activity, account)
        self.on_cpu = activity.mode == Mode.CPU
        work = activity.work
        # The rows of work that get nodes of their own. In a CPU trace, compute is a part of the host's chain.
        self.rows = collectives.work if self.on_cpu else np.arange(len(work))
        self.launched = self.rows[activity.issued[self.rows] < NEVER]
        self.unawaited, self.deadlines = dependencies.gloo_deadlines(activity) if self.on_cpu else _NO_PAIRS
        self.landmarks = find_landmarks(activity, collectives)
        self.chain = self._cut_chain()

        # The chain's nodes come first, then two for each piece of work, and last the steps' boundaries.
        first_work_node = len(self.chain) + 1
        self.start = np.full(len(work), -1)  # each piece of work starts at this node, and ends at the next
        self.start[self.rows] = first_work_node + 2 * np.arange(len(self.rows))
        self.first_boundary = first_work_node + 2 * len(self.rows)
        self.edges: list[Edges] = []
        self.parts: list[Parts] = []

    def _cut_chain(self) -> Intervals:
        """The intervals between the host's nodes."""
        activity, collectives = self.activity, self.collectives
        return cut_at(
            np.array([0, max(activity.trace.info.length_ns, 1)]),
            activity.issued[self.launched],
            activity.host_waits.end,
            activity.markers.start[:1],
            activity.markers.end,
            self.deadlines,
            collectives.ready[collectives.ready > collectives.start],
            *(places.host_start for places in self.landmarks.tables()),
            *(places.host_end for places in self.landmarks.tables()),
        )

    def build(self) -> RankGraph:
        self._host_chain()
        self._work()
        self._starts_of_work()
        self._waits()
        boundaries = self._steps()
        rows = self.collectives
        start = self.start[rows.work]
        ready = np.where(rows.ready > rows.start, self._host(rows.ready), start)
        label = self.maker.work(rows.work, each=True)
        node_count = int(boundaries[-1]) + 1
        return RankGraph(
            nodes=node_count,
            edges=Edges.concat(self.edges),
            parts=Parts.concat(self.parts),
            labels=self.maker.labels(),
            vocabulary=self.maker.vocabulary,
            boundaries=boundaries,
            collectives=CollectiveNodes(start=start, ready=ready, end=start + 1, label=label),
            launched_at=self._launches(node_count),
            landmarks=Landmarks(
                passes=self._as_nodes(self.landmarks.passes),
                gradients=self._as_nodes(self.landmarks.gradients),
                unpackings=self._as_nodes(self.landmarks.unpackings),
            ),
        )

    def _launches(self, node_count: int) -> Array:
        result = np.full(node_count, -1, np.int32)
        result[: len(self.chain) + 1] = np.arange(len(self.chain) + 1)
        start = self.start[self.launched]
        result[start] = result[start + 1] = self._host(self.activity.issued[self.launched])
        return result

    def _as_nodes(self, places: AnyPlaces) -> AnyPlaces:
        host_start, host_end = self._host(places.host_start), self._host(places.host_end)
        if self.on_cpu:
            start, end = host_start, host_end
        else:
            start, end = pick(self.start, places.start), pick(self.start + 1, places.end)
        return replace(places, host_start=host_start, host_end=host_end, start=start, end=end)

    def _host(self, times: Array) -> Array:
        """The chain's node at each time."""
        return count_until(self.chain.end, times)

    def _connect(self, source: Array, target: Array, sync: Array | bool = False) -> Array:
        """Adds edges, and returns their numbers."""
        before = sum(map(len, self.edges))
        self.edges.append(
            Edges(source.astype(np.int32), target.astype(np.int32), np.broadcast_to(sync, len(source)))
        )
        return np.arange(before, before + len(source), dtype=np.int32)

    def _weigh(self, edge: Array, label: Array, time: Array) -> None:
        parts = Parts(edge.astype(np.int32, copy=False), label.astype(np.int32, copy=False), time)
        self.parts.append(parts if time.all() else parts.take(time != 0))

    def _delay(self, edge: Array, step: Array, time: Array, cell: Array | int = -1) -> None:
        """Recorded delays: latency as far as that goes, and the rest unexplained."""
        cell = np.broadcast_to(cell, len(step))
        self._weigh(edge, self.maker.delay(step, cell, unexplained=False), np.minimum(time, LATENCY_NS))
        long = time > LATENCY_NS
        label = self.maker.delay(step[long], cell[long], unexplained=True)
        self._weigh(edge[long], label, time[long] - LATENCY_NS)

    def _host_chain(self) -> None:
        activity, chain = self.activity, self.chain
        edge = self._connect(np.arange(len(chain)), np.arange(1, len(chain) + 1))
        waits = activity.host_waits
        not_blocked = Intervals(np.array([0]), chain.end[-1:]) - union(waits.start, waits.end)
        running, link_of_running, _ = overlaps(chain, not_blocked)
        labelled = self.maker.host()
        pieces, running_of_piece, row = overlaps(running, labelled)
        self._weigh(edge[link_of_running][running_of_piece], labelled.label[row], pieces.end - pieces.start)
        # A wait in which no recorded work ended cannot come out of the replay, so it is played back.
        waits_for_nothing = pick(activity.work.end, waits.work) <= waits.start
        idle, link, _ = overlaps(chain, waits.take(waits_for_nothing))
        self._delay(edge[link], activity.markers.index_at(idle.start), idle.end - idle.start)

    def _work(self) -> None:
        """The edge from the start to the end of each kernel and copy."""
        work = self.activity.work
        rows = self.rows[work.kind[self.rows] != WorkKind.COMMUNICATION]
        edge = self._connect(self.start[rows], self.start[rows] + 1)
        self._weigh(edge, self.maker.work(rows), work.end[rows] - work.start[rows])

    def _starts_of_work(self) -> None:
        """The edges into each start: from its launch, its stream, and other streams."""
        activity, rows, work = self.activity, self.rows, self.activity.work
        previous = pick(rows, dependencies.previous_in_queue(work.queue[rows]))
        ahead, queued = previous[previous >= 0], rows[previous >= 0]
        has_streams = not self.on_cpu and len(rows)
        awaited, awaiting = dependencies.across_streams(activity, previous) if has_streams else _NO_PAIRS
        is_held = marked(np.concatenate([self.launched, queued, awaiting]), len(work))
        loose = rows[~is_held[rows]]
        issued, zeros = activity.issued[self.launched], np.zeros(len(loose), int)
        kinds = [  # the source node, its time, the work that follows, and the usual latency
            (self._host(issued), issued, self.launched, _LAUNCH_LATENCY_NS),
            (self.start[ahead] + 1, work.end[ahead], queued, _GAP_ON_A_STREAM_NS),
            (self.start[awaited] + 1, work.end[awaited], awaiting, _LATENCY_BETWEEN_STREAMS_NS),
            (zeros, zeros, loose, 0),
        ]
        sources, source_times, targets, usual_latencies = zip(*kinds, strict=True)
        source, target = np.concatenate(sources), np.concatenate(targets)
        recorded_ns = work.start[target] - np.concatenate(source_times)
        usual_ns = np.repeat(usual_latencies, [len(nodes) for nodes in sources])

        beyond_usual_ns = recorded_ns - usual_ns
        held_it_up = beyond_usual_ns == min_by(target, beyond_usual_ns, len(work))[target]
        # A delay too long for latency is the device's, and follows whichever dependency is met last.
        shortest_ns = min_by(target, recorded_ns, len(work))[target]
        otherwise_ns = np.where(shortest_ns > LATENCY_NS, shortest_ns, np.minimum(recorded_ns, usual_ns))
        edge = self._connect(source, self.start[target])
        delay_ns = np.where(held_it_up, recorded_ns, otherwise_ns)
        self._delay(edge, activity.work_step[target], delay_ns, self.account.gap_cell[target])

    def _waits(self) -> None:
        """The edges from device work back to the host."""
        activity, waits = self.activity, self.activity.host_waits
        released = np.flatnonzero(waits.work >= 0)
        was_running = activity.work.end[waits.work[released]] > waits.start[released]
        self._await(waits.work[released], released, held_it_up=was_running)
        if activity.mode == Mode.GPU:
            self._await(*dependencies.drained_by_syncs(activity), held_it_up=False)
        self._connect(self.start[self.unawaited] + 1, self._host(self.deadlines))

    def _await(self, row: Array, wait: Array, *, held_it_up: Array | bool) -> None:
        """Each wait ends after its row of work. The work that held it up carries the time to wake."""
        activity, waits = self.activity, self.activity.host_waits
        is_sync = is_among(waits.kind, (HostWaitKind.SYNC, HostWaitKind.DEVICE_SYNC))
        by_choice = is_sync & ~stops_the_profiler(activity)
        edge = self._connect(self.start[row] + 1, self._host(waits.end[wait]), sync=by_choice[wait])
        recorded_ns = waits.end[wait] - activity.work.end[row]
        delay_ns = np.where(held_it_up, recorded_ns, np.minimum(recorded_ns, 0))
        self._delay(edge, activity.markers.index_at(waits.start[wait]), delay_ns)

    def _steps(self) -> Array:
        """A step ends once the host has left it and its work is done. Returns the steps' boundaries."""
        activity = self.activity
        boundaries = self.first_boundary + np.arange(len(activity.steps) + 1)
        step_end = boundaries[1:]
        before_the_steps = self._connect(np.zeros(1, int), boundaries[:1])
        self._delay(before_the_steps, np.full(1, -1), activity.steps.start[:1])
        self._connect(boundaries[:-1], step_end)
        self._connect(self._host(activity.markers.end), step_end)
        if not self.on_cpu:
            work, step = activity.work, activity.work_step
            own = np.flatnonzero((step >= 0) & (work.call >= 0))
            latest_first = own[np.argsort(-work.end[own], kind="stable")]
            last_on_stream = latest_first[first_rows(step[latest_first], work.queue[latest_first])]
            self._connect(self.start[last_on_stream] + 1, step_end[step[last_on_stream]])
        return boundaries
