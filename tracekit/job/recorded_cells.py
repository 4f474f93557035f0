"""The cells of all files as one table, as far as each file can tell them without its peers."""

import numpy as np
import pandas as pd

from tracekit.job.job import Job, once
from tracekit.model.arrays import is_among, pick, strings
from tracekit.model.columns import Array
from tracekit.model.frames import frame_of
from tracekit.model.sites import NO_SITE
from tracekit.model.terms import Cause, Mode, Phase
from tracekit.summary.cells import Cells
from tracekit.summary.device import KernelKeys


@once
def first_cell(job: Job) -> Array:
    """The row at which each file's cells begin, and one past the last."""
    return np.cumsum([0, *(len(file.summary.cells) for file in job.files)])


@once
def recorded_cells(job: Job) -> pd.DataFrame:
    """As `cells`, but all exposed communication is a transfer. It serves to choose the steps that count."""
    summaries = [file.summary for file in job.files]
    columns = Cells.concat([summary.cells for summary in summaries]).arrays()
    file = np.repeat(np.arange(len(summaries)), np.diff(first_cell(job)))

    def spelled(key: str, vocabularies: list[Array], missing: object) -> Array:
        first = np.cumsum([0, *map(len, vocabularies)])[file]
        return pick(
            np.concatenate(vocabularies), np.where(columns[key] >= 0, first + columns[key], -1), missing
        )

    names = [summary.cell_names for summary in summaries]
    step = columns.pop("step")
    columns |= {
        "line": spelled("line", [own.frames for own in names], NO_SITE),
        "module": spelled("module", [strings([site.name for site in own.frames]) for own in names], ""),
        "operator": spelled("operator", [own.operators for own in names], ""),
        "backward": columns["backward"].astype(bool),
        "site": spelled("site", [own.sites for own in names], NO_SITE),
        "kernel": spelled("key", [summary.kernel_keys.name for summary in summaries], ""),
        "kernel_class": spelled("key", [summary.kernel_keys.kernel_class for summary in summaries], ""),
        "step_index": job.first_step_index[file] + step,
        "file": file,
        "rank": job.rank[file],
        "window": job.window[file],
    }
    return frame_of(columns)


@once
def operator_runs(job: Job) -> pd.DataFrame:
    """The cells of kernels and copies, other than those that load data or save a checkpoint.

    `name` is the innermost operator; for a kernel without one, the kernel.
    """
    rows = recorded_cells(job)
    is_work = (rows["key"] >= 0) & (rows["cause"] != Cause.COMM_TRANSFER)
    rows = rows[is_work & ~is_among(rows["phase"].to_numpy(), (Phase.DATA, Phase.CHECKPOINT))]
    keys = kernel_keys_of(job, rows)
    name = (
        keys.full_name
        if job.mode == Mode.CPU
        else np.where(keys.operator != "", keys.operator, keys.full_name)
    )
    return rows.assign(name=name, calls=rows["runs"], device_ns=rows["work_ns"])


def kernel_keys_of(job: Job, rows: pd.DataFrame) -> KernelKeys:
    """For rows that have a `file`, and a `key` in its KernelKeys."""
    keys = [file.summary.kernel_keys for file in job.files]
    first_key = np.cumsum([0, *map(len, keys)])
    return KernelKeys.concat(keys).take(first_key[rows["file"].to_numpy()] + rows["key"].to_numpy())
