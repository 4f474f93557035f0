"""A graph that is being rewritten.

A rewrite adds no labels. What it adds borrows the label of recorded work of the same kind, rank and step,
so that every speed-up, and the critical path, apply to the new graph as they do to the recorded one.
"""

from dataclasses import replace

import numpy as np

from tracekit.job.comm.collective_costs import collective_costs
from tracekit.job.job import Job
from tracekit.model.arrays import codes_of, marked, pick, sum_by
from tracekit.model.columns import Array, Columns
from tracekit.replay.cost_model import costs
from tracekit.replay.graph import UNREACHED, Graph, parts_of, solvable_order
from tracekit.replay.rank_graph import Edges, Parts
from tracekit.replay.rewrites.configuration import Notes, Outlook


class Members(Columns):
    """Each rank's part in each collective: first the rows of `waits(job)`, then those that were added."""

    start: Array
    ready: Array
    end: Array
    instance: Array
    row: Array  # of `waits(job)`: itself, or the one whose label it borrows


class Draft:
    def __init__(self, job: Job, graph: Graph, outlook: Outlook) -> None:
        self.job, self.graph, self.outlook = job, graph, outlook
        self.labels, self.landmarks, self.notes = graph.labels, graph.landmarks, Notes()
        self.edges, self.parts, self.launched_at = graph.edges, graph.parts, graph.launched_at
        self.kept = np.ones(len(graph.edges), bool)
        self.offset_ns = graph.weight - sum_by(graph.parts.edge, graph.parts.time_ns, len(graph.edges))
        self.pacing_steps: Array | None = None  # the step indices that show a change, if not all do

        self.rows, self.costs = collective_costs(job), costs(job)
        self.transfer_ns = self.rows["transfer_ns"].to_numpy(float, copy=True)
        self.removed = np.zeros(len(self.rows), bool)
        nodes, instance = graph.collectives, self.rows["instance"].to_numpy()
        self.members = Members(nodes.start, nodes.ready, nodes.end, instance, np.arange(len(self.rows)))

    @property
    def node_count(self) -> int:
        return len(self.launched_at)

    def add_nodes(self, launched_at: Array) -> Array:
        first = self.node_count
        self.launched_at = np.concatenate([self.launched_at, launched_at.ravel().astype(np.int32)])
        return np.arange(first, self.node_count).reshape(launched_at.shape)

    def connect(self, source: Array, target: Array, *parts: tuple[Array, Array | float]) -> None:
        """Adds edges. Each of `parts` gives every edge a label and a time. A source of -1 adds no edge."""
        known = source >= 0
        edge = len(self.edges) + np.arange(known.sum(), dtype=np.int32)
        added = Edges(
            source[known].astype(np.int32), target[known].astype(np.int32), np.zeros(len(edge), bool)
        )
        self.edges = Edges.concat([self.edges, added])
        self.kept = np.concatenate([self.kept, np.ones(len(edge), bool)])
        self.offset_ns = np.concatenate([self.offset_ns, np.zeros(len(edge), np.int64)])
        for label, time_ns in parts:
            label, time_ns = (np.broadcast_to(column, known.shape)[known] for column in (label, time_ns))
            weighed = Parts(edge, label.astype(np.int32), np.rint(time_ns).astype(np.int64))
            self.parts = Parts.concat([self.parts, weighed])

    def scale(self, factor: Array) -> None:
        """Multiplies each part. A negative one stands for clock error, which no change makes go away."""
        time_ns = self.parts.time_ns
        scaled_ns = np.where(time_ns > 0, np.rint(time_ns * factor).astype(np.int64), time_ns)
        self.parts = replace(self.parts, time_ns=scaled_ns)

    def part_launches(self) -> Array:
        """For each part, the node of the host's chain at which it was run or launched."""
        return np.asarray(self.launched_at[self.edges.source[self.parts.edge]])

    def pass_at(self, host_node: Array) -> Array:
        """The pass that began last at or before each node of the host's chain, or -1."""
        return np.searchsorted(self.landmarks.passes.host_start, host_node, "right") - 1

    def launch_of(self, rows: Array) -> Array:
        return np.asarray(self.launched_at[self.members.start[rows]])

    def set_transfers(self, rows: Array, time_ns: Array | float) -> None:
        self.transfer_ns[rows] = time_ns
        row_of_label = np.full(len(self.labels), -1)
        row_of_label[self.graph.collective_label[rows]] = rows
        row = row_of_label[self.parts.label]
        new_ns = np.rint(pick(self.transfer_ns, row, 0)).astype(np.int64)
        self.parts = replace(self.parts, time_ns=np.where(row >= 0, new_ns, self.parts.time_ns))

    def unlink(self, members: Array) -> None:
        """Each of these ends its transfer time after it is ready, whatever its peers do."""
        ready_of_end = np.full(self.node_count, -1)
        ready_of_end[self.members.end[members]] = self.members.ready[members]
        ready = ready_of_end[self.edges.target]
        self.kept &= (ready < 0) | (ready == self.edges.source)

    def remove(self, rows: Array) -> None:
        """The collectives take no time and hold up nothing, but pass on the order of their stream."""
        self.removed[rows] = True
        self.set_transfers(rows, 0)
        self.unlink(rows)
        leaves = marked(self.members.end[rows], self.node_count)[self.edges.source]
        self.kept &= ~leaves | marked(self.members.start, self.node_count)[self.edges.target]

    def run_in_launch_order(self, rows: Array) -> None:
        """The collectives of each group follow one another as they were launched, in place of as they ran."""
        start, end = self.members.start[rows], self.members.end[rows]
        leaves, enters = marked(end, self.node_count), marked(start, self.node_count)
        self.kept &= ~(leaves[self.edges.source] & enters[self.edges.target])

        rows = rows[~self.removed[rows] & (self.launch_of(rows) >= 0)]
        queue = codes_of(self.rows["file"].to_numpy()[rows], self.rows["group_id"].to_numpy()[rows])
        in_order = np.lexsort((self.launch_of(rows), queue))
        rows, queue = rows[in_order], queue[in_order]
        follows = queue[1:] == queue[:-1]
        self.connect(self.members.end[rows[:-1][follows]], self.members.start[rows[1:][follows]])

    def finished(self) -> Graph:
        kept = np.flatnonzero(self.kept)
        first_added = int(np.searchsorted(kept, len(self.graph.edges)))
        order = kept[solvable_order(self.edges.take(kept), self.node_count, first_link=first_added)]
        weight = self.offset_ns + sum_by(self.parts.edge, self.parts.time_ns, len(self.edges))
        new_nodes = np.full(self.node_count - len(self.graph.initial), UNREACHED)
        return replace(
            self.graph,
            edges=self.edges.take(order),
            weight=weight[order],
            parts=parts_of(self.parts, kept_edges=order, edge_count=len(self.edges)),
            initial=np.concatenate([self.graph.initial, new_nodes]),
            launched_at=self.launched_at,
            cut_edges=self.graph.cut_edges + len(kept) - len(order),
        )
