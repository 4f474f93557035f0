"""The graphs of all files, joined where their collectives match."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from functools import cache, cached_property
from itertools import pairwise

import numpy as np

from tracekit.job.comm.matching.match import matching
from tracekit.job.comm.waits import waits
from tracekit.job.job import Job
from tracekit.model.arrays import marked, name_passes, sum_by
from tracekit.model.columns import Array, Growing
from tracekit.replay.labels import Labels, Vocabulary
from tracekit.replay.landmarks import Landmarks
from tracekit.replay.links import link_collectives
from tracekit.replay.rank_graph import CollectiveNodes, Edges, Parts, RankGraph
from tracekit.replay.solver import edge_order, relax

UNREACHED = -(2**61)  # a time before all others, to which a negative weight can still be added
# Each round of cutting sorts the graph again, so the rounds are few. One round frees every cycle that is
# stuck at the time, and a real trace seldom needs a second.
_ROUNDS_CUTTING_LINKS = 40  # in these, only links between ranks are cut where that is possible
_ROUNDS_CUTTING_ANY = 10


@dataclass
class Graph:
    edges: Edges  # each stands after all edges into its source
    weight: Array  # of each edge, in nanoseconds
    parts: Parts
    labels: Labels  # `step` holds the step index
    first_label: Array  # of each file, and one past the last
    vocabularies: list[Vocabulary]
    initial: Array  # of each node: its time on the common clock if it is a file's first, else UNREACHED
    step_start: Array  # for each step index, the node at which that step starts; it ends at the next node
    collectives: CollectiveNodes  # of each row of `waits(job)`
    launched_at: Array  # of each node: itself on a host's chain, else the node there that launched it, or -1
    landmarks: Landmarks
    cut_edges: int  # how many were left out, because they closed a cycle

    @cached_property
    def label_ns(self) -> Array:
        """The sum of each label's parts."""
        return sum_by(self.parts.label, self.parts.time_ns, len(self.labels))

    @property
    def collective_label(self) -> Array:
        return self.collectives.label

    @property
    def label_file(self) -> Array:
        return np.repeat(np.arange(len(self.vocabularies)), np.diff(self.first_label))

    def labels_with(self, names: Array, test: Callable[[str], bool]) -> Array:
        """For each label, whether its name passes the test. `names` is a column of the labels."""
        test = cache(test)
        files = zip(self.vocabularies, pairwise(self.first_label), strict=True)
        return np.concatenate(
            [name_passes(own.names.tolist(), names[low:high], test) for own, (low, high) in files]
        )

    def labels_inside(self, test: Callable[[str], object]) -> Array:
        """For each label, whether it was run or launched inside a span whose name passes the test."""
        test = cache(test)
        result = np.zeros(len(self.labels), bool)
        for vocabulary, (low, high) in zip(self.vocabularies, pairwise(self.first_label), strict=True):
            paths = vocabulary.paths
            passes = name_passes(vocabulary.names.tolist(), paths.name, test)
            result[low:high] = (paths.nearest_name(passes) >= 0)[self.labels.path[low:high]]
        return result

    def solve(self, weight: Array | None = None) -> Array:
        """The time of each node."""
        time = self.initial.copy()
        relax(self.edges.source, self.edges.target, self.weight if weight is None else weight, time)
        return time


def join(job: Job, ranks: Iterable[RankGraph]) -> Graph:
    """`ranks` are the graphs of `job.files`, in order. Each is let go once it is copied, to save memory."""
    files = len(job.files)
    edges, parts, labels = Growing(Edges, files), Growing(Parts, files), Growing(Labels, files)
    collectives, step_starts, vocabularies = [], [], []
    launches, landmarks = [], []
    first_node, first_label, first_edge = [0], [0], 0
    for file, own in enumerate(ranks):
        node, label = first_node[-1], first_label[-1]
        edges.append(replace(own.edges, source=own.edges.source + node, target=own.edges.target + node))
        parts.append(replace(own.parts, edge=own.parts.edge + first_edge, label=own.parts.label + label))
        first_step = int(job.first_step_index[file])
        step_index = own.labels.step + first_step
        labels.append(replace(own.labels, step=np.where(own.labels.step >= 0, step_index, -1)))
        collectives.append(
            CollectiveNodes(
                start=own.collectives.start + node,
                ready=own.collectives.ready + node,
                end=own.collectives.end + node,
                label=own.collectives.label + label,
            )
        )
        step_starts.append(own.boundaries[:-1] + node)
        launches.append(np.where(own.launched_at >= 0, own.launched_at + node, -1))
        landmarks.append(own.landmarks.renumbered(first_node=node, first_step=first_step))
        vocabularies.append(own.vocabulary)
        first_node.append(node + own.nodes)
        first_label.append(label + len(own.labels))
        first_edge += len(own.edges)

    all_collectives, all_labels = CollectiveNodes.concat(collectives), labels.table()
    all_labels.unexplained[all_collectives.label] = ~waits(job)["complete"].to_numpy()
    links = link_collectives(job, all_collectives, first_free_node=first_node[-1])
    links.parts.edge += first_edge
    edges.append(links.edges)
    parts.append(links.parts)
    all_edges, all_parts = edges.table(), parts.table()
    weight = sum_by(all_parts.edge, all_parts.time_ns, len(all_edges))
    weight[first_edge:] += links.drift_ns

    order = solvable_order(all_edges, links.node_count, first_link=first_edge)
    all_parts = parts_of(all_parts, kept_edges=order, edge_count=len(all_edges))
    initial = np.full(links.node_count, UNREACHED)
    initial[first_node[:-1]] = matching(job).clocks.shift
    return Graph(
        edges=all_edges.take(order),
        weight=weight[order],
        parts=all_parts,
        labels=all_labels,
        first_label=np.array(first_label),
        vocabularies=vocabularies,
        initial=initial,
        step_start=np.concatenate(step_starts),
        collectives=all_collectives,
        launched_at=np.concatenate([*launches, np.full(links.node_count - first_node[-1], -1, np.int32)]),
        landmarks=Landmarks.concat(landmarks),
        cut_edges=len(all_edges) - len(order),
    )


def parts_of(parts: Parts, *, kept_edges: Array, edge_count: int) -> Parts:
    """The parts of the kept edges, once those are numbered in the order given."""
    new_number = np.full(edge_count, -1, np.int32)
    new_number[kept_edges] = np.arange(len(kept_edges), dtype=np.int32)
    parts = replace(parts, edge=new_number[parts.edge])
    return parts if len(kept_edges) == edge_count else parts.take(parts.edge >= 0)


def solvable_order(edges: Edges, node_count: int, *, first_link: int) -> Array:
    """The edges, each after all edges into its source. Edges that close a cycle are left out.

    Wrong matches can make ranks wait for each other in a circle. So the links between ranks, which are the
    edges from `first_link` on, are the first to be cut.
    """
    order = edge_order(edges.source, edges.target, node_count)
    if len(order) == len(edges):
        return order
    keep = np.ones(len(edges), bool)
    is_link = np.arange(len(edges)) >= first_link
    for round_number in range(_ROUNDS_CUTTING_LINKS + _ROUNDS_CUTTING_ANY):
        pending = keep & ~marked(order, len(edges))
        if not pending.any():
            break
        # The first nodes to be stuck are those that some edge has reached while another has not.
        partly_reached = marked(edges.target[order], node_count)
        cut = pending & partly_reached[edges.target]
        if round_number < _ROUNDS_CUTTING_LINKS and (cut & is_link).any():
            cut &= is_link
        keep &= ~cut
        kept = np.flatnonzero(keep)
        order = kept[edge_order(edges.source[kept], edges.target[kept], node_count)]
    return order
