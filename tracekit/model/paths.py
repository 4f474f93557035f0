"""Call paths: the distinct chains of span names from the outermost inwards.

A million spans have a few thousand paths, so whatever depends only on what encloses a span is worked out
once for each path. Path 0 is the empty one.
"""

from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from tracekit.model import compiled
from tracekit.model.arrays import group, pick
from tracekit.model.columns import Array
from tracekit.model.nesting import nearest_wanted

# Deeper spans share their ancestor's path. Real call trees are a few dozen deep; this bounds odd files.
_DEEPEST = 200


@dataclass
class CallPaths:
    parent: Array
    name: Array  # of the innermost span; -1 for path 0
    levels: list[slice]  # the paths of each depth

    def __len__(self) -> int:
        return len(self.parent)

    def inherit(self, own: Array, outermost: bool = False) -> Array:
        """Each path's innermost (or outermost) value of `own` that is not negative; else -1."""
        result = own.copy()
        for level in self.levels:
            outer = result[self.parent[level]]
            outer_wins = outer >= 0 if outermost else own[level] < 0
            result[level] = np.where(outer_wins, outer, own[level])
        return result

    def nearest_name(self, wanted: Array, outermost: bool = False) -> Array:
        """Each path's innermost (or outermost) name among the paths for which `wanted` holds; else -1."""
        return self.inherit(np.where(wanted, self.name, -1), outermost)


def build_paths(parent: Array, name: Array) -> tuple[CallPaths, Array]:
    """The paths of a tree of spans, and the path of each span. A parent comes before its children."""
    found, first, depth = _paths_in_c(parent, name) if compiled.BUILT else _paths_by_depth(parent, name)
    order = np.argsort(depth, kind="stable")
    path, first = (np.argsort(order) + 1)[found], first[order]
    level_ends = np.cumsum(np.bincount(depth)) + 1
    paths = CallPaths(
        parent=np.append(0, pick(path, parent[first], 0)).astype(np.int32),
        name=np.append(-1, name[first]).astype(np.int32),
        levels=[slice(*bounds) for bounds in pairwise(level_ends.tolist())],
    )
    return paths, path


def _paths_in_c(parent: Array, name: Array) -> tuple[Array, Array, Array]:
    """A number for each span's path; and for each number, its first span and its depth."""
    path, first, depth = (np.empty(len(parent), dtype) for dtype in (np.int64, np.int64, np.int32))
    parent, name = np.ascontiguousarray(parent, np.int32), np.ascontiguousarray(name, np.int32)
    count = compiled.loops.number_paths(parent, name, _DEEPEST, path, first, depth)
    return path, first[:count], depth[:count]


def _paths_by_depth(parent: Array, name: Array) -> tuple[Array, Array, Array]:
    """The same. Each round gives paths to the spans of one depth."""
    path = np.full(len(parent), -1)
    first, depth = np.zeros(0, int), np.zeros(0, int)
    pending = np.arange(len(parent))  # the spans that have no path yet
    for level in range(1, _DEEPEST + 1):
        if not len(pending):
            break
        outer = pick(path, parent[pending], 0)
        spans, pending = pending[outer >= 0], pending[outer < 0]
        codes, new = group(outer[outer >= 0], name[spans])
        path[spans] = len(first) + codes
        first, depth = np.append(first, spans[new]), np.append(depth, np.full(len(new), level))
    return path[nearest_wanted(parent, path >= 0)], first, depth
