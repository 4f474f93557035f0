"""A listing as HTML, with the sentences that explain it."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

from tracekit.loaded import Loaded, line_costs_of
from tracekit.report.figures.style import COLOURS, titles_for
from tracekit.report.rendering import rendered
from tracekit.report.source_view.listing import Listing, Row, compared_listing, folded, listing
from tracekit.text import duration, printable, signed, size

_NEGLIGIBLE_SHARE = 0.0005  # of the step; less would be printed as 0.0%
_LARGE_CHANGE_SHARE = 0.01  # of the step: such a change is coloured
_NEEDLESS = "The part of its own time that is unused, repeated or padding."


class Bar(NamedTuple):
    colour: str
    width: float  # as a share of its room
    hint: str


class Cell(NamedTuple):
    text: str
    style: str = ""  # a class of the template
    bars: tuple[Bar, ...] = ()


class Column(NamedTuple):
    heading: str
    meaning: str
    cell: Callable[[Row], Cell]
    has_bars: bool = False


@dataclass(frozen=True)
class SourcePage:
    html: str
    notes: list[str]  # on what the listing cannot show
    guide: str


def source_page(run: Loaded, name: str) -> SourcePage:
    found, step_us = listing(run, name), _step_us(run)
    columns = [
        Column("with calls", "With the lines that it called.", partial(_with_calls, step_us)),
        Column("itself", "Its own part of the step.", partial(_time, step_us, "time_us")),
        Column(
            "share", "Its own time as a share of the step.", partial(_share, titles_for(run)), has_bars=True
        ),
        Column("needless", _NEEDLESS, partial(_time, step_us, "needless_us", style="worse")),
        Column("memory", "What it allocated that is alive at the peak.", _memory),
    ]
    guide = (
        "Times are per step, and a line has the backward pass of what it ran. The bars split its own time "
        "as the chart below does. Memory is what it holds at the peak. Strings and comments are hidden. "
        f"{_unplaced(run)}{_unrecorded(run)}"
    )
    return SourcePage(_html(found, step_us, columns, []), _notes(found), guide)


def compared_page(run: Loaded, other: Loaded, name: str, sides: tuple[str, str]) -> SourcePage:
    """`sides` names the run and the other."""
    found = compared_listing(run, other, name)
    step_us, meaning = max(_step_us(run), _step_us(other)), "The line's time, with the lines that it called."
    columns = [
        Column(sides[0], meaning, partial(_time, step_us, "with_calls_us")),
        Column(sides[1], meaning, partial(_time, step_us, "with_calls_us", side=1)),
        Column("change", f"{sides[1]} minus {sides[0]}.", partial(_time_change, step_us)),
    ]
    if all(line_costs_of(one)["peak_bytes"].notna().any() for one in (run, other)):
        columns.append(Column("memory change", "In what is alive at the peak.", _memory_change))
    guide = (
        f"Times are per step, with what a line called. The change is {sides[1]} minus {sides[0]}, and a "
        f"small one may be noise. The file is that of {sides[found.side]}; lines are paired by their code. "
        "A line that waits for another rank grows when that rank is slow."
    )
    return SourcePage(_html(found, step_us, columns, list(sides)), _notes(found), guide)


def _html(found: Listing, step_us: float, columns: list[Column], sides: list[str]) -> str:
    return rendered(
        "source.html.j2",
        parts=folded(found, step_us),
        columns=[column for column in columns if any(column.cell(row).text for row in found.rows)],
        foreign_side=sides[1 - found.side] if sides else "",
        code_text=lambda code: printable(code.expandtabs(4)),
    )


def _step_us(run: Loaded) -> float:
    return float(run.ledger()["step_us"].mean())


def _time(step_us: float, column: str, row: Row, side: int = 0, style: str = "") -> Cell:
    us = row.amount(column, side)
    return Cell(duration(us) if us >= _NEGLIGIBLE_SHARE * step_us else "", style)


def _with_calls(step_us: float, row: Row) -> Cell:
    """Blank for a line that calls no other."""
    calls_us = row.amount("with_calls_us") - row.amount("time_us")
    return _time(step_us, "with_calls_us", row) if calls_us >= _NEGLIGIBLE_SHARE * step_us else Cell("")


def _share(titles: dict[str, str], row: Row) -> Cell:
    """With a bar for each cause."""
    share = row.amount("share")
    if share < _NEGLIGIBLE_SHARE:
        return Cell("")
    bars = [
        Bar(colour, share * us / row.amount("time_us"), f"{titles[cause]}: {duration(us)}")
        for cause, colour in COLOURS.items()
        if (us := row.amount(f"{cause}_us"))
    ]
    return Cell(f"{share:.1%}", bars=tuple(bars))


def _memory(row: Row) -> Cell:
    held = row.amount("peak_bytes")
    return Cell(size(held) if held else "")


def _time_change(step_us: float, row: Row) -> Cell:
    own_us, other_us = (row.amount("with_calls_us", side) for side in (0, 1))
    if max(own_us, other_us) < _NEGLIGIBLE_SHARE * step_us:
        return Cell("")
    change_us = other_us - own_us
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
