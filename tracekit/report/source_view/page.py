"""A listing as HTML, with the sentences that explain it."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

from tracekit.loaded import Loaded, line_costs_of
from tracekit.report.figures.style import COLOURS, titles_for
from tracekit.report.rendering import rendered
from tracekit.report.source_view.listing import Listing, Row, compared_listing, folded, listing
from tracekit.text import duration, printable, signed, size

_NEGLIGIBLE_SHARE = 0.0005  # of the step; less would be printed as 0.0%
_LARGE_CHANGE_SHARE = 0.01  # of the step: such a change is coloured


class Cell(NamedTuple):
    text: str
    style: str = ""  # a class of the template


class Bar(NamedTuple):
    colour: str
    width: float  # as a share of the column
    hint: str


class Column(NamedTuple):
    heading: str
    meaning: str
    cell: Callable[[Row], Cell]


@dataclass(frozen=True)
class SourcePage:
    html: str
    notes: list[str]  # on what the listing cannot show
    guide: str


def source_page(run: Loaded, name: str) -> SourcePage:
    found, known = listing(run, name), line_costs_of(run)
    columns = [
        Column("time", "Its part of the step.", lambda row: _time(row, "time_us")),
        Column("share", "That time as a share of the step.", _share),
    ]
    if known["needless_us"].notna().any():
        meaning = "The part of its time that is unused, repeated or padding."
        columns.append(Column("needless", meaning, lambda row: _time(row, "needless_us", style="worse")))
    if known["peak_bytes"].notna().any():
        columns.append(Column("memory", "What it allocated that is alive at the peak.", _memory))
    titles, longest_us = titles_for(run), max(known["time_us"], default=0) or 1

    def bars(row: Row) -> list[Bar]:
        times = {cause: row.amount(f"{cause}_us") for cause in COLOURS}
        return [
            Bar(COLOURS[cause], us / longest_us, f"{titles[cause]}: {duration(us)}")
            for cause, us in times.items()
            if us
        ]

    guide = (
        "Times are per step. A line has what it ran itself, with the backward pass of that; what it calls "
        f"in your own code stands at those lines. {_unplaced(run)}{_unrecorded(run)}"
    )
    return SourcePage(_html(found, columns, bars, []), _notes(found), guide)


def compared_page(run: Loaded, other: Loaded, name: str, sides: tuple[str, str]) -> SourcePage:
    """`sides` names the run and the other."""
    found = compared_listing(run, other, name)
    columns = [
        Column(sides[0], "The line's part of that step.", lambda row: _time(row, "time_us")),
        Column(sides[1], "The line's part of that step.", lambda row: _time(row, "time_us", side=1)),
        Column("change", f"{sides[1]} minus {sides[0]}.", _time_change),
    ]
    if all(line_costs_of(one)["peak_bytes"].notna().any() for one in (run, other)):
        columns.append(Column("memory change", "In what is alive at the peak.", _memory_change))
    guide = (
        f"Times are per step, and the change is {sides[1]} minus {sides[0]}. Lines are paired by their code, "
        "so they may have moved. A line that waits for another rank grows when that rank is slow. "
        "Small changes may be noise."
    )
    return SourcePage(_html(found, columns, None, list(sides)), _notes(found), guide)


def _html(
    found: Listing, columns: list[Column], bars: Callable[[Row], list[Bar]] | None, sides: list[str]
) -> str:
    return rendered(
        "source.html.j2",
        parts=folded(found),
        columns=columns,
        bars=bars,
        foreign_side=sides[1 - found.side] if sides else "",
        code_text=lambda code: printable(code.expandtabs(4)),
    )


def _time(row: Row, column: str, side: int = 0, style: str = "") -> Cell:
    us = row.amount(column, side)
    return Cell(duration(us) if us and row.amount("share", side) >= _NEGLIGIBLE_SHARE else "", style)


def _share(row: Row) -> Cell:
    share = row.amount("share")
    return Cell(f"{share:.1%}" if share >= _NEGLIGIBLE_SHARE else "")


def _memory(row: Row) -> Cell:
    held = row.amount("peak_bytes")
    return Cell(size(held) if held else "")


def _time_change(row: Row) -> Cell:
    times, shares = ([row.amount(column, side) for side in (0, 1)] for column in ("time_us", "share"))
    if max(shares) < _NEGLIGIBLE_SHARE:
        return Cell("")
    change_us = times[1] - times[0]
    step_us = max(us / share for us, share in zip(times, shares, strict=True) if share)
    is_large = abs(change_us) >= _LARGE_CHANGE_SHARE * step_us
    return Cell(signed(change_us), "" if not is_large else "worse" if change_us > 0 else "better")


def _memory_change(row: Row) -> Cell:
    change = row.amount("peak_bytes", 1) - row.amount("peak_bytes")
    return Cell(f"{'+' if change > 0 else ''}{size(change)}" if change else "")


def _notes(found: Listing) -> list[str]:
    if found.file.is_whole:
        return []
    if found.file.code:
        return [
            "Only lines that the trace vouches for are shown. The whole file is shown for a run of "
            "`tracekit collect`, until its code is edited."
        ]
    return [
        f"The code of `{found.file.name}` is not shown. It is shown for your own files, as they were when "
        "the job ran, if you start the dashboard in the job's folder."
    ]


def _unplaced(run: Loaded) -> str:
    rest = 1 - line_costs_of(run)["share"].sum()
    return f"{rest:.0%} of the step has no known line. " if rest >= 0.01 else ""


def _unrecorded(run: Loaded) -> str:
    known = line_costs_of(run)
    subjects = {"needless_us": "needless work", "peak_bytes": "memory"}
    lacking = [subject for column, subject in subjects.items() if known[column].isna().all()]
    return f"The {' and '.join(lacking)} of each line would need inspected steps. " if lacking else ""
