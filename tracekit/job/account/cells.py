"""The account: where every nanosecond of every step went. The tables of time are views of it."""

import numpy as np
import pandas as pd

from tracekit.job.comm.waits import held_up
from tracekit.job.job import Job, once
from tracekit.job.recorded_cells import first_cell, kernel_keys_of, recorded_cells
from tracekit.model.arrays import sum_by
from tracekit.model.columns import Array
from tracekit.model.frames import frame_of
from tracekit.model.terms import Cause, Phase
from tracekit.summary.cells import AMOUNTS


@once
def cells(job: Job) -> pd.DataFrame:
    """One row for each cell, numbered from 0. `Cells` describes the amounts. The keys are:

    `step_index`, `file`, `rank`, `window`.
    `phase`, `cause`, `owner`: codes of Phase, Cause and Owner.
    `line`: a Site, or NO_SITE. `module`: its path, or ''. `operator`: the one that the program called, or ''.
    `backward`: whether the cell is the backward of that operator. All three are then those of the forward.
    `site`: what the host itself ran: an operator, else an annotation, a line, or the calls around it.
    `kernel`, `kernel_class`: of device work, else ''. `key` is its row in the file's KernelKeys, or -1.
    """
    columns = {name: np.asarray(column) for name, column in recorded_cells(job).items()}
    bubble_ns, wait_ns = _held_ns(job)
    bubbles, waits = np.flatnonzero(bubble_ns), np.flatnonzero(wait_ns)

    # A wait is a further cell, with the place of its collective.
    own_count = len(wait_ns)
    row = np.concatenate([np.arange(own_count), bubbles, waits])
    result = {str(name): column[row] for name, column in columns.items()}
    for amount in AMOUNTS:
        result[amount][own_count:] = 0
    result["cause"][own_count:] = np.repeat(
        [Cause.PIPELINE_BUBBLE, Cause.COMM_WAIT], [len(bubbles), len(waits)]
    )
    transfer_ns = columns["time_ns"] - bubble_ns - wait_ns
    result["time_ns"] = np.concatenate([transfer_ns, bubble_ns[bubbles], wait_ns[waits]])
    return frame_of(result)


@once
def launched_work(job: Job) -> pd.DataFrame:
    """The cells of kernels and copies. `forward_ns` and `backward_ns` split their `work_ns` by phase."""
    rows = cells(job)
    rows = rows[(rows["work_ns"] > 0) & (rows["cause"] != Cause.COMM_TRANSFER)]
    backward_ns = rows["work_ns"] * (rows["backward"] | (rows["phase"] == Phase.BACKWARD))
    return rows.assign(forward_ns=rows["work_ns"] - backward_ns, backward_ns=backward_ns)


@once
def kernel_cells(job: Job) -> pd.DataFrame:
    """The cells of all device work, in the terms of the `kernels` table: `operator` is the innermost."""
    rows = cells(job)
    rows = rows[(rows["key"] >= 0) & (rows["work_ns"] + rows["kernels"] > 0)]
    keys = kernel_keys_of(job, rows).arrays()
    keys["class"] = keys.pop("kernel_class")
    amounts = {"duration_ns": "work_ns", "calls": "kernels", "rank": "rank", "step_index": "step_index"}
    return frame_of(keys | {name: rows[column].to_numpy() for name, column in amounts.items()})


def _held_ns(job: Job) -> tuple[Array, Array]:
    """Of each recorded cell, the time in a pipeline bubble, and that in any other wait for a peer."""
    bubble_ns, held_ns = [], []
    for index, (file, count) in enumerate(zip(job.files, np.diff(first_cell(job)), strict=True)):
        exposed = file.summary.exposed
        in_bubble, in_any_wait = held_up(job, index)
        bubble_ns.append(sum_by(exposed.cell, in_bubble.covered(exposed.start, exposed.end), count))
        held_ns.append(sum_by(exposed.cell, in_any_wait.covered(exposed.start, exposed.end), count))
    return np.concatenate(bubble_ns), np.concatenate(held_ns) - np.concatenate(bubble_ns)
