"""A rank's step log, as the collector writes it or as a spreadsheet has saved it again."""

import io
import re
from pathlib import Path

import numpy as np
import pandas as pd

from tracekit.errors import TracekitError
from tracekit.read.files import text_of
from tracekit_collectors.protocol.step_log import Row

_COLUMNS = list(Row._fields)
_HEADER = re.compile(r"^(?=.*\bduration_us\b).*?([,;\t|])", re.MULTILINE | re.IGNORECASE)
_PLAIN_ROW = re.compile("^" + ",".join(["[0-9]{1,18}"] * len(_COLUMNS)) + "\n", re.MULTILINE)
# `1.000` and `1,000` are neither: they are one or a thousand, by the spreadsheet's language.
_WHOLE = r"\d{1,18}(?:[.,]00?)?"
_ROUNDED = r"\d(?:[.,]\d+)?[eE]\+?(?:0?\d|1[0-7])"  # such as 1.79821E+12


def read_step_log(path: Path) -> pd.DataFrame:
    """The columns of `Row`, in order of step. A last line that is still being written is left out.

    `start_ms` is NaN if a spreadsheet has rounded it.
    """
    try:
        log = _numbers(text_of(path))
        if not log["step"].is_monotonic_increasing:
            log = log.sort_values("step", ignore_index=True)
        if len(repeated := log["step"][log["step"].diff() == 0]):
            raise ValueError(f"step {repeated.iloc[0]} has two rows; delete one")
        if (log["steps"] < 1).any():
            raise ValueError("a row holds no step; delete the rows in which `steps` is 0")
    except (OSError, ValueError, OverflowError) as error:
        raise TracekitError(
            f"{path} is no sound step log ({str(error).strip()[:200]}), "
            "so its rank is left out of the step history."
        ) from None
    return log


def _numbers(text: str) -> pd.DataFrame:
    header = _HEADER.search(text)
    if header is None:
        raise ValueError("no line names its columns, such as `step` and `duration_us`")
    names, _, rows = text[header.start() :].partition("\n")
    if names == ",".join(_COLUMNS) and rows and not _PLAIN_ROW.sub("", rows):
        # As the collector wrote it, which is several times as fast to read.
        return pd.read_csv(io.StringIO(rows), names=_COLUMNS, dtype=np.int64)
    cells = _cells(f"{names}\n{rows}", header[1], first_line=text.count("\n", 0, header.start()) + 1)
    if len(cells) and not text.endswith("\n") and _is_unfinished(cells.iloc[-1]):
        cells = cells.iloc[:-1]
    return pd.DataFrame({name: _column(cells[name]) for name in _COLUMNS}).reset_index(drop=True)


def _cells(table: str, separator: str, first_line: int) -> pd.DataFrame:
    """The text of the rows that are not empty, indexed by their line in the file."""
    cells = pd.read_csv(
        io.StringIO(table), sep=separator, header=None, dtype=str, na_filter=False, skip_blank_lines=False
    )
    cells = cells.fillna("").apply(lambda column: column.str.strip())
    cells.index += first_line
    names = cells.iloc[0].str.lower().tolist()
    if missing := [name for name in _COLUMNS if name not in names]:
        raise ValueError(f"it has no column `{missing[0]}`")
    cells = cells.iloc[1:, [names.index(name) for name in _COLUMNS]].set_axis(_COLUMNS, axis=1)
    filled: pd.DataFrame = cells[(cells != "").any(axis=1)]
    return filled


def _is_unfinished(row: "pd.Series[str]") -> bool:
    """The last column names one of the row's own steps, so it is too small if any digit is missing."""
    step, last = row["step"], row["slowest_step"]
    return not last or (last.isdecimal() and step.isdecimal() and int(last) < int(step))


def _column(cells: "pd.Series[str]") -> "pd.Series[float] | pd.Series[int]":
    is_rounded = cells.str.fullmatch(_ROUNDED)
    if len(bad := cells[~(is_rounded | cells.str.fullmatch(_WHOLE))]):
        found = f"`{bad.iloc[0][:30]}`" if bad.iloc[0] else "nothing"
        raise ValueError(
            f"line {bad.index[0]} has {found} under `{cells.name}`; "
            "each cell must be a whole number, not negative and with no thousands separator"
        )
    values = cells.str.replace(",", ".").astype(float)
    if cells.name == "start_ms" and is_rounded.any():
        return values * np.nan
    return values.round().astype(np.int64)
