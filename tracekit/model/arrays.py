"""Group-by and look-up on bare arrays, where a DataFrame would cost more than the work."""

import math
from collections.abc import Callable, Collection, Sequence
from typing import Any

import numpy as np

from tracekit.model import compiled
from tracekit.model.columns import NEVER, Array

_MOST_CODES = 2**63  # what 64 bits keep apart, with room to spare
_FEW_WANTED = 32
_FEW_TIMES = 256  # numpy searches for this many in the time that it takes to call the C extension
_FEW_PICKS = 8192  # likewise
_INDEX_TYPES = (np.dtype(np.int32), np.dtype(np.int64))
_COMPILED_TYPES = (*_INDEX_TYPES, np.dtype(np.int8), np.dtype(bool))

_Digit = tuple[Array, int, int]  # a key, its least value, and its place value


def group(*keys: Array) -> tuple[Array, Array]:
    """Numbers the distinct combinations of keys in order of appearance.

    Returns the number (the *code*) of each row, and the first row that has each code.
    """
    if not len(keys[0]):
        return np.zeros(0, np.int64), np.zeros(0, np.int64)
    # Each key becomes one digit of a mixed-radix number.
    digits: list[_Digit] = []
    possible = 1  # combinations of the digits so far
    for key in map(_as_whole_numbers, keys):
        least, width = _range(key)
        if possible * width >= _MOST_CODES:
            codes, first = _numbered(digits, possible, len(key))
            digits, possible = [(codes, 0, 1)], len(first)
        if possible * width >= _MOST_CODES:
            key, first = _numbered([(key, 0, 1)], _MOST_CODES, len(key))
            least, width = 0, len(first)
        if width > 1:
            digits.append((key, least, possible))
            possible *= width
    return _numbered(digits, possible, len(keys[0]))


def _range(key: Array) -> tuple[int, int]:
    least = int(key.min())
    return least, int(key.max()) - least + 1


def _numbered(digits: list[_Digit], possible: int, rows: int) -> tuple[Array, Array]:
    if compiled.BUILT:
        codes, first = np.empty(rows, np.int64), np.empty(rows, np.int64)
        count = compiled.loops.number_rows(tuple(digits), possible, codes, first)
        return codes, first[:count].copy()
    combined = np.zeros(rows, np.int64)
    for key, least, place in digits:
        combined += (key.astype(np.int64) - least) * place
    _, first, codes = np.unique(combined, return_index=True, return_inverse=True)
    by_appearance = np.argsort(first)
    return np.argsort(by_appearance)[codes], first[by_appearance]


def _as_whole_numbers(key: Array) -> Array:
    """Numbers that are equal where the values are. NaN equals itself here."""
    if key.dtype.kind in "biu":
        return np.ascontiguousarray(key, key.dtype if key.dtype in _COMPILED_TYPES else np.int64)
    if key.dtype != object:
        return np.unique(key, return_inverse=True)[1]
    # Many rows hold the same few objects, and hashing one can take a call into Python.
    identity, first = group(np.frombuffer(key.tobytes(), np.intp))
    numbers: dict[Any, int] = {}
    values = (None if isinstance(one, float) and math.isnan(one) else one for one in key[first].tolist())
    return np.array([numbers.setdefault(value, len(numbers)) for value in values], np.int64)[identity]


def codes_of(*keys: Array) -> Array:
    """For each row, a number that it shares with the rows that have the same keys."""
    return group(*keys)[0]


def first_rows(*keys: Array) -> Array:
    """The first row of each distinct combination of keys, in order."""
    return group(*keys)[1]


def group_sizes(codes: Array) -> Array:
    """For each row, how many rows have its code."""
    return np.asarray(np.bincount(codes)[codes])


def starts_of_runs(values: Array) -> Array:
    """For each row, whether it is the first of a run of equal values."""
    return np.append(True, values[1:] != values[:-1])[: len(values)]


def ends_of_runs(values: Array) -> Array:
    """For each row, whether it is the last of a run of equal values."""
    return np.append(values[1:] != values[:-1], True)[: len(values)]


def previous(values: Array, first: Any = 0) -> Array:
    """For each row, the value of the row before it; `first` for the first row."""
    return np.append(first, values)[:-1]


def latest_so_far(times: Array) -> Array:
    """For each row, the latest of the times in the rows before it; 0 for the first row."""
    return previous(np.maximum.accumulate(times))


def count_until(points: Array, times: Array) -> Array:
    """How many of the sorted `points` lie at or before each time."""
    return _count(points, times, inclusive=True)


def count_before(points: Array, times: Array) -> Array:
    """How many of the sorted `points` lie before each time."""
    return _count(points, times, inclusive=False)


def _count(points: Array, times: Array, *, inclusive: bool) -> Array:
    if not (compiled.BUILT and len(times) > _FEW_TIMES and points.dtype == times.dtype == np.int64):
        return np.searchsorted(points, times, "right" if inclusive else "left")
    counts = np.empty(len(times), np.int64)
    compiled.loops.count_points(np.ascontiguousarray(points), np.ascontiguousarray(times), inclusive, counts)
    return counts


def index_between(start: int, ends: Array, times: Array) -> Array:
    """Of the back-to-back intervals from `start` to each of `ends`, the one that holds each time, or -1."""
    index = count_until(ends, times)
    index[(times < start) | (index == len(ends))] = -1
    return index


def is_among(values: Array, wanted: Collection[int]) -> Array:
    """`np.isin` for whole numbers, in a fraction of its time where few are wanted."""
    if len(wanted) > _FEW_WANTED:
        return np.isin(values, list(wanted))
    result = np.zeros(len(values), bool)
    for one in wanted:
        result |= values == int(one)
    return result


def distinct(ids: Array, size: int) -> Array:
    """The ids that occur, in order, without -1. It is much quicker than `np.unique`."""
    return np.flatnonzero(marked(ids, size))


def marked(ids: Array, size: int) -> Array:
    """For each id below `size`, whether it occurs."""
    occurs = np.zeros(size + 1, bool)
    occurs[ids] = True
    return occurs[:-1]


def sum_by(codes: Array, values: Array, size: int) -> Array:
    result = np.zeros(size, np.int64)
    np.add.at(result, codes, np.asarray(values, np.int64))  # `bincount` would copy both, and round
    return result


def max_by(codes: Array, values: Array, size: int, empty: int = -1) -> Array:
    result = np.full(size, empty, np.int64)
    np.maximum.at(result, codes, values.astype(np.int64, copy=False))
    return result


def min_by(codes: Array, values: Array, size: int, empty: int = NEVER) -> Array:
    return -max_by(codes, -values, size, -empty)


def quantiles_by(codes: Array, values: Array, size: int, *quantiles: float) -> list[Array]:
    """Each quantile of the whole numbers of each code below `size`; NaN if it has none."""
    if not len(values):
        return [np.full(size, np.nan) for _ in quantiles]
    least, width = _range(values)
    counts = np.bincount(codes, minlength=size)
    if size * width < _MOST_CODES:  # One key sorts several times faster than two.
        offsets = np.arange(size) * width - least
        ordered = np.sort(offsets[codes] + values) - np.repeat(offsets, counts)
    else:
        ordered = values[np.lexsort((values, codes))]
    first = np.minimum(np.cumsum(counts) - counts, len(values) - 1)

    def at(place: Array) -> Array:
        below, above = (ordered[first + whole(place).astype(int)] for whole in (np.floor, np.ceil))
        return np.where(counts > 0, below + (above - below) * (place % 1), np.nan)

    return [at(quantile * np.maximum(counts - 1, 0)) for quantile in quantiles]


def median_by(codes: Array, values: Array) -> Array:
    """For each code up to the largest."""
    return quantiles_by(codes, values, int(codes.max(initial=-1)) + 1, 0.5)[0]


def position_in(codes: Array) -> Array:
    """For each row, how many earlier rows have its code."""
    order = np.argsort(codes, kind="stable")
    position = np.empty(len(codes), np.int64)
    position[order] = np.arange(len(codes)) - count_before(codes[order], codes[order])
    return position


def pick(values: Array, index: Array, missing: Any = -1) -> Array:
    """`values[index]`, with `missing` where the index is -1 or one past the end."""
    absent = np.array([missing], values.dtype)
    is_many = np.ndim(index) == 1 and len(index) + len(values) > _FEW_PICKS
    if not (compiled.BUILT and is_many and values.dtype in _COMPILED_TYPES and index.dtype in _INDEX_TYPES):
        return np.asarray(np.concatenate((values, absent)).take(index))
    picked = np.empty(len(index), values.dtype)
    compiled.loops.pick_rows(np.ascontiguousarray(values), np.ascontiguousarray(index), absent, picked)
    return picked


def find(keys: Array, wanted: Array) -> Array:
    """The first row of `keys` that holds each wanted value, or -1."""
    order = np.argsort(keys, kind="stable")
    rows = pick(order, count_before(keys[order], wanted))
    return np.where((rows >= 0) & (pick(keys, rows, 0) == wanted), rows, -1)


def last_before(times: Array, limits: Array) -> Array:
    """The row of the latest of `times` (in any order) at or before each limit, or -1."""
    order = np.argsort(times, kind="stable")
    return pick(order, count_until(times[order], limits) - 1)


def strings(values: Sequence[Any]) -> Array:
    """An array of Python objects. Unlike numpy's own strings, they can be replaced by longer ones."""
    result = np.empty(len(values), object)
    result[:] = values
    return result


def per_name(names: Sequence[str], ids: Array, function: Callable[[str], Any], dtype: Any = object) -> Array:
    """`function(names[id])` for each id, called once for each distinct one. The id -1 stands for ''."""
    ids = np.asarray(ids, np.intp)  # Both look-ups would convert them.
    used = np.zeros(len(names) + 1, bool)
    used[ids] = True
    texts = [names[index] for index in used[:-1].nonzero()[0].tolist()]
    if used[-1]:
        texts.append("")
    results = np.zeros(len(names) + 1, dtype)
    results[used] = np.fromiter(map(function, texts), dtype, len(texts))
    return np.asarray(results.take(ids))


def name_passes(names: Sequence[str], ids: Array, test: Callable[[str], Any]) -> Array:
    """For each id, whether its name passes the test."""
    return per_name(names, ids, test, bool)
