"""Parts of the account. Each nanosecond is claimed by one finding, so no time is counted twice.

A part is some rows of `cells(job)`, with their index. Its `share` column says how much it holds of what was
still unclaimed in each cell, and its amounts are scaled to that.
"""

from collections.abc import Sequence
from typing import TypeAlias

import numpy as np
import pandas as pd

from tracekit.job.counted_steps import per_rank
from tracekit.job.job import Job
from tracekit.model.arrays import is_among
from tracekit.model.columns import Array
from tracekit.model.terms import HOST_CAUSES, Cause, Owner
from tracekit.replay.cells import scaled_cells
from tracekit.replay.simulate import Edit, Replay

Share: TypeAlias = "float | Array | pd.Series[float]"  # one for all cells, or one for each

_AMOUNTS = ["share", "time_ns", "work_ns", "host_ns", "profiler_ns", "stall_ns", "calls", "flops", "bytes"]


def part_of(cells: pd.DataFrame, share: Share) -> pd.DataFrame:
    share = np.broadcast_to(np.clip(np.nan_to_num(share), 0, 1), len(cells))
    rows = np.flatnonzero(share)
    kept = cells.take(rows)
    if (share[rows] == 1).all():
        return kept
    scaled = pd.DataFrame(kept[_AMOUNTS].to_numpy(float) * share[rows, None], kept.index, _AMOUNTS)
    return pd.concat([kept.drop(columns=_AMOUNTS), scaled], axis=1)


def without(cells: pd.DataFrame, claim: pd.DataFrame | None) -> pd.DataFrame:
    """What the claim leaves of the cells."""
    if claim is None or not len(claim) or not len(cells):
        return cells
    claimed = np.bincount(claim.index, claim["share"], cells.index.max() + 1)[cells.index]
    return part_of(cells, 1 - claimed).assign(share=1.0)


def caused_by(cells: pd.DataFrame, *causes: Cause) -> pd.DataFrame:
    return cells[is_among(cells["cause"].to_numpy(), causes)]


def owned_by(cells: pd.DataFrame, *owners: Owner) -> pd.DataFrame:
    """The host time of these owners, without the device work that they launched."""
    on_host = is_among(cells["cause"].to_numpy(), HOST_CAUSES)
    return cells[on_host & is_among(cells["owner"].to_numpy(), owners)]


def spread_over(
    job: Job,
    cells: pd.DataFrame,
    wanted_ns: Array,
    offers: Sequence[Share] = (1,),
    *,
    amount: str = "time_ns",
) -> Array:
    """For time that is known only by its step index: the share of each cell's `amount` that makes it up.

    Each of the `offers` says up to which share it may be taken. The next is used where that is not enough.
    """
    ns, taken = cells[amount].to_numpy(), np.zeros(len(cells))
    for offer in offers:
        free = np.maximum(np.asarray(offer) - taken, 0)
        missing_ns = wanted_ns - job.by_step(cells, taken * ns)
        needed = np.clip(missing_ns / np.maximum(job.by_step(cells, free * ns), 1), 0, 1)
        taken += free * needed[cells["step_index"]]
    return taken


def transfers_of(job: Job, cells: pd.DataFrame, collectives: pd.DataFrame, column: str) -> pd.DataFrame:
    """The exposed transfers that a column of some rows of `collective_costs(job)` stands for."""
    transfers = caused_by(cells, Cause.COMM_TRANSFER)
    return part_of(transfers, spread_over(job, transfers, job.by_step(collectives, column)))


def on_thread(job: Job, cells: pd.DataFrame) -> pd.DataFrame:
    """What the training thread runs itself, with its time for that as `thread_ns`."""
    cells = caused_by(cells, *job.device.thread_causes)
    return cells.assign(thread_ns=np.maximum(cells["host_ns"], cells["work_ns"]))


def mean_time_ns(job: Job, cells: pd.DataFrame) -> float:
    """The cells' part of the step, as a mean over all ranks."""
    return float(per_rank(job, cells, "time_ns").mean())


def removed(replay: Replay, claim: pd.DataFrame) -> Edit:
    """The edit that takes a part out of the step. The profiler's own cost stays, since no fix removes it."""
    own_share = 1 - claim["profiler_ns"].to_numpy() / np.maximum(claim["host_ns"].to_numpy(), 1)
    gone = np.bincount(claim.index, claim["share"].to_numpy() * own_share)
    rows = np.flatnonzero(gone)
    return scaled_cells(replay, pd.DataFrame(index=rows), 1 - gone[rows].clip(0, 1))
