"""The rows of the source view: one file's lines, alone or beside those of another rank or run."""

from dataclasses import dataclass, field
from itertools import groupby

import pandas as pd

from tracekit.loaded import Loaded, line_costs_of
from tracekit.report.source_view.files import Blame, Costs, SourceFile, source_file
from tracekit_collectors.protocol.source_code import line_checksum

_CONTEXT_LINES = 4  # stay unfolded around a line that matters
_FEWEST_FOLDED = 3  # A fold takes a row itself.
_NOTABLE_SHARE = 0.005  # of the step, or of the memory that the file's lines hold


@dataclass
class Row:
    number: int
    code: str | None  # None where it may not be shown
    function: str
    costs: dict[int, Costs] = field(default_factory=dict)  # by side: 0 for the run, 1 for the other
    blames: list[Blame] = field(default_factory=list)
    is_foreign: bool = False  # a line of the other side, which the listed file lacks

    def amount(self, column: str, side: int = 0) -> float:
        """0 where it is absent or unknown."""
        value = self.costs.get(side, {}).get(column, 0)
        return 0.0 if pd.isna(value) else float(value)


@dataclass(frozen=True)
class Listing:
    file: SourceFile  # whose numbers and code the rows have
    side: int  # of that file
    rows: list[Row]


def listing(run: Loaded, name: str) -> Listing:
    file = source_file(run, name)
    rows = _rows(file, 0)
    for number, blames in file.blames.items():
        rows[number].blames = blames
    return Listing(file, 0, list(rows.values()))


def compared_listing(run: Loaded, other: Loaded, name: str) -> Listing:
    """The rows follow the other's file if that is whole, since it is usually the later one."""
    own = source_file(run, name)
    files = [own, source_file(other, _twin(own, line_costs_of(other)))]
    side = 1 if files[1].is_whole else 0
    listed, unlisted = files[side], files[1 - side]
    rows = _rows(listed, side)
    checksums = {number: line_checksum(code.strip()) for number, code in listed.code.items()}
    checksums |= {number: costs["checksum"] for number, costs in listed.costs.items()}

    placed: list[tuple[float, Row]] = list(rows.items())
    shift = 0  # by which the latest line that both sides have has moved
    for number, costs in sorted(unlisted.costs.items()):
        alike = _alike(costs, listed, checksums)
        if alike:
            same = min(alike, key=lambda one: abs(one - number - shift))
            rows[same].costs[1 - side], shift = costs, same - number
            del checksums[same]
        else:
            row = Row(
                number, unlisted.code.get(number), costs["function"], {1 - side: costs}, is_foreign=True
            )
            placed.append((number + shift - 0.5, row))
    return Listing(listed, side, [row for _, row in sorted(placed, key=lambda pair: pair[0])])


def _rows(file: SourceFile, side: int) -> dict[int, Row]:
    last = max((number for number, code in file.code.items() if code), default=0)
    numbers = {*(number for number in file.code if number <= last), *file.costs, *file.blames}
    rows = {
        number: Row(number, file.code.get(number), file.function_at(number)) for number in sorted(numbers)
    }
    for number, costs in file.costs.items():
        rows[number].costs[side] = costs
    return rows


def _twin(file: SourceFile, others: pd.DataFrame) -> str:
    """The other run's file of that name. A copy under another name is known by the lines that they share."""
    checksums = {costs["checksum"] for costs in file.costs.values()} - {0}
    shared = others["file"][others["checksum"].isin(checksums)].value_counts()
    is_copied = len(shared) and 2 * shared.iloc[0] >= len(checksums)
    return str(shared.index[0]) if is_copied and file.name not in set(others["file"]) else file.name


def _alike(costs: Costs, file: SourceFile, checksums: dict[int, int]) -> list[int]:
    """The lines with the same code and function. A line without a checksum has only its number to go by."""
    return [
        number
        for number, checksum in checksums.items()
        if (checksum == costs["checksum"] if costs["checksum"] else number == costs["line"])
        and file.function_at(number) in ("", costs["function"])
    ]


def folded(found: Listing, step_us: float) -> list[tuple[bool, list[Row]]]:
    """The rows in parts, each with whether it is too far from any line that matters to be shown at first."""
    rows = found.rows
    if not found.file.is_whole:
        return [(False, rows)]
    held_bytes = sum(row.amount("peak_bytes") for row in rows)

    def matters(row: Row) -> bool:
        is_slow = any(row.amount("with_calls_us", side) >= _NOTABLE_SHARE * step_us for side in row.costs)
        return is_slow or bool(row.blames) or row.amount("peak_bytes") > _NOTABLE_SHARE * held_bytes

    around = range(-_CONTEXT_LINES, _CONTEXT_LINES + 1)
    near = {index + offset for index, row in enumerate(rows) if matters(row) for offset in around}
    groups = groupby(enumerate(rows), key=lambda numbered: numbered[0] not in near)
    parts = [(is_far, [row for _, row in group]) for is_far, group in groups]
    return [(is_far and len(part) >= _FEWEST_FOLDED, part) for is_far, part in parts]
