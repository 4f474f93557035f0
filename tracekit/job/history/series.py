"""The step logs of all ranks as one series, and the table that shows them."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from tracekit.model.columns import Array
from tracekit.model.table import Table

PARTS = ("data", "forward", "backward", "optimizer", "checkpoint", "other")
PART_COLUMNS = [f"{part}_us" for part in PARTS]
# Rows over which the usual step is taken. Spikes that come at least every third step cannot move its median.
_LEVEL_ROWS = 15

STEP_HISTORY = Table(
    "step_history",
    "Every step of every rank but step 0, by the host's clock. In a long job, old steps share a row.",
    {
        "rank": "The rank.",
        "step": "The step, or the first of those in the row.",
        "steps": "How many steps the row holds. The times are then means per step.",
        "elapsed_us": "When it began, from the start of the first logged step.",
        "duration_us": "From the end of one update to the end of the next.",
        "data_us": "Waiting for a DataLoader on the training thread.",
        "forward_us": "What leads up to a backward pass since the last batch: the forward pass, and any code "
        "beside it.",
        "backward_us": "Backward passes, with any wait for the gradients of other ranks.",
        "optimizer_us": "The optimizer's step.",
        "checkpoint_us": "Saving a checkpoint on the training thread.",
        "other_us": "The rest, such as clipping, logging or evaluation.",
        "slowest_us": "The longest of the row's steps.",
        "profiled": "Whether a profiler slowed any of them.",
        "evaluated": "Whether `model.eval()` was called in any of them.",
    },
    "There is no step log. `tracekit collect` keeps one in its folder, unless given --no-step-log.",
)


@dataclass(frozen=True)
class Series:
    """The job's steps: for each row of the logs, the median over the ranks."""

    by_rank: pd.DataFrame  # all logs, with `rank`, `other_us`, and `row`, which is an index into `rows` or -1
    rows: pd.DataFrame  # only rows that no profiler slowed throughout, with `level_us`, the usual step there
    total_us: float  # of all logged steps
    last_step: int
    on_accelerator: bool

    def column(self, name: str) -> Array:
        return self.rows[name].to_numpy()

    @cached_property
    def rank_count(self) -> int:
        return int(self.by_rank["rank"].nunique())

    def has_row_for(self, steps: Array) -> Array:
        """Profiled steps have none, nor has the time after the last step."""
        starts, counts = self.column("step"), self.column("steps")
        row = np.searchsorted(starts, steps, "right") - 1
        return np.asarray((row >= 0) & (steps < (starts + counts)[row]))


def series_of(logs: Mapping[int, pd.DataFrame], on_accelerator: bool) -> Series | None:
    logs = {rank: log for rank, log in logs.items() if len(log)}
    if not logs:
        return None
    by_rank = pd.concat([log.assign(rank=rank) for rank, log in logs.items()], ignore_index=True)
    by_rank["other_us"] = (by_rank["duration_us"] - by_rank[PART_COLUMNS[:-1]].sum(axis=1)).clip(lower=0)

    # Ranks that are read at different times may have merged different rows. The furthest one decides.
    furthest = max(logs.values(), key=lambda log: int(log["step"].iloc[-1]))
    same_rows = by_rank.groupby(["step", "steps"])
    medians = same_rows[["duration_us", "median_us", "slowest_us"]].median()
    # A rank that records nothing still waits for those that do.
    job_rows = furthest[["step", "steps", "slowest_step"]].join(
        medians.join(same_rows[["profiled", "evaluated"]].max()), on=["step", "steps"]
    )
    rows = job_rows[job_rows["profiled"] < job_rows["steps"]].reset_index(drop=True)
    usual = rows["median_us"].rolling(_LEVEL_ROWS, center=True, min_periods=1).median()
    rows["level_us"] = usual.where(rows["steps"] == 1, rows["median_us"])
    keys = ["step", "steps"]
    by_rank["row"] = pd.MultiIndex.from_frame(rows[keys]).get_indexer(pd.MultiIndex.from_frame(by_rank[keys]))
    last_step = int(furthest["step"].iloc[-1] + furthest["steps"].iloc[-1]) - 1
    return Series(by_rank, rows, float(job_rows["duration_us"].sum()), last_step, on_accelerator)


def weighted_median(values: Array, weights: Array) -> float:
    order = np.argsort(values)
    below = np.cumsum(weights[order])
    return float(values[order][np.searchsorted(below, below[-1] / 2)])


def step_history(series: Series | None) -> pd.DataFrame:
    if series is None:
        return STEP_HISTORY.frame()
    logs = series.by_rank
    # Each step begins as the one before ends, which serves where a spreadsheet has rounded the start times.
    earlier_steps_us = logs.groupby("rank")["duration_us"].cumsum() - logs["duration_us"]
    return STEP_HISTORY.frame(
        logs.assign(
            **{column: logs[column] / logs["steps"] for column in ("duration_us", *PART_COLUMNS)},
            elapsed_us=((logs["start_ms"] - logs["start_ms"].min()) * 1000.0).fillna(earlier_steps_us),
            slowest_us=logs["slowest_us"].astype(float),
            profiled=logs["profiled"] > 0,
            evaluated=logs["evaluated"] > 0,
        )
    )
