"""Parts of the account. Each nanosecond is claimed by one finding, so no time is counted twice.

A part is some rows of `cells(job)`, with their index. Its `share` column says how much it holds of what was
still unclaimed in each cell, and its amounts are scaled to that.
"""

import numpy as np
import pandas as pd

from tracekit.job.counted_steps import job_steps, per_rank
from tracekit.job.job import Job
from tracekit.model.arrays import is_among
from tracekit.model.columns import Array
from tracekit.model.terms import HOST_CAUSES, Cause, Owner
from tracekit.replay.cells import scaled_cells
from tracekit.replay.simulate import Edit, Replay

_AMOUNTS = ["share", "time_ns", "work_ns", "host_ns", "profiler_ns", "stall_ns", "calls", "flops", "bytes"]


def part_of(cells: pd.DataFrame, share: "float | Array | pd.Series[float]") -> pd.DataFrame:
    """A share of the cells: one for all, or one for each."""
    share = np.broadcast_to(np.clip(np.nan_to_num(share), 0, 1), len(cells))
    kept = cells[share > 0]
    return kept.assign(**{name: kept[name].to_numpy() * share[share > 0] for name in _AMOUNTS})


def without(cells: pd.DataFrame, claim: pd.DataFrame | None) -> pd.DataFrame:
    """What the claim leaves of the cells."""
    if claim is None:
        return cells
    claimed = claim["share"].groupby(level=0).sum().reindex(cells.index, fill_value=0)
    return part_of(cells, 1 - claimed).assign(share=1.0)


def caused_by(cells: pd.DataFrame, *causes: Cause) -> pd.DataFrame:
    return cells[is_among(cells["cause"].to_numpy(), causes)]


def owned_by(cells: pd.DataFrame, *owners: Owner) -> pd.DataFrame:
    """The host time of these owners, without the device work that they launched."""
    on_host = is_among(cells["cause"].to_numpy(), HOST_CAUSES)
    return cells[on_host & is_among(cells["owner"].to_numpy(), owners)]


def spread_over(job: Job, cells: pd.DataFrame, rows: pd.DataFrame, column: str) -> pd.DataFrame:
    """For time that is known only by its step: as much of each step's cells, in proportion to their times."""
    wanted_ns, held_ns = sum_by_step(job, rows, column), sum_by_step(job, cells, "time_ns")
    return part_of(cells, (wanted_ns / np.maximum(held_ns, 1))[cells["step_index"]])


def sum_by_step(job: Job, rows: pd.DataFrame, column: str) -> Array:
    """A column's sum for each step index."""
    return np.bincount(rows["step_index"] + 1, rows[column].fillna(0), len(job_steps(job)) + 1)[1:]


def mean_time_ns(job: Job, cells: pd.DataFrame) -> float:
    """The cells' part of the step, as a mean over all ranks."""
    return float(per_rank(job, cells, "time_ns").mean())


def removed(replay: Replay, claim: pd.DataFrame) -> Edit:
    """The edit that takes a part out of the step. The profiler's own cost stays, since no fix removes it."""
    own_share = 1 - claim["profiler_ns"] / claim["host_ns"].clip(lower=1)
    gone = (claim["share"] * own_share).groupby(level=0).sum().clip(0, 1)
    return scaled_cells(replay, gone.to_frame(), 1 - gone.to_numpy())
