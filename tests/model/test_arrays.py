import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from tracekit.model.arrays import count_until, group, position_in


@given(
    st.lists(st.tuples(st.integers(-2, 2), st.sampled_from([0, 1, -(2**62), 2**62]), st.sampled_from("ab")))
)
def test_grouping_numbers_combinations_as_they_appear(rows):
    columns = [
        np.array([row[i] for row in rows], dtype) for i, dtype in enumerate((np.int8, np.int64, object))
    ]
    for width in (1, 3):
        keys = [row[:width] for row in rows]
        seen = list(dict.fromkeys(keys))
        codes, first = group(*columns[:width])
        assert codes.tolist() == [seen.index(key) for key in keys]
        assert first.tolist() == [keys.index(key) for key in seen]
        assert position_in(codes).tolist() == [keys[:i].count(key) for i, key in enumerate(keys)]


@given(st.lists(st.integers(-5, 1200), max_size=20))
def test_counting_points_among_many_sorted_times(points):
    points, times = np.sort(np.array(points, np.int64)), np.arange(3000) // 3
    assert (count_until(points, times) == np.searchsorted(points, times, "right")).all()
