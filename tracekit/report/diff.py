"""A comparison as text, as Markdown for a pull request, and as JSON."""

from collections.abc import Iterator, Sequence
from dataclasses import asdict
from typing import Any

import pandas as pd

from tracekit import __version__
from tracekit.diff.changes import MOVED, TABLES
from tracekit.diff.comparison import Compared, sides_of
from tracekit.diff.counts import count_text
from tracekit.diff.gates import Judgement
from tracekit.report.cells import cell
from tracekit.report.json_values import SCHEMA_VERSION, records
from tracekit.report.markdown_text import grid_markdown, prose
from tracekit.report.plain_text import grid, wrap
from tracekit.text import signed, size

# What is shown of each table, so that the report fits a screen. `--show` and `--json` give all of it.
_ROWS = 5
_LEAST_OF_STEP = 0.002
_LEAST_OF_CHANGE = 0.02
_LEAST_OF_PEAK = 0.01
_LEAST_CALLS = 0.5  # per step; a smaller change rounds to none
_DETAILS = {
    "phases": "Phase",
    "collectives": "Exposed collective",
    "host": "Idle while the CPU is in",
    "owners": "Idle, by owner",
    "classes": "Class",
    "operators": "Operator",
    "kernels": "Kernel",
}
_HEADINGS = ["before", "after", "change", "noise", ""]
_RIGHT = [False, True, True, True, True, False]


def _row(row: dict[Any, Any]) -> list[str]:
    name, *_ = row.values()
    if "collective" in row:
        name = f"{name} in {row['phase']}"
    remark = row["status"]
    if row.get("mostly"):
        remark += f": {row['mostly']}"
    calls_changed = abs(row.get("after_calls", 0) - row.get("before_calls", 0)) >= _LEAST_CALLS
    if calls_changed and remark not in ("appeared", "vanished"):
        remark += f", {cell('', row['before_calls'])} to {cell('', row['after_calls'])} calls"
    times = [cell(column, row[column]) for column in ("before_us", "after_us")]
    return [cell("", name), *times, signed(row["change_us"]), cell("noise_us", row["noise_us"]), remark]


def _sections(comparison: Compared) -> Iterator[tuple[str, list[list[str]]]]:
    """The whole ledger; of the other tables, the largest clear changes."""
    step, causes = comparison.table("step").query("name == 'step'"), comparison.table("causes")
    causes = causes[causes["before_us"] + causes["after_us"] > 0]
    yield "Cause", [_row(row) for rows in (causes, step) for row in rows.to_dict("records")]
    least = max(_LEAST_OF_STEP * step["before_us"].iloc[0], _LEAST_OF_CHANGE * abs(step["change_us"].iloc[0]))
    on_cpu = all(side.mode == "cpu" for side in sides_of(comparison))
    for name, title in _DETAILS.items():
        if name == "kernels" and on_cpu:  # they are the operators over again
            continue
        rows: pd.DataFrame = comparison.table(name)
        shown = rows["status"].isin(MOVED)
        if name == "collectives":  # one that moved between phases shows with both of its halves
            shown |= (rows["after_calls"] - rows["before_calls"]).abs() >= _LEAST_CALLS
        rows = rows[shown & (rows["change_us"].abs() >= least)]
        if len(rows):
            more = f" ({_ROWS} of {len(rows):,})" if len(rows) > _ROWS else ""
            yield title + more, [_row(row) for row in rows.head(_ROWS).to_dict("records")]


def _memory_sections(comparison: Compared) -> Iterator[tuple[list[str], list[list[str]]]]:
    """The headings and the rows of the parts of the peak that changed."""
    least = _LEAST_OF_PEAK * comparison.table("memory_categories")["before_bytes"].sum()
    for name, title in (("memory_categories", "At the peak"), ("memory_lines", "At the peak, by line")):
        rows = [row for row in comparison.table(name).to_numpy().tolist() if abs(row[3]) > least][:_ROWS]
        if rows:
            texts = [
                [cell("", what), size(before), size(after), ("+" if change > 0 else "") + size(change)]
                for what, before, after, change, _ in rows
            ]
            yield [title, *_HEADINGS[:3]], texts


def _counts(comparison: Compared) -> list[str]:
    """One line on the amount of work: what changed, and what did not."""
    rows = comparison.table("counts")
    changed = [
        f"{name} went from {count_text(name, before)} to {count_text(name, after)}"
        for name, before, after in rows.query("status != 'same'")[["name", "before", "after"]].to_numpy()
    ]
    same = rows["name"][rows["status"] == "same"]
    parts = [*changed, f"no change in {', '.join(same)}"] if len(same) else changed
    return [f"Work per rank and step: {'; '.join(parts)}."] if parts else []


def _findings(comparison: Compared) -> list[str]:
    """Where no cause has moved, a finding that comes or goes has only crossed its threshold."""
    if not comparison.table("causes")["status"].isin(MOVED).any():
        return []
    words = {"appeared": "New finding", "vanished": "Finding gone"}
    rows = comparison.table("findings").to_dict("records")
    return [f"{words[row['status']]}: {row['title']}." for row in rows if row["status"] in words]


def _about(comparison: Compared) -> list[str]:
    sides = [f"Before: {comparison.before}.", f"After: {comparison.after}."]
    return [*_counts(comparison), *sides, *comparison.notes]


def judgement_line(judgement: Judgement) -> str:
    return f"{'FAILED' if judgement.failed else 'Passed'} `{judgement.gate}`: {judgement}."


def diff_text(comparison: Compared, judgements: Sequence[Judgement], width: int) -> str:
    def lines(texts: Sequence[str]) -> str:
        return "\n".join(wrap(text, width, rest="  ") for text in texts)

    blocks = [
        wrap(comparison.verdict, width),
        lines(_findings(comparison)),
        *(grid([title, *_HEADINGS], rows, _RIGHT, width) for title, rows in _sections(comparison)),
        *(grid(headings, rows, _RIGHT[:4], width) for headings, rows in _memory_sections(comparison)),
        lines(_about(comparison)),
        lines([judgement_line(judgement) for judgement in judgements]),
    ]
    return "\n\n".join(filter(None, blocks))


def diff_markdown(comparison: Compared, judgements: Sequence[Judgement]) -> str:
    def bullets(texts: Sequence[str]) -> str:
        return "\n".join(f"- {prose(text)}" for text in texts)

    ledger, *details = (
        grid_markdown([title, *_HEADINGS], rows, _RIGHT) for title, rows in _sections(comparison)
    )
    details += [grid_markdown(headings, rows, _RIGHT[:4]) for headings, rows in _memory_sections(comparison)]
    if details:
        details = ["<details><summary>What moved</summary>", *details, "</details>"]
    blocks = [
        f"**{prose(comparison.verdict)}**",
        bullets([*map(judgement_line, judgements), *_findings(comparison)]),
        ledger,
        *details,
        bullets(_about(comparison)),
    ]
    return "\n\n".join(filter(None, blocks))


def diff_json(comparison: Compared, judgements: Sequence[Judgement]) -> dict[str, Any]:
    return {
        "schema_version": SCHEMA_VERSION,
        "tracekit_version": __version__,
        "verdict": comparison.verdict,
        "before": comparison.before,
        "after": comparison.after,
        "notes": comparison.notes,
        "gates": records(pd.DataFrame([asdict(judgement) for judgement in judgements])),
        **{name: records(comparison.table(name)) for name in TABLES},
    }
