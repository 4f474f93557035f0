"""Which span encloses which. Spans are sorted by start, the longer first, and need not nest."""

import numpy as np

from tracekit.model.arrays import count_until
from tracekit.model.columns import Array
from tracekit.model.intervals import Intervals, cut_at


def parents(end: Array) -> Array:
    """For each span, the nearest earlier one that ends no sooner, or -1."""
    # Pointer jumping: every span between a span and its candidate ends sooner than the span itself. That
    # stays true when a candidate that ends too soon is replaced by the candidate's own candidate.
    parent = np.arange(-1, len(end) - 1, dtype=np.int32)
    open_ = np.flatnonzero(end[:-1] < end[1:]) + 1
    while len(open_):
        candidate = parent[parent[open_]]
        parent[open_] = candidate
        open_ = open_[(candidate >= 0) & (end[candidate] < end[open_])]
    return parent


def innermost(start: Array, end: Array, parent: Array, times: Array) -> Array:
    """The latest-started span that is open at each time, or -1."""
    index = (count_until(start, times) - 1).astype(np.int32)
    open_ = np.flatnonzero(index >= 0)
    while len(open_ := open_[end[index[open_]] <= times[open_]]):
        index[open_] = parent[index[open_]]
        open_ = open_[index[open_] >= 0]
    return index


def enclosing(parent: Array, wanted: Array, spans: Array) -> Array:
    """For each of `spans`, itself or its nearest ancestor for which `wanted` holds, or -1."""
    index = spans.copy()
    open_ = np.flatnonzero(index >= 0)
    while len(open_ := open_[~wanted[index[open_]]]):
        index[open_] = parent[index[open_]]
        open_ = open_[index[open_] >= 0]
    return index


def flatten(start: Array, end: Array) -> tuple[Intervals, Array]:
    """Spans in any order as pieces that do not overlap, each with the latest-started span that covers it."""
    order = np.lexsort((-end, start))
    pieces = cut_at(start, end)
    span = innermost(start[order], end[order], parents(end[order]), pieces.start)
    return pieces.take(span >= 0), order[span[span >= 0]]
