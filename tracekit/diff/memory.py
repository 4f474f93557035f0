"""Two runs' peaks side by side, by category and by line."""

from collections import Counter
from typing import Annotated, Any

import msgspec
import pandas as pd

from tracekit.findings.wording import file_and_line
from tracekit.job.job import Job
from tracekit.job.peak_memory import inspected_devices
from tracekit.model.allocations import Category
from tracekit.model.sites import Site, SiteKind
from tracekit.model.table import Table
from tracekit.model.terms import Mode
from tracekit.text import size

Bytes = Annotated[int, msgspec.Meta(ge=0, le=10**15)]
_MOST_LINES = 200
_NOTICEABLE = 0.02  # of the earlier peak
_MOSTLY = 0.5  # of the peak's change

_CHANGE = {
    "before_bytes": "At the earlier run's peak, on its fullest rank.",
    "after_bytes": "At the later run's.",
    "change_bytes": "The change (after minus before).",
    "status": "`grew`, `shrank` or `same`.",
}
_NEEDS = "Both runs need inspected steps."
MEMORY_CATEGORIES = Table(
    "memory_categories",
    "The peak memory by category. The changes add up to the peak's.",
    {"category": "As in `memory_at_peak`.", **_CHANGE},
    _NEEDS,
)
MEMORY_LINES = Table(
    "memory_lines",
    "The peak memory by the line that allocated it. A line that has only moved is still the same.",
    {"line": "As it is in the later run, if it is there.", **_CHANGE},
    _NEEDS,
)


class Line(msgspec.Struct, array_like=True):
    file: str
    number: int
    function: str
    checksum: int
    size_bytes: Bytes

    def __str__(self) -> str:
        return file_and_line(Site(SiteKind.FRAME, self.function, self.file, self.number))


class PeakMemory(msgspec.Struct):
    """The highest peak of any rank. Only inspected steps tell its parts."""

    size_bytes: Bytes
    absolute: bool  # whether it includes what was allocated before the recording
    categories: dict[str, Bytes] = {}
    lines: list[Line] = []


def peak_memory(job: Job, needed_ranks: list[int]) -> PeakMemory | None:
    """Of the chosen ranks. None if a needed one has no peak. Chosen steps count if they have allocations."""
    traced: dict[int, int] = {}  # by rank
    for file in (job.files[index] for index in job.shown_files):
        for step, used in file.summary.step_peak_bytes.items():
            if job.chosen_steps is None or step - file.numbers_ahead in job.chosen_steps:
                traced[file.rank] = max(traced.get(file.rank, 0), used)
    is_traced, devices = set(needed_ranks) <= set(traced), inspected_devices(job)
    if not set(needed_ranks) <= set(devices) or (is_traced and job.chosen_steps):
        return PeakMemory(max(traced.values()), job.mode != Mode.CPU) if is_traced else None
    peak = max((devices[rank].peak for rank in needed_ranks), key=lambda state: state.used_bytes)
    sizes: Counter[Site] = Counter()
    for holder in peak.holders:
        sizes[holder.origin.line] += holder.size_bytes
    return PeakMemory(
        size_bytes=peak.used_bytes,
        absolute=True,
        categories={category.value: count for category, count in peak.by_category.items()},
        lines=[
            Line(site.file, site.line, site.name, site.checksum, count)
            for site, count in sizes.most_common(_MOST_LINES)
            if site.line
        ],
    )


def memory_changes(before: PeakMemory | None, after: PeakMemory | None) -> dict[str, pd.DataFrame]:
    if not (before and after and before.categories and after.categories):
        return {table.name: table.frame() for table in (MEMORY_CATEGORIES, MEMORY_LINES)}
    categories = [
        (one.value, before.categories.get(one.value, 0), after.categories.get(one.value, 0))
        for one in Category
    ]
    return {
        MEMORY_CATEGORIES.name: _frame(MEMORY_CATEGORIES, categories),
        MEMORY_LINES.name: _frame(MEMORY_LINES, _paired(before.lines, after.lines)),
    }


def _paired(before: list[Line], after: list[Line]) -> list[tuple[str, int, int]]:
    """By their text, in order; and those that were edited, by their number."""
    earlier, later = (sorted(lines, key=lambda line: line.number) for lines in (before, after))
    rows = []
    for fields in (("file", "function", "checksum"), ("file", "number")):
        for line in list(later):
            alike = (one for one in earlier if all(getattr(one, at) == getattr(line, at) for at in fields))
            if (same := next(alike, None)) is not None:
                rows.append((str(line), same.size_bytes, line.size_bytes))
                earlier.remove(same)
                later.remove(line)
    return [
        *rows,
        *((str(line), line.size_bytes, 0) for line in earlier),
        *((str(line), 0, line.size_bytes) for line in later),
    ]


def _frame(table: Table, rows: list[tuple[str, int, int]]) -> pd.DataFrame:
    whole = [
        (name, before, after, after - before, _status(after - before))
        for name, before, after in rows
        if before or after
    ]
    return table.frame(pd.DataFrame(sorted(whole, key=lambda row: -abs(row[3])), columns=list(table.columns)))


def _status(change: int) -> str:
    return "grew" if change > 0 else "shrank" if change < 0 else "same"


def peak_change(before: PeakMemory | None, after: PeakMemory | None, tables: dict[str, pd.DataFrame]) -> str:
    """Empty unless both peaks are known, count the same things, and differ."""
    if not (before and after and before.absolute == after.absolute):
        return ""
    change = after.size_bytes - before.size_bytes
    if abs(change) <= _NOTICEABLE * before.size_bytes:
        return ""
    category, line = (_mostly(tables[one.name], change) for one in (MEMORY_CATEGORIES, MEMORY_LINES))
    share = f" ({change / before.size_bytes:+.0%})" if before.size_bytes else ""
    text = f"Peak memory went from {size(before.size_bytes)} to {size(after.size_bytes)}{share}"
    if category:
        text += f", mostly in {category['category']}" + (f", at {line['line']}" if line else "")
    return f"{text}."


def _mostly(rows: pd.DataFrame, change: int) -> dict[Any, Any] | None:
    return next((row for row in rows.to_dict("records") if row["change_bytes"] / change > _MOSTLY), None)
