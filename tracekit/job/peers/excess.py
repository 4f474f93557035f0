"""How much longer did each rank take over its own work than its baseline peer, and why?"""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from tracekit.job.account.dispatch import host_rows
from tracekit.job.account.syncs import chosen_syncs
from tracekit.job.job import Job, once
from tracekit.job.peers.peers import (
    DEVICE_GAPS,
    DEVICE_WORK,
    HOST_DELAY,
    baseline_steps,
    beside_baseline,
    own_times,
)
from tracekit.job.peers.workload import more_work, slowest_moves_about
from tracekit.model.columns import Array
from tracekit.model.terms import Owner

NAMED_FAULTS = {"data_loading": Owner.DATA_LOADER, "gc_pause": Owner.GC, "checkpoint": Owner.CHECKPOINT}
_HOST_FAULTS = ("host_sync", *NAMED_FAULTS, "host_bound")
FAULTS = ("uneven_work", "extra_work", "slow_kernel", "device_gaps", *_HOST_FAULTS)


@dataclass
class Excess:
    total: Array  # by step index: nanoseconds beyond the baseline, at least 0
    by_fault: Array  # by step index and entry of FAULTS; adds up to the total

    def of(self, *faults: str) -> Array:
        """By step index, the nanoseconds that the given faults explain."""
        return np.asarray(self.by_fault[:, [FAULTS.index(fault) for fault in faults]].sum(axis=1))


@once
def excess(job: Job) -> Excess:
    own, baseline = own_times(job), baseline_steps(job)
    beyond = own - own[baseline]
    total = np.maximum(beyond.sum(axis=1), 0)
    by_part = _positive_shares(beyond) * total[:, None]
    host_shares = _host_fault_shares(job, baseline, beyond[:, HOST_DELAY])
    faults = dict(zip(_HOST_FAULTS, host_shares.T * by_part[:, HOST_DELAY], strict=True))
    faults["device_gaps"] = by_part[:, DEVICE_GAPS]
    faults["slow_kernel"] = by_part[:, DEVICE_WORK]

    # A rank that was given more to do is not slow, so that time is taken from the faults that say it is.
    work = more_work(job)
    uneven_ns = np.where(slowest_moves_about(job), faults["slow_kernel"] - work.extra_ns, work.uneven_ns)
    faults["uneven_work"] = _explained(faults["slow_kernel"], by=uneven_ns)
    faults["slow_kernel"] = faults["slow_kernel"] - faults["uneven_work"]
    faults["extra_work"] = np.zeros(len(total))
    for fault, extra_ns in (("slow_kernel", work.extra_ns), ("host_bound", _host_ns_of_extra_calls(job))):
        moved_ns = _explained(faults[fault], by=extra_ns)
        faults[fault] = faults[fault] - moved_ns
        faults["extra_work"] += moved_ns
    return Excess(total, np.column_stack([faults[fault] for fault in FAULTS]))


def _explained(excess_ns: Array, by: Array) -> Array:
    """The part of an excess that more work explains. Time is not quite in proportion to work, so work that
    explains half of it is taken to explain all.
    """
    return np.where(by >= excess_ns / 2, excess_ns, np.maximum(by, 0))


def _host_ns_of_extra_calls(job: Job) -> Array:
    """By step index, host time in calls to operators that the baseline does not make."""
    rows = sites_by_step(job)
    extra_share = (rows["calls"] - rows["baseline_calls"]).clip(lower=0) / rows["calls"].clip(lower=1)
    extra_ns = job.by_step(rows, extra_share * rows["host_ns"])
    return np.where(more_work(job).extra_ns > 0, extra_ns, 0)


def _positive_shares(differences: Array) -> Array:
    """Each entry's share of its row's positive entries."""
    positive = np.maximum(differences, 0)
    return np.asarray(positive / np.maximum(positive.sum(axis=1, keepdims=True), 1))


@once
def host_ns_by_owner(job: Job) -> Array:
    """Host time, indexed by step index and owner."""
    rows = host_rows(job)
    result = np.zeros((len(own_times(job)), len(Owner)))
    np.add.at(result, (rows["step_index"].to_numpy(), rows["owner"].to_numpy()), rows["host_ns"].to_numpy())
    return result


def _host_fault_shares(job: Job, baseline: Array, extra_idle_ns: Array) -> Array:
    """By step index, how the device's extra idle time divides among the host's faults.

    The device may run dry long after the host was held up. So idle time is shared out by where the host
    spent more than its baseline, and not by where it was when the device stood idle.
    """
    by_owner = host_ns_by_owner(job)
    extra_by_owner = by_owner - by_owner[baseline]
    extra_host_ns = extra_by_owner.sum(axis=1)
    named = extra_by_owner[:, list(NAMED_FAULTS.values())]
    shares = _positive_shares(np.column_stack([named, extra_host_ns - named.sum(axis=1)]))
    shares[shares.sum(axis=1) == 0, -1] = 1

    # Idle time that no slower host explains follows syncs, if the rank makes more of them than its baseline.
    sync_count = job.by_step(chosen_syncs(job), "calls")
    unexplained = 1 - np.clip(extra_host_ns / np.maximum(extra_idle_ns, 1), 0, 1)
    sync_share = np.where(sync_count > sync_count[baseline], unexplained, 0)[:, None]
    return np.column_stack([sync_share, (1 - sync_share) * shares])


def main_fault(job: Job, step_index: Array, but: str = "") -> str:
    """The kind of fault behind most of the excess in the given steps, leaving out the one named by `but`."""
    fault_ns = dict(zip(FAULTS, excess(job).by_fault[step_index].sum(axis=0), strict=True))
    return max((fault for fault in FAULTS if fault != but), key=fault_ns.__getitem__)


@once
def sites_by_step(job: Job) -> pd.DataFrame:
    """`host_ns` and `calls` at each `site` in each step, beside those of its baseline."""
    return beside_baseline(job, host_rows(job), by=["site"], values=["host_ns", "calls"])
