"""Longest paths in a graph without cycles. The C extension runs the loops where it is built."""

import numpy as np

from tracekit.model import compiled
from tracekit.model.columns import Array
from tracekit.replay.rank_graph import Parts

_PARTS_AT_ONCE = 2**18  # bounds the memory that an edit takes to a few MB


def edge_order(source: Array, target: Array, nodes: int) -> Array:
    """The edges, each after all edges into its source. Those on or behind a cycle are missing."""
    if compiled.BUILT:
        order = np.empty(len(source), np.int32)
        return order[: compiled.loops.edge_order(source, target, nodes, order)]
    by_source = np.argsort(source, kind="stable")
    first = np.searchsorted(source[by_source], np.arange(nodes + 1)).tolist()  # of each node, in `by_source`
    edges_into = np.bincount(target, minlength=nodes)
    ready = np.flatnonzero(edges_into == 0)[::-1].tolist()
    edges, targets, awaited = by_source.tolist(), target.tolist(), edges_into.tolist()
    placed = []
    while ready:
        node = ready.pop()
        for edge in edges[first[node] : first[node + 1]]:
            placed.append(edge)
            awaited[targets[edge]] -= 1
            if not awaited[targets[edge]]:
                ready.append(targets[edge])
    return np.array(placed, np.int32)


def reweighed(weight: Array, parts: Parts, factor: Array) -> Array:
    """The weight of each edge, once its parts are multiplied by the factors of their labels.

    A negative part stands for clock error or overlap on a stream; no change makes that go away.
    """
    weight, gain = weight.copy(), factor.astype(float) - 1
    if compiled.BUILT:
        compiled.loops.add_gains(parts.edge, parts.label, parts.time_ns, gain, weight)
        return weight
    for first in range(0, len(parts), _PARTS_AT_ONCE):
        some = parts.take(slice(first, first + _PARTS_AT_ONCE))
        change = np.maximum(some.time_ns, 0) * gain[some.label]
        np.add.at(weight, some.edge, np.rint(change).astype(np.int64))
    return weight


def relax(source: Array, target: Array, weight: Array, time: Array) -> None:
    """Moves each node's `time` to the latest that an edge into it asks for. The edges must be in order."""
    if compiled.BUILT:
        compiled.loops.longest_paths(source, target, weight, time)
        return
    times = time.tolist()
    for before, after, length in zip(source.tolist(), target.tolist(), weight.tolist(), strict=True):
        if times[before] + length > times[after]:
            times[after] = times[before] + length
    time[:] = times
