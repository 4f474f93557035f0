"""Reading the events' arguments, any of which may be absent or of the wrong type."""

from collections.abc import Callable
from typing import Any

import numpy as np

from tracekit.model.activity import Activity
from tracekit.model.arrays import distinct, strings
from tracekit.model.columns import Array


def per_args(activity: Activity, ids: Array, function: Callable[[dict[str, Any]], Any], dtype: Any) -> Array:
    """`function` of each event's arguments, called once for each distinct set."""
    args = activity.trace.args
    used = distinct(ids, len(args))
    results = [function(args[one]) for one in used.tolist()]
    by_id = np.zeros(len(args), dtype)
    by_id[used] = strings(results) if dtype is object else results
    return np.asarray(by_id.take(ids))


def number_in(key: str) -> Callable[[dict[str, Any]], float]:
    """Reads a positive argument; NaN for anything else."""

    def read(args: dict[str, Any]) -> float:
        value = args.get(key)
        return float(value) if isinstance(value, int | float) and 0 < value < 2**62 else np.nan

    return read
