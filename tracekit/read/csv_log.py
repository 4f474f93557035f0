"""A log with a row per line, as the collector writes it or as a spreadsheet has saved it again."""

import io
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from tracekit.errors import TracekitError
from tracekit.read.files import Warn, cut_text, text_of

# Patterns for a cell as the collector writes it. Any other is for a word.
COUNT = "[0-9]{1,18}"
COUNT_OR_NONE = f"-1|{COUNT}"

# `1.000` and `1,000` are neither: they are one or a thousand, by the spreadsheet's language.
_ZERO_DECIMALS = "(?:[.,]00?)?"
_ROUNDED = r"[0-9](?:[.,][0-9]+)?[eE]\+?(?:0?[0-9]|1[0-7])"  # such as 1.79821E+12


@dataclass(frozen=True)
class CsvLog:
    title: str
    consequence: str  # of a file that cannot be read
    columns: Mapping[str, str]  # the pattern of each one's cells
    landmark: str  # a column by which the header is found
    is_whole: Callable[["pd.Series[str]"], bool]  # for a last row that has no line end
    needs_all_digits: str = ""  # a column that is NaN if a spreadsheet has rounded it

    def read(self, path: Path, warn_of_cut: Warn) -> pd.DataFrame:
        """A last row that is still being written, or was cut off, is left out."""
        try:
            # A file that was being written when its host went down can end in NULs.
            rows, is_cut = self._rows(text_of(path).rstrip("\0"))
        except (OSError, ValueError, OverflowError) as error:
            raise self.error(path, str(error)) from None
        if is_cut:
            warn_of_cut(cut_text(path))
        return rows

    def error(self, path: Path, cause: str) -> TracekitError:
        return TracekitError(
            f"{path} is no sound {self.title} ({cause.strip()[:200]}), so {self.consequence}."
        )

    def _rows(self, text: str) -> tuple[pd.DataFrame, bool]:
        header = re.search(rf"^(?=.*\b{self.landmark}\b).*?([,;\t|])", text, re.MULTILINE | re.IGNORECASE)
        if header is None:
            raise ValueError(f"no line names its columns, such as `step` and `{self.landmark}`")
        names, _, rows = text[header.start() :].partition("\n")
        plain_row = "^" + ",".join(f"(?:{cell})" for cell in self.columns.values()) + "\n"
        if names == ",".join(self.columns) and rows and not re.sub(plain_row, "", rows, flags=re.MULTILINE):
            # As the collector wrote it, which is several times as fast to read.
            types: Any = {name: np.int64 if self._is_number(name) else object for name in self.columns}
            return pd.read_csv(io.StringIO(rows), names=list(self.columns), dtype=types), False
        cells = self._cells(f"{names}\n{rows}", header[1], first_line=text.count("\n", 0, header.start()) + 1)
        is_cut = len(cells) > 0 and not text.endswith("\n") and not self.is_whole(cells.iloc[-1])
        cells = cells.iloc[:-1] if is_cut else cells
        values = {name: self._column(name, cells[name]) for name in self.columns}
        return pd.DataFrame(values).reset_index(drop=True), is_cut

    def _cells(self, table: str, separator: str, first_line: int) -> pd.DataFrame:
        """The text of the rows that are not empty, indexed by their line in the file."""
        cells = pd.read_csv(
            io.StringIO(table), sep=separator, header=None, dtype=str, na_filter=False, skip_blank_lines=False
        )
        cells = cells.fillna("").apply(lambda column: column.str.strip())
        cells.index += first_line
        names, wanted = cells.iloc[0].str.lower().tolist(), list(self.columns)
        if missing := [name for name in wanted if name not in names]:
            raise ValueError(f"it has no column `{missing[0]}`")
        cells = cells.iloc[1:, [names.index(name) for name in wanted]].set_axis(wanted, axis=1)
        filled: pd.DataFrame = cells[(cells != "").any(axis=1)]
        return filled

    def _is_number(self, name: str) -> bool:
        return self.columns[name] in (COUNT, COUNT_OR_NONE)

    def _column(self, name: str, cells: "pd.Series[str]") -> "pd.Series[Any]":
        if not self._is_number(name):
            words = cells.str.lower()
            _refuse(
                cells[~words.str.fullmatch(f"(?:{self.columns[name]})")], "the collector writes no such word"
            )
            return words.astype(object)
        is_rounded = cells.str.fullmatch(_ROUNDED)
        is_sound = is_rounded | cells.str.fullmatch(f"(?:{self.columns[name]}){_ZERO_DECIMALS}")
        sign = "not negative" if self.columns[name] == COUNT else "-1 for none,"
        _refuse(cells[~is_sound], f"each cell must be a whole number, {sign} and with no thousands separator")
        values = cells.str.replace(",", ".").astype(float)
        if name == self.needs_all_digits and is_rounded.any():
            return values * np.nan
        return values.round().astype(np.int64)


def _refuse(bad: "pd.Series[str]", rule: str) -> None:
    if len(bad):
        found = f"`{bad.iloc[0][:30]}`" if bad.iloc[0] else "nothing"
        raise ValueError(f"line {bad.index[0]} has {found} under `{bad.name}`; {rule}")
