"""Sentences and tables as Markdown. Names from traces stay text."""

import re
from collections.abc import Sequence

import pandas as pd

from tracekit.report.cells import as_grid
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


def grid_markdown(headings: Sequence[str], rows: Sequence[Sequence[str]], right: Sequence[bool]) -> str:
    head, *body = ([escape(text) for text in row] for row in [headings, *rows])
    rule = ["---:" if to_right else "---" for to_right in right]
    return "\n".join(f"| {' | '.join(row)} |" for row in [head, rule, *body])


def table_markdown(frame: pd.DataFrame) -> str:
    return grid_markdown(*as_grid(frame))
