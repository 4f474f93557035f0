"""Tables that summaries cannot give. Each file is read again, and reduced to rows by step."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import pandas as pd

from tracekit.job.counted_steps import job_steps, per_step, weights
from tracekit.job.job import Each, Job
from tracekit.model.activity import Activity
from tracekit.model.columns import Array
from tracekit.model.frames import group_sums

DEVICE_US_MEANING = (
    "The sum of the durations of the kernels and copies that it launched, apart from communication."
)


def summed(keys: Mapping[str, Array], **values: Array | int) -> pd.DataFrame:
    """A file's events as a row of sums for each combination of keys, small enough to leave its worker."""
    rows = pd.DataFrame({**keys, **values}, copy=False)
    return pd.DataFrame(group_sums(rows, np.arange(len(rows)), list(keys), list(values)))


def stacked(*parts: pd.DataFrame) -> pd.DataFrame:
    """Rows of sums with the same keys; what a part lacks is 0."""
    columns = list(dict.fromkeys(name for part in parts for name in part.columns))
    filled = [part for part in parts if len(part)] or parts[:1]
    return pd.concat([part.reindex(columns=columns, fill_value=0) for part in filled], ignore_index=True)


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
    means = per_step(job, job.shown(rows), by, values)
    means[values] /= max(round(job.shown(job_steps(job))["weight"].sum()), 1)  # the ranks with such steps
    return means
