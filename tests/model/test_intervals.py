"""Interval arithmetic against sets of integers."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from tracekit.model.intervals import cut_at, overlaps, union

spans = st.lists(
    st.tuples(st.integers(0, 60), st.integers(0, 15)).map(lambda s: (s[0], s[0] + s[1])), max_size=12
)


def arrays(pairs):
    return np.array([a for a, _ in pairs], np.int64), np.array([b for _, b in pairs], np.int64)


def points(pairs):
    return {point for start, end in pairs for point in range(start, end)}


def points_of(intervals):
    assert (intervals.start < intervals.end).all()
    assert (intervals.end[:-1] <= intervals.start[1:]).all()
    return points(zip(intervals.start.tolist(), intervals.end.tolist(), strict=True))


@given(spans, spans)
def test_set_operations(left, right):
    a, b = union(*arrays(left)), union(*arrays(right))
    assert points_of(a) == points(left)
    assert a.total() == len(points(left))
    assert points_of(a & b) == points(left) & points(right)
    assert points_of(a | b) == points(left) | points(right)
    assert points_of(a - b) == points(left) - points(right)


@given(spans, spans)
def test_covered_and_contains(left, queries):
    intervals = union(*arrays(left))
    assert intervals.covered(*arrays(queries)).tolist() == [len(points([q]) & points(left)) for q in queries]
    assert set(np.flatnonzero(intervals.contains(np.arange(2000)))) == points(left)


@given(spans, st.lists(st.integers(0, 80), max_size=10))
def test_overlaps_name_the_intervals_that_each_piece_lies_in(left, cuts):
    a, b = union(*arrays(left)), cut_at(np.array(cuts, np.int64))
    pieces, in_a, in_b = overlaps(a, b)
    assert points_of(pieces) == points(left) & set(range(min(cuts, default=0), max(cuts, default=0)))
    for side, index in ((a, in_a), (b, in_b)):
        assert (side.start[index] <= pieces.start).all()
        assert (pieces.end <= side.end[index]).all()
