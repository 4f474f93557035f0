"""Arithmetic on sets of half-open time intervals. Overlap, idle and exposed time are all built on it."""

from typing import TypeVar

import numpy as np

from tracekit.model.arrays import count_before, count_until, starts_of_runs
from tracekit.model.columns import Array, Columns

Same = TypeVar("Same", bound="Intervals")


class Intervals(Columns):
    """Sorted intervals that do not overlap."""

    start: Array
    end: Array

    def total(self) -> int:
        return int((self.end - self.start).sum())

    def contains(self, times: Array) -> Array:
        """For each time, whether it lies in one of the intervals."""
        end_of_latest = np.append(np.iinfo(np.int64).min, self.end)[count_until(self.start, times)]
        return np.asarray(times < end_of_latest)

    def covered(self, start: Array, end: Array) -> Array:
        """How much of each [start, end) lies in these intervals."""
        if not len(self):
            return np.zeros(len(start), np.int64)
        running = np.cumsum(self.end - self.start)

        def until(times: Array) -> Array:
            index = count_until(self.start, times) - 1
            return np.where(index >= 0, running[index] - np.maximum(self.end[index] - times, 0), 0)

        return np.asarray(np.maximum(until(end) - until(start), 0))

    def merged(self: Same, *keys: Array) -> Same:
        """Joins neighbours that touch and agree in all keys. The other columns are those of the first."""
        breaks = self.start[1:] != self.end[:-1]
        for key in keys:
            breaks |= key[1:] != key[:-1]
        result = self.take(np.append(True, breaks)[: len(self)])
        result.end = self.end[np.append(breaks, True)[: len(self)]]
        return result

    def __and__(self, other: "Intervals") -> "Intervals":
        return overlaps(self, other)[0]

    def __or__(self, other: "Intervals") -> "Intervals":
        return union(np.concatenate([self.start, other.start]), np.concatenate([self.end, other.end]))

    def __sub__(self, other: "Intervals") -> "Intervals":
        limits = np.iinfo(np.int64)
        return self & Intervals(np.append(limits.min, other.end), np.append(other.start, limits.max))


def union(start: Array, end: Array) -> Intervals:
    """The time that any of the intervals covers. They may overlap, be empty and come in any order."""
    rows = np.flatnonzero(end > start)
    rows = rows[np.argsort(start[rows], kind="stable")]
    start = start[rows]
    reach = np.maximum.accumulate(end[rows])  # the latest end so far
    if not len(start):
        return Intervals(np.zeros(0, np.int64), np.zeros(0, np.int64))
    breaks = start[1:] > reach[:-1]
    return Intervals(start.compress(np.append(True, breaks)), reach.compress(np.append(breaks, True)))


def overlaps(left: Intervals, right: Intervals) -> tuple[Intervals, Array, Array]:
    """Every piece that the two share, and the index of the interval on each side that it lies in."""
    first = count_until(right.end, left.start)
    count = np.maximum(count_before(right.start, left.end) - first, 0)
    in_left = np.repeat(np.arange(len(left)), count)
    in_right = np.arange(len(in_left)) + (first + count - np.cumsum(count))[in_left]
    start = np.maximum(left.start[in_left], right.start[in_right])
    end = np.minimum(left.end[in_left], right.end[in_right])
    keep = end > start
    if keep.all():
        return Intervals(start, end), in_left, in_right
    return Intervals(start[keep], end[keep]), in_left[keep], in_right[keep]


def cut_at(*times: Array) -> Intervals:
    """The consecutive intervals between all the distinct times given."""
    cuts = np.concatenate(times)
    cuts.sort(kind="stable")  # which merges the sorted runs
    cuts = cuts.compress(starts_of_runs(cuts))
    return Intervals(cuts[:-1], cuts[1:])
