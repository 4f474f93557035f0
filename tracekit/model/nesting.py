"""Which span encloses which. Spans are sorted by start, the longer first, and need not nest."""

import numpy as np

from tracekit.model import compiled
from tracekit.model.arrays import count_until, pick
from tracekit.model.columns import Array
from tracekit.model.intervals import Intervals, cut_at

# Walking up the tree takes one round per level, which is quickest for the few levels that end together in a
# real program. What is left after this many rounds is searched for, in a time that does not grow with depth.
_WALKED_LEVELS = 32


def parents(end: Array) -> Array:
    """For each span, the nearest earlier one that ends no sooner, or -1."""
    if compiled.BUILT:
        parent = np.empty(len(end), np.int32)
        compiled.loops.span_parents(np.ascontiguousarray(end, np.int64), parent)
        return parent
    # Pointer jumping: every span between a span and its candidate ends sooner than the span itself. That
    # stays true when a candidate that ends too soon is replaced by the candidate's own candidate.
    parent = np.arange(-1, len(end) - 1, dtype=np.int32)
    open_ = np.flatnonzero(end[:-1] < end[1:]) + 1
    for _ in range(_WALKED_LEVELS):
        if not len(open_):
            return parent
        candidate = parent[parent[open_]]
        parent[open_] = candidate
        open_ = open_[(candidate >= 0) & (end[candidate] < end[open_])]
    parent[open_] = _last_that_reaches(end, before=open_, limit=end[open_])
    return parent


def innermost(start: Array, end: Array, parent: Array, times: Array) -> Array:
    """The latest-started span that is open at each time, or -1."""
    index = (count_until(start, times) - 1).astype(np.int32)
    open_ = np.flatnonzero(index >= 0)
    for _ in range(_WALKED_LEVELS):
        open_ = open_[end[index[open_]] <= times[open_]]
        if not len(open_):
            return index
        index[open_] = parent[index[open_]]
        open_ = open_[index[open_] >= 0]
    index[open_] = _last_that_reaches(end, before=index[open_] + 1, limit=times[open_] + 1)
    return index


def nearest_wanted(parent: Array, wanted: Array) -> Array:
    """For each span, itself or its nearest ancestor for which `wanted` holds, or -1."""
    if compiled.BUILT:
        nearest = np.empty(len(parent), np.int32)
        compiled.loops.nearest_wanted(parent, wanted, nearest)
        return nearest
    # Pointer doubling. A wanted span points to itself, and so does the last entry, which -1 looks up.
    above = np.append(np.where(wanted, np.arange(len(parent)), parent), -1).astype(np.int32)
    while ((further := above[above]) != above).any():
        above = further
    return above[:-1]


def enclosing(parent: Array, wanted: Array, spans: Array) -> Array:
    """`nearest_wanted` of some spans; -1 for -1."""
    return pick(nearest_wanted(parent, wanted), spans)


def _last_that_reaches(end: Array, *, before: Array, limit: Array) -> Array:
    """For each query, the last row below `before` whose end is at least `limit`, or -1."""
    # A segment tree: level k holds the latest end in each whole, aligned block of 2**k rows.
    levels = [end]
    while len(levels[-1]) > 1:
        pairs = levels[-1][: len(levels[-1]) // 2 * 2]
        levels.append(np.maximum(pairs[0::2], pairs[1::2]))
    # The rows below `before` are one block for each of its bits, and lower bits stand for later blocks.
    block = np.full(len(before), -1)
    for level in reversed(range(len(levels))):
        latest = levels[level]
        found = np.flatnonzero(block >= 0)
        later_half = 2 * block[found] + 1
        block[found] = later_half - (latest[later_half] < limit[found])
        asking = np.flatnonzero(before >> level & 1)
        own = (before[asking] >> level) - 1
        reaches = latest[own] >= limit[asking]
        block[asking[reaches]] = own[reaches]
    return block


def flatten(start: Array, end: Array) -> tuple[Intervals, Array]:
    """Spans in any order as pieces that do not overlap, each with the latest-started span that covers it."""
    order = np.lexsort((-end, start))
    pieces = cut_at(start, end)
    span = innermost(start[order], end[order], parents(end[order]), pieces.start)
    return pieces.take(span >= 0), order[span[span >= 0]]
