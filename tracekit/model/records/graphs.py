"""Replays of a CUDA graph of which only some kernels were recorded.

A graph runs the same kernels every time. The trace does not say which graph a launch replays, so launches
count as one graph if they come from the same call path, at the same place in their step.
"""

import numpy as np

from tracekit.model.arrays import codes_of, first_rows, group, max_by, min_by, position_in, sum_by
from tracekit.model.calls import Calls
from tracekit.model.columns import Array
from tracekit.model.step_bounds import Markers
from tracekit.model.vocabulary.profiler import is_graph_launch
from tracekit.model.work import Work


def graph_launches(calls: Calls) -> Array:
    """For each call, whether it replays a graph."""
    return np.asarray(calls.named(is_graph_launch)[calls.path])


def in_graph(calls: Calls, work: Work) -> Array:
    """For each piece of work, whether the replay of a graph launched it."""
    return np.asarray(calls.named(is_graph_launch)[calls.path_of(work.call)])


def short_replays(calls: Calls, markers: Markers, work: Work) -> tuple[Array, Array]:
    """The launch calls that kept fewer kernels than their graph has, and by when each must have ended."""
    rows = np.flatnonzero(in_graph(calls, work))
    if not len(rows):
        return rows, rows
    rows = rows[np.argsort(work.launch[rows], kind="stable")]
    replay, first = group(work.call[rows])  # numbered in order of launch
    call, count = work.call[rows[first]], len(first)
    kernel_count = np.bincount(replay)
    start = min_by(replay, work.start[rows], count)
    end = max_by(replay, work.end[rows], count)

    if len(markers) > 1:
        place = position_in(codes_of(calls.path[call], markers.index_at(calls.start[call])))
    else:  # without steps, a graph is known by the kernel that it opens with
        place = work.name[rows[first]]
    graph = codes_of(calls.path[call], place)
    by_size = np.argsort(-kernel_count, kind="stable")
    fullest_of_graph = np.empty(graph.max() + 1, int)
    fullest = by_size[first_rows(graph[by_size])]
    fullest_of_graph[graph[fullest]] = fullest
    fullest = fullest_of_graph[graph]

    # A replay with a kernel that the fullest one lacks is of another graph, as for another batch size.
    kernel = codes_of(graph[replay], work.name[rows])
    is_foreign = ~np.isin(kernel, kernel[replay == fullest[replay]])
    same_graph = sum_by(replay, is_foreign, count) == 0
    short = same_graph & (kernel_count < kernel_count[fullest])
    expected_end = np.maximum(end, start + (end - start)[fullest])
    return call[short], expected_end[short]
