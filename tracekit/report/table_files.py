"""Tables as CSV or Parquet. No name from a trace becomes a formula in a spreadsheet."""

import csv
import json
import re
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow.parquet

from tracekit.errors import TracekitError
from tracekit.loaded import TABLES, Loaded
from tracekit.report.cells import is_numeric
from tracekit.report.output import check_replaceable, replacing
from tracekit.text import printable

# Spreadsheets in some countries split fields at a semicolon, whatever quotes stand around it.
_FORMULA = re.compile(r"""(^|;)(?=[\s"]*[=+\-@\uff1d\uff0b\uff0d\uff20])""")


def _inert(value: Any) -> Any:
    if isinstance(value, list | tuple):
        value = ", ".join(map(str, value))
    return _FORMULA.sub(r"\1'", printable(value)) if isinstance(value, str) else value


def csv_bytes(frame: pd.DataFrame) -> bytes:
    texts = {name: frame[name].map(_inert) for name in frame.columns if not is_numeric(frame[name])}
    return frame.assign(**texts).to_csv(index=False, lineterminator="\n").encode()


def parquet_bytes(frame: pd.DataFrame) -> bytes:
    if "fix" in frame:  # Its values are of several types, which a Parquet column cannot hold.
        frame = frame.assign(fix=frame["fix"].map(json.dumps))
    return frame.to_parquet(index=False)


ENCODERS = {"csv": csv_bytes, "parquet": parquet_bytes}


def _holds(name: str, path: Path) -> bool:
    if path.suffix == ".parquet":
        return bool(pyarrow.parquet.read_schema(path).names == list(TABLES[name].columns))
    with path.open(encoding="utf-8") as file:
        return next(csv.reader([file.readline(10_000)])) == list(TABLES[name].columns)


def write_tables(
    run: Loaded, folder: Path, kind: str, names: Sequence[str]
) -> tuple[list[Path], dict[str, str]]:
    """Writes `NAME.kind` for each table, empty or not. Returns the files, and why any table is missing."""
    paths = {name: folder / f"{name}.{kind}" for name in names}
    for name, path in paths.items():
        check_replaceable(path, partial(_holds, name))
    missing = {}
    for name, path in paths.items():
        try:
            frame = run.table(name)
        except TracekitError as error:
            missing[name] = str(error)
            continue
        with replacing(path, partial(_holds, name)) as scratch:
            scratch.write_bytes(ENCODERS[kind](frame))
    return [path for name, path in paths.items() if name not in missing], missing
