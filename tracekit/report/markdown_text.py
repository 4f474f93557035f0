"""Sentences and tables as Markdown. Names from traces stay text."""

import re

import pandas as pd

from tracekit.report.cells import as_text, heading, is_numeric
from tracekit.text import printable

_ACTIVE = re.compile(
    r"[\\`*\[\]<>|~&$#!@]|(?<![A-Za-z0-9])_|_(?![A-Za-z0-9])|:(?=//|[\w+-]+[:\[])|(?<=www)\."
)
_CODE = re.compile(r"(`[^`]+`)")


def escape(text: str) -> str:
    return _ACTIVE.sub(lambda found: "\\" + found.group(), printable(text))


def prose(text: str) -> str:
    """One of our sentences: what stands in backticks is shown as code, and the rest is escaped."""
    parts = _CODE.split(printable(text))
    return "".join(part if index % 2 else escape(part) for index, part in enumerate(parts))


def table_markdown(frame: pd.DataFrame) -> str:
    rule = ["---:" if is_numeric(frame[name]) else "---" for name in frame.columns]
    rows = [
        [escape(heading(str(name))) for name in frame.columns],
        rule,
        *([escape(text) for text in row] for row in as_text(frame)),
    ]
    return "\n".join(f"| {' | '.join(row)} |" for row in rows)
