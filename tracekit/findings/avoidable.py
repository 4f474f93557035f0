"""What the rules about avoidable work share: its rows, their means, and the edit that takes it out."""

import numpy as np
import pandas as pd

from tracekit.job.job import Job, once
from tracekit.model.arrays import group
from tracekit.model.terms import Cause
from tracekit.replay.edits import caused_by
from tracekit.replay.simulate import Edit, Replay
from tracekit.summary.avoidable.rows import ON_DEVICE, Reason


@once
def _all_rows(job: Job) -> pd.DataFrame:
    return job.gather("avoidable")


def avoidable(job: Job, *reasons: Reason) -> pd.DataFrame:
    """The rows of all files that have one of the reasons."""
    rows = _all_rows(job)
    return rows[rows["reason"].isin(reasons)]


def costliest_detail(rows: pd.DataFrame) -> str:
    """The `detail` under which most of the rows' time stands."""
    return str(rows.groupby("detail")["time_ns"].sum().idxmax())


def without(replay: Replay, rows: pd.DataFrame) -> Edit:
    """Takes each row's `saved_ns` from the labels of its step, call path and owner, in proportion."""
    labels = replay.labels
    on_device = caused_by(replay, Cause.COMPUTE, Cause.MEMORY)
    candidates = np.flatnonzero(on_device | caused_by(replay, Cause.HOST_DISPATCH))
    owner = np.where(on_device, ON_DEVICE, labels.owner)
    keys = {"step_index": labels.step, "path": labels.path, "owner": owner}
    place, first = group(*(np.append(values[candidates], rows[name]) for name, values in keys.items()))
    of_label, of_row = np.split(place, [len(candidates)])

    label_ns = np.maximum(replay.graph.label_ns[candidates], 0)
    total_ns = np.bincount(of_label, weights=label_ns, minlength=len(first))
    saved_ns = np.bincount(of_row, weights=rows["saved_ns"], minlength=len(first))
    factor = np.ones(len(labels))
    factor[candidates] = 1 - np.minimum(saved_ns / np.maximum(total_ns, 1), 1)[of_label]
    return Edit(factor)
