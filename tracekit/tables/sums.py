"""One file's events as rows of sums, small enough to send back from a worker."""

from collections.abc import Mapping

import numpy as np
import pandas as pd

from tracekit.model.arrays import group
from tracekit.model.columns import Array


def summed(keys: Mapping[str, Array], **values: Array | int) -> pd.DataFrame:
    """A row for each combination of keys, with the sum of each of `values`."""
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
