"""A table's values and headings as text, told by the unit in each column's name."""

from typing import Any

import numpy as np
import pandas as pd

from tracekit.model.terms import CAUSE_WORDS, OWNER_TITLES
from tracekit.text import duration, printable, ranges, size

_SHARES = ("share", "overlap", "imbalance", "utilisation", "occupancy")
_FIXED_WORDS = (
    "cause",
    "state",
    "flags",
    "exposure",
    "kind",
    "part",
)  # columns whose values are not names from a trace


def heading(column: str) -> str:
    return column.removesuffix("_us").removesuffix("_bytes")


def column_title(column: str) -> str:
    """The heading in words, for a page. A terminal prints the column's name, which scripts can use."""
    name = heading(column)
    if name in CAUSE_WORDS:
        return CAUSE_WORDS[name].title
    return name.replace("gb_per_s", "GB/s").replace("tflop_per_s", "TFLOP/s").replace("_", " ")


def is_numeric(values: "pd.Series[Any]") -> bool:
    return pd.api.types.is_numeric_dtype(values) and not pd.api.types.is_bool_dtype(values)


def is_share(column: str) -> bool:
    return column.endswith(_SHARES)


def cell(column: str, value: Any) -> str:
    if isinstance(value, list | tuple):
        return (
            ranges(value)
            if all(isinstance(one, int) for one in value)
            else printable(", ".join(map(str, value)))
        )
    if pd.isna(value):
        return "-"
    if isinstance(value, bool | np.bool_):
        return "yes" if value else "no"
    if isinstance(value, str):
        return printable(value)
    if column in ("start_us", "end_us", "at_us"):
        return f"{value / 1000:,.3f} ms"
    if column.endswith("_us"):
        return duration(value)
    if column.endswith("_bytes"):
        return size(value)
    if is_share(column):
        return f"{value:.1%}"
    if isinstance(value, int | np.integer):
        return str(value)
    return f"{value:,.0f}" if abs(value) >= 100 or abs(value - round(value)) < 1e-9 else f"{value:.3g}"


def readable_cell(column: str, value: Any) -> str:
    """As `cell`, with tracekit's own fixed words spelled out, for a page."""
    text = cell(column, value)
    if column in ("cause", "state", "mostly") and text in CAUSE_WORDS:
        return CAUSE_WORDS[text].title
    if column == "next_bottleneck":
        return bottleneck_text(text)
    if column == "owner":
        return OWNER_TITLES.get(text, text)
    return text.replace("_", " ") if column in _FIXED_WORDS else text


def bottleneck_text(next_bottleneck: str) -> str:
    """`host_dispatch 40%: ...` becomes `host dispatch 40%: ...`."""
    cause, space, rest = next_bottleneck.partition(" ")
    return CAUSE_WORDS[cause].title + space + rest if cause in CAUSE_WORDS else next_bottleneck


def as_text(frame: pd.DataFrame) -> list[list[str]]:
    columns = [[cell(str(name), value) for value in frame[name].astype(object)] for name in frame.columns]
    return [list(row) for row in zip(*columns, strict=True)]


def as_grid(frame: pd.DataFrame) -> tuple[list[str], list[list[str]], list[bool]]:
    """The headings, the rows, and which columns are aligned to the right."""
    headings = [heading(str(name)) for name in frame.columns]
    return headings, as_text(frame), [is_numeric(frame[name]) for name in frame.columns]
