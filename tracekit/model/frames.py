"""Ways around the fixed cost of pandas's calls, which is most of the time that a small run takes."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeVar, cast

import numpy as np
import pandas as pd

from tracekit.model.arrays import group, sum_by
from tracekit.model.columns import Array

Value = TypeVar("Value")

_FEW_ROWS = 10_000  # Copying this many takes less time than one call to pandas.


def frame_of(columns: Mapping[str, Array]) -> pd.DataFrame:
    """A DataFrame in which each array keeps its type. pandas would turn objects into strings."""
    kept = {
        name: pd.Series(array, dtype=object, copy=False) if array.dtype == object else array
        for name, array in columns.items()
    }
    return pd.DataFrame(kept, copy=len(next(iter(columns.values()))) <= _FEW_ROWS)


def values_of(column: "pd.Series[Any]") -> Any:
    """Its numpy array, or pandas's own where numpy lacks the type."""
    return column.to_numpy() if isinstance(column.dtype, np.dtype) else column.array


def compacted(value: Value) -> Value:
    """A small DataFrame with one block for all columns of a type: picking rows has a cost for each block."""
    if isinstance(value, pd.DataFrame) and len(value) <= _FEW_ROWS:
        return cast(Value, value.copy())
    return value


def group_sums(
    rows: pd.DataFrame, chosen: Array, by: Sequence[str], values: Sequence[str], weight: Array | None = None
) -> dict[str, Any]:
    """The columns of `rows.iloc[chosen].groupby(by, sort=False)[values].sum()`, with those of `by`.

    `weight` has a factor for each chosen row. Without it, whole numbers stay whole.
    """
    keys = {name: rows[name].array for name in by}
    codes, first = group(*(key_codes(key.take(chosen)) for key in keys.values()))
    sums: dict[str, Any] = {name: key.take(chosen[first]) for name, key in keys.items()}
    for name in values:
        column = rows[name].to_numpy()[chosen]
        if weight is None and column.dtype.kind in "biu":
            sums[name] = sum_by(codes, column, len(first))
            continue
        column = column.astype(float) * (1 if weight is None else weight)
        sums[name] = np.bincount(codes, np.where(np.isnan(column), 0, column), len(first)).astype(float)
    return sums


def passing(column: "pd.Series[Any]", test: Callable[[Any], object]) -> Array:
    """For each row, whether its value passes the test, which runs once for each distinct value."""
    codes, first = group(key_codes(column.array))
    return np.array([bool(test(value)) for value in column.array.take(first)], bool)[codes]


def key_codes(key: Any) -> Array:
    """Whole numbers that are equal where the key is."""
    if key.dtype.kind in "biu":
        return np.asarray(key)
    in_arrow = getattr(key.dtype, "storage", "") == "pyarrow"
    return np.asarray(pd.factorize(key)[0]) if in_arrow else group(np.asarray(key))[0]
