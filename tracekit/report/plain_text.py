"""Paragraphs and tables for a terminal. Nothing from a trace reaches it as a control sequence."""

import re
import textwrap
from collections.abc import Sequence

import pandas as pd
from rich.cells import cell_len, set_cell_size

from tracekit.report.cells import as_grid
from tracekit.text import printable

_NARROWEST = 12
_BEFORE_UNIT = re.compile(r"(?<=\d) (?=(?:s|ms|us)\b)")


def wrap(text: str, width: int, first: str = "", rest: str | None = None) -> str:
    """Breaks lines between words, but never inside a path or between a number and its unit."""
    glued = _BEFORE_UNIT.sub("\0", printable(text))
    indent = " " * len(first) if rest is None else rest
    wrapper = textwrap.TextWrapper(width, first, indent, break_on_hyphens=False, break_long_words=False)
    return wrapper.fill(glued).replace("\0", " ")


def grid(
    headings: Sequence[str], rows: Sequence[Sequence[str]], right: Sequence[bool], width: int | None
) -> str:
    """Aligned columns. To fit a width, the widest text columns are cut; numbers never are.

    rich's tables are some 40 times as slow, and `--show` prints tables of many thousand rows.
    """
    widths = [max(map(cell_len, column)) for column in zip(headings, *rows, strict=True)]
    gap = 2 if width is None or sum(widths) + 2 * len(widths) - 2 <= width or not all(right) else 1
    while width and (over := sum(widths) + gap * (len(widths) - 1) - width) > 0:
        text = [index for index in range(len(widths)) if not right[index] and widths[index] > _NARROWEST]
        if not text:
            break
        widest = max(text, key=widths.__getitem__)
        widths[widest] = max(widths[widest] - max(over // 8, 1), _NARROWEST)

    def fitted(text: str, room: int, to_right: bool) -> str:
        if cell_len(text) > room:
            return set_cell_size(text, room - 3) + "..."
        return text.rjust(room) if to_right else set_cell_size(text, room)

    return "\n".join((" " * gap).join(map(fitted, row, widths, right)).rstrip() for row in [headings, *rows])


def table_text(frame: pd.DataFrame, width: int | None = None) -> str:
    return grid(*as_grid(frame), width)
