"""Group-by and look-up on bare arrays, where a DataFrame would cost more than the work."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pandas as pd

from tracekit.model.columns import Array


def group(*keys: Array) -> tuple[Array, Array]:
    """A dense code for each row's combination of keys, in order of appearance; and each code's first row."""
    codes, size = np.zeros(len(keys[0]), np.int64), 1
    if not len(codes):
        return codes, codes
    for key in keys:
        if key.dtype.kind in "biu" and int(key.max()) - int(key.min()) < 2**30:
            dense = key.astype(np.int64) - int(key.min())
        else:
            dense = pd.factorize(key)[0]
        width = int(dense.max()) + 1
        if size * width >= 2**62:
            codes = pd.factorize(codes)[0]
            size = int(codes.max()) + 1
        codes, size = codes * width + dense, size * width
    codes = pd.factorize(codes)[0]
    seen = np.maximum.accumulate(codes)
    return codes, np.flatnonzero(np.append(True, seen[1:] > seen[:-1]))


def sum_by(codes: Array, values: Array, size: int) -> Array:
    """Integer sums, exact below 2**53 (104 days of nanoseconds)."""
    return np.bincount(codes, values, size).astype(np.int64)


def max_by(codes: Array, values: Array, size: int, empty: int = -1) -> Array:
    result = np.full(size, empty, np.int64)
    np.maximum.at(result, codes, values.astype(np.int64, copy=False))
    return result


def min_by(codes: Array, values: Array, size: int, empty: int = 2**62) -> Array:
    return -max_by(codes, -values, size, -empty)


def position_in(codes: Array) -> Array:
    """For each row, how many earlier rows have its code."""
    order = np.argsort(codes, kind="stable")
    position = np.empty(len(codes), np.int64)
    position[order] = np.arange(len(codes)) - np.searchsorted(codes[order], codes[order])
    return position


def pick(values: Array, index: Array, missing: Any = -1) -> Array:
    """`values[index]`, with `missing` where the index is negative or one past the end."""
    padded = np.append(values, np.array([missing], values.dtype))
    return np.asarray(padded[np.where(index < 0, len(values), index)])


def find(keys: Array, wanted: Array) -> Array:
    """The first row of `keys` that holds each wanted value, or -1."""
    order = np.argsort(keys, kind="stable")
    rows = pick(order, np.searchsorted(keys[order], wanted))
    return np.where((rows >= 0) & (pick(keys, rows, 0) == wanted), rows, -1)


def last_before(times: Array, limits: Array) -> Array:
    """The row of the latest of `times` (in any order) at or before each limit, or -1."""
    order = np.argsort(times, kind="stable")
    return pick(order, np.searchsorted(times[order], limits, "right") - 1)


def strings(values: Sequence[Any]) -> Array:
    result = np.empty(len(values), object)
    result[:] = values
    return result


def per_name(names: Sequence[str], ids: Array, function: Callable[[str], Any], dtype: Any = object) -> Array:
    """`function(names[id])` for each id, called once for each distinct one. The id -1 stands for ''."""
    used = np.zeros(len(names) + 1, bool)
    used[ids] = True
    results = np.zeros(len(names) + 1, dtype)
    for index in np.flatnonzero(used).tolist():
        results[index] = function(names[index] if index < len(names) else "")
    return np.asarray(results[ids])
