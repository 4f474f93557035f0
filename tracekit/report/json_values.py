"""Tables and numbers as JSON, which never holds NaN or Infinity."""

import json
import math
from typing import Any

import msgspec
import numpy as np
import pandas as pd

SCHEMA_VERSION = 1


def plain(value: Any) -> Any:
    if type(value) in (str, int, bool):
        return value
    if isinstance(value, list | tuple):
        return [plain(one) for one in value]
    if isinstance(value, np.generic):
        value = value.item()
    if isinstance(value, float):
        return float(f"{value:.6g}" if abs(value) < 1 else round(value, 4)) if math.isfinite(value) else None
    return None if value is pd.NA else value


def records(frame: pd.DataFrame) -> list[dict[str, Any]]:
    """Rows as plain values; what is unknown becomes null."""
    columns = [[plain(value) for value in frame[name].tolist()] for name in frame.columns]
    names = frame.columns.tolist()
    return [dict(zip(names, row, strict=True)) for row in zip(*columns, strict=True)]


def dumps(value: Any) -> str:
    return msgspec.json.format(json.dumps(value, allow_nan=False), indent=1)
