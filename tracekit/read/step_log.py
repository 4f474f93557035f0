"""A rank's step log."""

from pathlib import Path

import pandas as pd

from tracekit.read.csv_log import COUNT, CsvLog
from tracekit.read.files import Warn, ignore
from tracekit_collectors.protocol.step_log import Row


def _is_whole(row: "pd.Series[str]") -> bool:
    """The last column names one of the row's own steps, so it is too small if any digit is missing."""
    step, last = row["step"], row["slowest_step"]
    return bool(last) and not (last.isdecimal() and step.isdecimal() and int(last) < int(step))


_LOG = CsvLog(
    title="step log",
    consequence="its rank is left out of the step history",
    columns=dict.fromkeys(Row._fields, COUNT),
    landmark="duration_us",
    is_whole=_is_whole,
    needs_all_digits="start_ms",
)


def read_step_log(path: Path, warn_of_cut: Warn = ignore) -> pd.DataFrame:
    """The columns of `Row`, in order of step. `start_ms` is NaN if a spreadsheet has rounded it."""
    log = _LOG.read(path, warn_of_cut)
    if not log["step"].is_monotonic_increasing:
        log = log.sort_values("step", ignore_index=True)
    if len(repeated := log["step"][log["step"].diff() == 0]):
        raise _LOG.error(path, f"step {repeated.iloc[0]} has two rows; delete one")
    if (log["steps"] < 1).any():
        raise _LOG.error(path, "a row holds no step; delete the rows in which `steps` is 0")
    return log
