"""The work that a setting would remove, as rows and as a part of the account."""

import numpy as np
import pandas as pd

from tracekit.findings.claims import part_of
from tracekit.job.account.cells import cells as all_cells
from tracekit.job.job import Job, once
from tracekit.job.recorded_cells import first_cell
from tracekit.summary.avoidable.rows import Reason


@once
def _all_rows(job: Job) -> pd.DataFrame:
    rows = job.gather("avoidable")
    return rows.assign(cell=first_cell(job)[rows["file"]] + rows["cell"])


def avoidable(job: Job, *reasons: Reason) -> pd.DataFrame:
    """The rows of all files that have one of the reasons."""
    rows = _all_rows(job)
    return rows[rows["reason"].isin(reasons)]


def saved_part(job: Job, cells: pd.DataFrame, rows: pd.DataFrame) -> pd.DataFrame:
    """The part of the cells that the rows' `saved_ns` stands for."""
    saved_ns = rows.groupby("cell")["saved_ns"].sum()
    cells = cells[cells.index.isin(saved_ns.index)]
    whole_ns = np.maximum(all_cells(job)["work_ns"], all_cells(job)["host_ns"])[cells.index]
    return part_of(cells, saved_ns[cells.index] / whole_ns)


def costliest_detail(rows: pd.DataFrame) -> str:
    """The `detail` under which most of the rows' time stands."""
    return str(rows.groupby("detail")["time_ns"].sum().idxmax())
