"""Did a rank take longer than its baseline because it was given more to do?

The operators' calls and shapes show that directly. Without shapes, it shows in who is slowest: a slow device
stays where it is, while long sequences go to another rank in every step.
"""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from tracekit.job.comm.stages import peer_groups
from tracekit.job.counted_steps import job_steps
from tracekit.job.job import Job, once
from tracekit.job.peers.peers import DEVICE_WORK, baseline_steps, own_times, peer_codes
from tracekit.job.peers.side_by_side import operators_beside
from tracekit.model.columns import Array
from tracekit.model.terms import Phase
from tracekit.model.vocabulary.spans import shapes_may_hide_work

_LEAST_IN_TRAINING = 0.25  # of the time in extra calls. Training spends over half of it after forward.
_MOST_THAT_STAYS = 0.5  # of the spread of compute; a rank with more of it in every step is slow


@dataclass
class MoreWork:
    """Device time beyond the baseline's, in nanoseconds by step index."""

    uneven_ns: Array  # explained by a larger share of the training
    extra_ns: Array  # in calls that have no backward, such as evaluation or logging


@once
def operators_by_step(job: Job) -> pd.DataFrame:
    return operators_beside(job, baseline_steps(job))


def _is_training(rows: pd.DataFrame) -> "pd.Series[bool]":
    """Which rows of `operators_by_step` cannot be evaluation or logging.

    The optimizer's phase starts where backward ends, so it also holds any metric that is computed there. A
    larger share of the update shows as more calls of operators that the baseline runs too.
    """
    updates = (rows["phase"] == Phase.OPTIMIZER) & (rows["baseline_calls"] > 0)
    return (rows["phase"] == Phase.BACKWARD) | updates


@once
def more_work(job: Job) -> MoreWork:
    rows = operators_by_step(job)
    calls = job.by_step(rows, "calls")
    makes_more_calls = calls > calls[baseline_steps(job)]  # and not just other ones
    more_calls_ns = job.by_step(rows, "more_calls_ns") * makes_more_calls
    in_training_ns = job.by_step(rows, rows["more_calls_ns"] * _is_training(rows))
    trains_more = in_training_ns >= _LEAST_IN_TRAINING * more_calls_ns
    larger_inputs_ns = job.by_step(rows, "larger_inputs_ns")
    return MoreWork(
        uneven_ns=larger_inputs_ns + np.where(trains_more, more_calls_ns, 0),
        extra_ns=np.where(trains_more, 0, more_calls_ns),
    )


@once
def slowest_moves_about(job: Job) -> Array:
    """By step index, whether among its peers the most compute falls to a different rank from step to step."""
    steps = job_steps(job)
    compute_ns = pd.Series(own_times(job)[:, DEVICE_WORK])
    above_mean = compute_ns / compute_ns.groupby(peer_codes(job)).transform("mean").clip(lower=1) - 1
    stage = peer_groups(job)[steps["file"].to_numpy()]
    counted = steps.assign(above_mean=above_mean, stage=stage)[steps["counted"]]

    def in_most_steps(by_step: "pd.Series[float]", *levels: str) -> "pd.Series[float]":
        return by_step.groupby(list(levels)).quantile(0.25, interpolation="lower")

    spread = in_most_steps(counted.groupby(["stage", "key"])["above_mean"].max(), "stage")
    by_rank = in_most_steps(counted.set_index(["stage", "rank"])["above_mean"], "stage", "rank")
    stays = by_rank.groupby("stage").max()
    moving = spread.index[(spread >= job.device.uneven_spread) & (stays < _MOST_THAT_STAYS * spread)]
    return np.isin(stage, moving) & (not _slower_at_equal_work(job))


def _slower_at_equal_work(job: Job) -> bool:
    """Whether the shapes show that most of the time beyond the baselines went into work of the same size."""
    rows = operators_by_step(job)
    beyond_ns = (rows["device_ns"] - rows["baseline_device_ns"]).clip(lower=0)
    hiding = [name for name in rows["name"].unique() if shapes_may_hide_work(name)]
    is_equal = (rows["size_ratio"] <= 1) & ~rows["name"].isin(hiding)
    return bool(beyond_ns[is_equal].sum() > beyond_ns.sum() / 2)
