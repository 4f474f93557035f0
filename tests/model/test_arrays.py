from bisect import bisect_left, bisect_right

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tracekit.model.arrays import (
    count_before,
    count_until,
    group,
    index_between,
    is_among,
    pick,
    position_in,
    quantiles_by,
)
from tracekit.model.sites import Site, SiteKind


@given(
    st.lists(st.tuples(st.integers(-2, 2), st.sampled_from([0, 1, -(2**62), 2**62]), st.sampled_from("ab")))
)
def test_grouping_numbers_combinations_as_they_appear(in_c_or_not, rows):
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


def test_grouping_keeps_apart_keys_that_fill_64_bits_between_them(in_c_or_not):
    random = np.random.default_rng(0)
    choices = [
        np.array([0, 2**63, 2**64 - 1], np.uint64),
        np.array([-(2**63), -1, 2**63 - 1]),
        np.array([-128, 127], np.int8),
        np.array([False, True]),
        np.arange(0, 2**32, 2**26),
        np.array([-(2**31), 2**31 - 1], np.int32),
    ]
    columns = [random.choice(values, 20_000) for values in choices]
    rows = list(zip(*(column.tolist() for column in columns), strict=True))
    number = {row: index for index, row in enumerate(dict.fromkeys(rows))}
    assert group(*columns)[0].tolist() == [number[row] for row in rows]


def test_grouping_goes_by_value_and_not_by_identity(in_c_or_not):
    values = [Site(SiteKind.SPAN, "a"), float("nan"), Site(SiteKind.SPAN, "a"), "a", float("nan")]
    assert group(np.array(values, object))[0].tolist() == [0, 1, 0, 2, 1]
    assert group(np.array([2.5, np.nan, 2.5, np.nan]))[0].tolist() == [0, 1, 0, 1]


@given(st.lists(st.integers(-5, 120) | st.sampled_from([-(2**63), 2**63 - 1]), max_size=40), st.booleans())
def test_counting_points_among_many_times(in_c_or_not, points, shuffled):
    points, times = sorted(points), np.array([-(2**63), *range(-10, 130), 2**63 - 1]).repeat(3)
    if shuffled:
        np.random.default_rng(0).shuffle(times)
    for count, expected in ((count_until, bisect_right), (count_before, bisect_left)):
        found = count(np.array(points, np.int64), times)
        assert found.tolist() == [expected(points, time) for time in times.tolist()]


def test_an_interval_holds_its_start_and_not_its_end():
    assert index_between(2, np.array([4, 5]), np.arange(1, 7)).tolist() == [-1, 0, 0, 1, -1, -1]


@pytest.mark.parametrize("wanted", [(), (3, 5), range(0, 90, 2)])
def test_being_among_few_or_many(wanted):
    assert is_among(np.arange(100, dtype=np.int8), wanted).tolist() == [one in wanted for one in range(100)]


@given(st.lists(st.tuples(st.integers(0, 4), st.integers(-9, 9))), st.sampled_from([1, 2**58]))
def test_quantiles_by_code_are_those_of_numpy(rows, scale):
    codes, values = np.array(rows, np.int64).reshape(-1, 2).T
    quantiles = [0, 0.5, 0.95, 1]
    for code, found in enumerate(np.transpose(quantiles_by(codes, values * scale, 6, *quantiles))):
        own = values[codes == code]
        expected = np.quantile(own, quantiles) if len(own) else np.full(4, np.nan)
        assert found / scale == pytest.approx(expected, nan_ok=True, abs=1e-9)


@pytest.mark.parametrize("index_type", [np.int32, np.int64])
@pytest.mark.parametrize("value_type", [bool, np.int8, np.int32, np.int64, float])
@pytest.mark.parametrize("count", [0, 100])
def test_picking_many_rows(in_c_or_not, value_type, index_type, count):
    random = np.random.default_rng(0)
    values = random.integers(-99, 1, count).astype(value_type)
    index = random.integers(-1, count + 1, 20_000).astype(index_type)[::2]
    expected = [values[row] if 0 <= row < count else 1 for row in index]
    assert pick(values, index, 1).tolist() == expected
    with pytest.raises(IndexError):
        pick(values, np.append(index, count + 1))
