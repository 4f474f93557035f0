"""Tables that summaries cannot give. Each file is read again, and reduced to rows by step."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import pandas as pd

from tracekit.analysis.job import Each, Job
from tracekit.analysis.steps import slots, weights
from tracekit.model.activity import Activity
from tracekit.model.arrays import group, strings
from tracekit.model.columns import Array

DEVICE_US_MEANING = (
    "The sum of the durations of the kernels and copies that it launched, communication aside."
)


def from_files(job: Job, each: Each, function: Callable[..., pd.DataFrame], *arguments: Any) -> pd.DataFrame:
    """The rows of the chosen ranks' files, with `file`, `rank` and `window`."""
    chosen = job.shown_files
    parts = each([job.files[index] for index in chosen], function, *arguments)
    filled = [
        part.assign(file=index, rank=job.rank[index], window=job.window[index])
        for index, part in zip(chosen, parts, strict=True)
        if len(part)
    ]
    return pd.concat(filled, ignore_index=True) if filled else pd.DataFrame()


def counted(job: Job, each: Each, function: Callable[[Activity], pd.DataFrame]) -> pd.DataFrame:
    """Those of them in counted steps. Their `step`, a place in the file, becomes a `slot`."""
    rows = from_files(job, each, function)
    if not len(rows):
        return rows
    rows["slot"] = np.where(rows["step"] >= 0, job.first_slot[rows["file"]] + rows["step"], -1)
    return rows.iloc[np.flatnonzero(weights(job, rows["slot"]))]


def averaged(job: Job, rows: pd.DataFrame, by: list[str], values: list[str]) -> pd.DataFrame:
    """The mean of each of `values` for one chosen rank and counted step."""
    steps = job.shown(slots(job))["counted"].sum()
    return rows.groupby(by, sort=False, dropna=False)[values].sum().div(int(steps)).reset_index()


def summed(keys: Mapping[str, Array], **values: Array | int) -> pd.DataFrame:
    """A row for each combination of keys."""
    codes, first = group(*keys.values())
    sums = {
        name: np.bincount(codes, np.broadcast_to(value, len(codes)), len(first))
        for name, value in values.items()
    }
    return pd.DataFrame({name: key[first] for name, key in keys.items()} | sums)


def stacked(*parts: pd.DataFrame) -> pd.DataFrame:
    """Rows of sums with the same keys; what a part lacks is 0."""
    columns = list(dict.fromkeys(name for part in parts for name in part.columns))
    filled = [part for part in parts if len(part)] or parts[:1]
    return pd.concat([part.reindex(columns=columns, fill_value=0) for part in filled], ignore_index=True)


def per_args(activity: Activity, ids: Array, function: Callable[[dict[str, Any]], Any], dtype: Any) -> Array:
    """`function` of each event's arguments, called once for each distinct set."""
    used, index = np.unique(ids, return_inverse=True)
    results = [function(activity.trace.args[one]) for one in used.tolist()]
    return np.asarray((strings(results) if dtype is object else np.array(results, dtype))[index])


def number_in(key: str) -> Callable[[dict[str, Any]], float]:
    """Reads a positive argument; NaN for anything else."""

    def read(args: dict[str, Any]) -> float:
        value = args.get(key)
        return float(value) if isinstance(value, int | float) and 0 < value < 2**62 else np.nan

    return read
