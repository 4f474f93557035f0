"""Which ranks, in which steps, are slower than their peers by more than chance?

Chance does not repeat itself. So a rank is slow if its excess is steady, or returns at one place in the
program, or has a cause that the trace records. `model/device_kinds.py` has the thresholds.
"""

import numpy as np
import pandas as pd

from tracekit.job.account.cpu_use import time_off_core
from tracekit.job.account.gil_waits import gil_waits
from tracekit.job.comparison import is_near_worst
from tracekit.job.counted_steps import counted_step_count, job_steps, mean_step_ns
from tracekit.job.job import Job, once
from tracekit.job.peers.excess import NAMED_FAULTS, excess, host_ns_by_owner, sites_by_step
from tracekit.job.peers.peers import HOST_DELAY, baseline_steps, own_times
from tracekit.job.peers.quick_few import MOST_STEPS
from tracekit.model.arrays import marked
from tracekit.model.columns import Array
from tracekit.model.sites import SiteKind
from tracekit.model.terms import Mode, Owner
from tracekit.model.vocabulary.spans import is_c10d_call

STALL_FACTOR = 2  # a place that takes this many times as long as on the baseline is a stall
_RECORDED_SHARE = 0.05  # of the mean step, in a single step, where the trace records the cause
_NEARLY_STEADY = 0.8  # of the steady share


@once
def slowness_ns(job: Job) -> Array:
    """By step index, the excess that uneven work does not explain."""
    return np.asarray(excess(job).total - excess(job).of("uneven_work"))


@once
def _unexcused_ns(job: Job) -> Array:
    """`slowness_ns`, less what a CPU rank is recorded to have waited longer than its baseline for a core."""
    if job.mode != Mode.CPU:
        return slowness_ns(job)
    off_core_ns = time_off_core(job)["lost_ns"].to_numpy()
    excused_ns = np.maximum(off_core_ns - off_core_ns[baseline_steps(job)], 0)
    return np.asarray(np.maximum(slowness_ns(job) - excused_ns, 0))


@once
def slow_step_indices(job: Job) -> Array:
    steps = job_steps(job)
    slow = _steadily_slow(job) | _stalled_again(job) | _has_recorded_cause(job)
    if job.mode != Mode.CPU:
        slow |= _often_far_behind(job)
    slow &= steps["counted"].to_numpy()
    slow &= ~_held_up_by_a_thread(job, slow)
    rank_total_ns = (slowness_ns(job) * slow * steps["weight"]).groupby(steps["rank"]).transform("sum")
    return np.flatnonzero(slow & is_near_worst(rank_total_ns))


def _held_up_by_a_thread(job: Job, slow: Array) -> Array:
    """All steps of each rank that is slow mostly for its waits for the GIL, which are `gil_contention`'s."""
    rank, wait_ns = job_steps(job)["rank"], job.by_step(gil_waits(job), "wait_ns")
    more_wait_ns = pd.Series((wait_ns - wait_ns[baseline_steps(job)]) * slow).groupby(rank).transform("sum")
    excess_ns = pd.Series(_unexcused_ns(job) * slow).groupby(rank).transform("sum")
    return np.asarray(more_wait_ns > excess_ns / 2)


def _steadily_slow(job: Job) -> Array:
    """All steps of each rank whose excess in most steps is beyond the run's step-to-step variation."""
    steps, device = job_steps(job), job.device
    own_ns = own_times(job).sum(axis=1)
    doubted_ns = (1 - device.compute_weight) * excess(job).of("slow_kernel")
    rows = steps[["rank"]].assign(
        excess_ns=_unexcused_ns(job),
        share=(_unexcused_ns(job) - doubted_ns) / np.maximum(steps["duration_ns"], 1),
        difference_ns=own_ns - own_ns[baseline_steps(job)] - excess(job).of("uneven_work"),
    )
    by_rank = rows[steps["counted"]].groupby("rank")
    usual = by_rank[["excess_ns", "share"]].quantile(1 - MOST_STEPS, interpolation="lower")

    # The typical rank's variation, since a slow rank's own includes that of its fault.
    variation_ns = by_rank["difference_ns"].std().fillna(0).quantile(0.5, interpolation="higher")
    standard_error_ns = variation_ns / np.sqrt((by_rank.size() - 1).clip(lower=1))
    least_ns = np.maximum(device.steady_margin * standard_error_ns, device.jitter_ns)
    least_share = device.steady_share if counted_step_count(job) > 1 else device.single_step_share
    is_steady = (usual["share"] >= least_share) & (usual["excess_ns"] >= least_ns)
    return steps["rank"].isin(usual.index[is_steady]).to_numpy()


def _often_far_behind(job: Job) -> Array:
    """Steps with a large excess, if more than one step has such a rank."""
    steps = job_steps(job)
    far_behind = steps["counted"] & (slowness_ns(job) >= job.device.large_share * steps["duration_ns"])
    return np.asarray(far_behind.to_numpy() & (steps["key"][far_behind].nunique() > 1))


def _most_lost_ns(job: Job, stalls: pd.DataFrame) -> Array:
    """The most that each stall can have cost its rank.

    On the CPU, compute that was quicker than the baseline's is chance, and does not make up for slow Python.
    It may for a stall in torch, which is as often chance.
    """
    step_index = stalls["step_index"].to_numpy()
    net_ns = _unexcused_ns(job)[step_index]
    if job.mode != Mode.CPU:
        return np.asarray(net_ns)
    host_ns = own_times(job)[:, HOST_DELAY] - time_off_core(job)["lost_ns"].to_numpy()
    more_host_ns = (host_ns - host_ns[baseline_steps(job)])[step_index]
    in_python = np.array([site.is_python for site in stalls["site"]], bool)
    return np.where(in_python, np.maximum(net_ns, more_host_ns), net_ns)


@once
def _stalls(job: Job) -> pd.DataFrame:
    """The sites, by counted step, at which a rank spent far longer than its baseline and lost time by it."""
    steps, device = job_steps(job), job.device
    rows = sites_by_step(job)
    rows = rows[rows["host_ns"] >= STALL_FACTOR * rows["baseline_host_ns"]]
    rows = rows.join(steps[["rank", "key", "counted", "duration_ns"]], on="step_index")
    lost_ns = np.minimum(rows["host_ns"] - rows["baseline_host_ns"], _most_lost_ns(job, rows))
    rows = rows.assign(lost_ns=lost_ns, share=lost_ns / rows["duration_ns"].clip(lower=1))
    rows = rows[
        rows["counted"] & (rows["lost_ns"] >= device.short_ns) & (rows["share"] >= device.steady_share)
    ]
    if job.mode == Mode.CPU:  # starting a collective wakes gloo's threads, which then take the core
        rows = rows[np.array([not is_c10d_call(site.name) for site in rows["site"]], bool)]
    return rows


def _stalled_again(job: Job) -> Array:
    """Steps with a stall at a site where some rank stalls in most steps, or one rank stalls long twice."""
    steps, device, stalls = job_steps(job), job.device, _stalls(job)
    stalled_steps = stalls.groupby("site", sort=False)["key"].transform("nunique")
    in_most_steps = stalled_steps >= max(MOST_STEPS * counted_step_count(job), 2)
    long = stalls[(stalls["lost_ns"] >= device.jitter_ns) & (stalls["share"] >= device.large_share)]
    repeated = long.groupby(["site", "rank"], sort=False)["key"].transform("nunique") > 1
    stalled = np.concatenate([stalls["step_index"][in_most_steps], long["step_index"][repeated]])
    return marked(stalled.astype(int), len(steps))


def _has_recorded_cause(job: Job) -> Array:
    """Steps in which a rank did something that its baseline did not do, or hardly did."""
    steps, device, found = job_steps(job), job.device, excess(job)
    noticeable_ns = _RECORDED_SHARE * mean_step_ns(job)
    result = found.of("extra_work") >= max(noticeable_ns, device.jitter_ns)

    by_owner = host_ns_by_owner(job)
    on_baseline = by_owner[baseline_steps(job)]
    for fault, owner in NAMED_FAULTS.items():
        # On the CPU a loader's workers compete for the cores, so one late batch is chance.
        if job.mode == Mode.CPU and fault == "data_loading":
            continue
        # Where the baseline does the same, a rank may just have lost its core in the middle of it.
        least_ns = np.maximum(
            noticeable_ns, np.where(on_baseline[:, owner] > 0, device.jitter_ns, device.short_ns)
        )
        stands_out = by_owner[:, owner] >= STALL_FACTOR * on_baseline[:, owner]
        result |= stands_out & (found.of(fault) >= least_ns)

    stalls = _stalls(job)
    is_annotation = np.array([site.kind == SiteKind.SPAN for site in stalls["site"]], bool)
    alone = stalls[
        is_annotation & (stalls["baseline_host_ns"] == 0) & (stalls["lost_ns"] >= device.jitter_ns)
    ]
    in_python = by_owner[alone["step_index"], Owner.PYTHON] >= alone["lost_ns"]
    return np.asarray(result | marked(alone["step_index"][in_python].to_numpy(), len(steps)))


def close_behind(job: Job, slow: Array, cause: str) -> list[int]:
    """Other GPU ranks with the same fault in a milder form. They would be the next to hold up the rest."""
    if job.mode != Mode.GPU:
        return []
    steps = job_steps(job)
    per_step_ns = (excess(job).of(cause) * steps["weight"]).groupby(steps["rank"]).sum()
    others = per_step_ns.drop(steps["rank"].iloc[slow].unique()).sort_values(ascending=False)
    least_ns = _NEARLY_STEADY * job.device.steady_share * mean_step_ns(job)
    return [int(rank) for rank in others.index[others >= least_ns]]
