"""Tables that summaries cannot give. Each file is read again, and reduced to rows by step."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd

from tracekit.job.counted_steps import job_steps, weights
from tracekit.job.job import Each, Job
from tracekit.model.activity import Activity
from tracekit.model.frames import group_sums

DEVICE_US_MEANING = (
    "The sum of the durations of the kernels and copies that it launched, apart from communication."
)


def from_files(
    job: Job, each: Each, files: list[int], function: Callable[..., pd.DataFrame], *arguments: Any
) -> pd.DataFrame:
    """The rows of some of the job's files, with `file`, `rank` and `window`."""
    parts = each([job.files[index] for index in files], function, *arguments)
    filled = [
        part.assign(file=index, rank=job.rank[index], window=job.window[index])
        for index, part in zip(files, parts, strict=True)
        if len(part)
    ]
    return pd.concat(filled, ignore_index=True) if filled else pd.DataFrame()


def counted(job: Job, each: Each, function: Callable[[Activity], pd.DataFrame]) -> pd.DataFrame:
    """The chosen ranks' rows in counted steps. Their `step`, a place in the file, becomes a `step_index`."""
    rows = from_files(job, each, job.shown_files, function)
    if not len(rows):
        return rows
    rows["step_index"] = np.where(rows["step"] >= 0, job.first_step_index[rows["file"]] + rows["step"], -1)
    return rows.iloc[np.flatnonzero(weights(job, rows["step_index"]))]


def averaged(job: Job, rows: pd.DataFrame, by: list[str], values: list[str]) -> pd.DataFrame:
    """The mean of each of `values` per chosen rank and counted step."""
    steps = job_steps(job)
    counts = np.append(steps["counted"] & steps["rank"].isin(job.shown_ranks), False)
    chosen = np.flatnonzero(counts[rows["step_index"].to_numpy(np.int64)])
    return pd.DataFrame(group_sums(rows, chosen, by, values, np.full(len(chosen), 1 / max(counts.sum(), 1))))
