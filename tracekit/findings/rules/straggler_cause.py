"""What makes a straggler slow: the reason, the numbers beside its peers', the lines, and the fix."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from tracekit.findings import advice
from tracekit.findings.claims import owned_by
from tracekit.findings.remedy import sentences
from tracekit.findings.slow_workers import slow_workers
from tracekit.findings.wording import at_site, quoted
from tracekit.job.account.ledger import cause_times
from tracekit.job.account.syncs import chosen_syncs
from tracekit.job.account.user_lines import LineTime, costliest_lines
from tracekit.job.counted_steps import job_steps, per_rank
from tracekit.job.job import Job
from tracekit.job.peers.excess import NAMED_FAULTS, excess, host_ns_by_owner, sites_by_step
from tracekit.job.peers.peers import baseline_steps
from tracekit.job.peers.slow_ranks import STALL_FACTOR
from tracekit.job.peers.workload import operators_by_step
from tracekit.model.columns import Array
from tracekit.model.sites import SiteKind
from tracekit.model.terms import Cause, Mode, Owner
from tracekit.tables.device.kernels import kernels_by_rank
from tracekit.text import duration, plural

_LEAST_OF_THE_EXCESS = 0.03  # a line with less may differ between ranks by sampling alone

_FOR_A_STALL = (
    "Move that code off the training thread: into the DataLoader's workers if it prepares data, or to a "
    "background thread if it logs or waits for I/O."
)
_FOR_EXTRA_WORK = (
    "If this is evaluation or logging, move it to a separate process, or do it far less often. Sharing it "
    "among all ranks saves most of the time, but not all."
)


@dataclass(frozen=True)
class Culprits:
    """The slow ranks that share a cause, with the words that agree with their number."""

    steps: Array  # the step indices in which they are slow
    ranks: list[int]
    rotates: bool  # a different one is slow in each step, so sentences speak of "the slow rank"
    excess: pd.DataFrame  # their part of the account beyond their peers'

    def verb(self, singular: str, plural: str) -> str:
        return singular if self.rotates or len(self.ranks) == 1 else plural

    def they(self, singular: str, plural: str) -> str:
        """`it waits` or `they wait`."""
        return self.verb(f"it {singular}", f"they {plural}")

    @property
    def their(self) -> str:
        return self.verb("its", "their")


@dataclass(frozen=True)
class Explanation:
    reason: str  # completes "Rank 2 delays the other ranks by 80 ms per step ..."
    evidence: str
    advice: str
    sites: tuple[LineTime, ...] = ()


def explain(job: Job, cause: str, culprits: Culprits) -> Explanation:
    if cause in NAMED_FAULTS:
        return _named_fault(job, cause, culprits)
    explainers = {
        "extra_work": _extra_work,
        "slow_kernel": _slow_device,
        "device_gaps": _idle_device,
        "host_sync": _extra_syncs,
        "host_bound": _slow_host,
    }
    return explainers[cause](job, culprits)


def _spends(job: Job, culprits: Culprits, own_ns: float, baseline_ns: float, on_what: str) -> str:
    """`It spends 84.0 ms per step in augment_batch; its peers spend 200 us.`"""
    steps = job_steps(job)
    in_every_step = len(culprits.steps) == (steps["counted"] & steps["rank"].isin(culprits.ranks)).sum()
    own = duration(own_ns / 1000)
    if in_every_step:
        opening = f"{culprits.they('spends', 'spend').capitalize()} {own} per step"
    else:
        opening = f"In a slow step {culprits.they('spends', 'spend')} {own}"
    theirs = duration(baseline_ns / 1000) if baseline_ns >= 1 else "none"
    return f"{opening} {on_what}; {culprits.their} peers spend {theirs}."


def _compared(job: Job, culprits: Culprits, by_step_ns: Array, on_what: str) -> str:
    baseline = baseline_steps(job)[culprits.steps]
    return _spends(job, culprits, by_step_ns[culprits.steps].mean(), by_step_ns[baseline].mean(), on_what)


def _named_fault(job: Job, cause: str, culprits: Culprits) -> Explanation:
    owner, their = NAMED_FAULTS[cause], culprits.their
    excess_cells, workers = owned_by(culprits.excess, owner), None
    if cause == "data_loading":
        workers = slow_workers(
            job, culprits.ranks, per_rank(job, excess_cells, "host_ns")[culprits.ranks].mean()
        )
        doing, on_what = f"{culprits.they('waits', 'wait')} for data", "waiting for the data loader"
        fix = sentences(
            f"Check {their} storage and data shard.", workers.advice if workers else advice.for_loader(job)
        )
    elif cause == "gc_pause":
        doing, on_what = f"{culprits.they('collects', 'collect')} garbage", "in garbage collection"
        fix = advice.for_gc(job)
    else:
        doing, on_what = f"{culprits.they('saves', 'save')} a checkpoint", "saving"
        fix = advice.for_checkpoint(job)
    return Explanation(
        reason=f"while {doing}{workers.place if workers else ''}",
        evidence=sentences(
            _compared(job, culprits, host_ns_by_owner(job)[:, owner], on_what),
            workers.evidence if workers else "",
        ),
        advice=fix,
        sites=workers.sites if workers and workers.sites else costliest_lines(job, excess_cells, "host_ns"),
    )


def _extra_work(job: Job, culprits: Culprits) -> Explanation:
    rows = operators_by_step(job)
    rows = rows[rows["step_index"].isin(culprits.steps)]
    extra_calls = (rows["calls"] - rows["baseline_calls"]).sum() / len(culprits.steps)
    costliest = str(rows.groupby("name")["more_calls_ns"].sum().idxmax())
    extra_ns = excess(job).of("extra_work")[culprits.steps].mean()
    # A GPU runs beside its host, so their times cannot be added.
    timed = culprits.excess.assign(ns=np.maximum(culprits.excess["host_ns"], culprits.excess["work_ns"]))
    return Explanation(
        reason=f"with work that only {culprits.they('does', 'do')}",
        evidence=f"In a slow step {culprits.they('runs', 'run')} {max(extra_calls, 1):,.0f} more operators "
        f"than {culprits.their} peers, outside backward, which take {duration(extra_ns / 1000)}. "
        f"The costliest is {quoted(costliest)}.",
        advice=_FOR_EXTRA_WORK,
        sites=costliest_lines(job, timed, "ns"),
    )


def _slow_device(job: Job, culprits: Culprits) -> Explanation:
    rows = kernels_by_rank(job)
    rows = rows[rows["rank"].isin(culprits.ranks) & (rows["class"] != "communication")]
    by_name = rows.groupby("name")[["excess_us", "per_step_us"]].sum()
    shares = by_name / by_name.sum().clip(lower=1e-3)
    # A kernel that is most of the compute anyway also has most of a slow device's excess.
    standing_out = shares[(shares["excess_us"] > 0.5) & (shares["per_step_us"] < 0.5)]
    if len(standing_out):
        return _slow_kernel(job, culprits, rows[rows["name"] == standing_out.index[0]].iloc[0])

    times = cause_times(job)
    extra_ns = (times - times[baseline_steps(job)])[culprits.steps].sum(axis=0)
    if extra_ns[Cause.MEMORY] > extra_ns[Cause.COMPUTE]:
        return Explanation(
            reason=f"because {culprits.their} memory copies take longer",
            evidence=_compared(job, culprits, times[:, Cause.MEMORY], "in copies that nothing hides"),
            advice="Compare the ranks' copies with `--show copies`. If their sizes are equal, check the PCIe "
            "link and the NUMA node of that GPU with `nvidia-smi topo -m`.",
        )
    if job.mode == Mode.GPU:
        gpus = culprits.verb("that GPU's", "those GPUs'")
        check = f"Check {gpus} clocks and temperature with `nvidia-smi -q -d CLOCK,PERFORMANCE`."
    else:
        check = f"Check whether other processes share {culprits.their} cores."
    no_shapes = "The traces hold no shapes, so also check that no rank gets larger batches."
    return Explanation(
        reason=f"because {culprits.they('computes', 'compute')} more slowly",
        evidence=_compared(job, culprits, times[:, Cause.COMPUTE], "computing"),
        advice=sentences(check, "" if "shapes" in job.features else no_shapes),
    )


def _slow_kernel(job: Job, culprits: Culprits, kernel: "pd.Series[float]") -> Explanation:
    name, operator = str(kernel["name"]), str(kernel["operator"] or kernel["name"])
    return Explanation(
        reason=f"because {quoted(name)} takes longer there",
        evidence=f"On rank {kernel['rank']} one run of it takes {duration(kernel['mean_us'])}; on its peers "
        f"it takes {duration(kernel['peers_mean_us'])}.",
        advice=f"Only this kernel is slow, so compare what {quoted(operator)} is given on each rank, such as "
        "sizes and repeated indices.",
        sites=costliest_lines(job, culprits.excess[culprits.excess["kernel"] == name], "work_ns"),
    )


def _idle_device(job: Job, culprits: Culprits) -> Explanation:
    return Explanation(
        reason=f"because {culprits.their} {culprits.verb('GPU stands', 'GPUs stand')} idle with work queued",
        evidence=_compared(job, culprits, cause_times(job)[:, Cause.DEVICE_GAP], "in such gaps"),
        advice=advice.SHARED_GPU,
    )


def _extra_syncs(job: Job, culprits: Culprits) -> Explanation:
    syncs = chosen_syncs(job)
    idle_ns = cause_times(job)[:, Cause.HOST_DISPATCH]
    return Explanation(
        reason=f"with host syncs that only {culprits.they('makes', 'make')}",
        evidence=_compared(job, culprits, idle_ns, "with the GPU waiting for the CPU"),
        advice=advice.for_syncs(job),
        sites=costliest_lines(job, syncs[syncs["step_index"].isin(culprits.steps)], "refill_ns"),
    )


def _slow_host(job: Job, culprits: Culprits) -> Explanation:
    rows = sites_by_step(job)
    rows = rows[rows["step_index"].isin(culprits.steps)]
    by_site = rows.groupby("site", sort=False)[["host_ns", "baseline_host_ns"]].sum() / len(culprits.steps)
    extra_ns = (by_site["host_ns"] - by_site["baseline_host_ns"]).clip(lower=0)
    # Slow Python is spread over many places, so all those at which it stalls count together.
    in_python = np.array([site.is_python for site in by_site.index], bool)
    chosen = in_python & (by_site["host_ns"] >= STALL_FACTOR * by_site["baseline_host_ns"])
    chosen &= extra_ns >= _LEAST_OF_THE_EXCESS * extra_ns.sum()
    if extra_ns[chosen].sum() < extra_ns.max():
        chosen = extra_ns == extra_ns.max()
    if not extra_ns[chosen].sum() > extra_ns.sum() / 2:
        return _evenly_slow_host(job, culprits)

    lines = chosen & np.array([site.kind == SiteKind.FRAME for site in by_site.index], bool)
    site = extra_ns.index[int(np.argmax(extra_ns * (lines if lines.any() else chosen)))]
    own_ns, baseline_ns = by_site[chosen].sum()
    others = f" and at {plural(int(chosen.sum()) - 1, 'other place')}" if chosen.sum() > 1 else ""
    there = culprits.excess[culprits.excess["site"].isin(set(by_site.index[chosen]))]
    in_allocator = owned_by(there, Owner.ALLOCATOR)["host_ns"].sum() > there["host_ns"].sum() / 2
    return Explanation(
        reason=f"while {culprits.they('is', 'are')} {at_site(site)}",
        evidence=_spends(job, culprits, own_ns, baseline_ns, at_site(site) + others),
        advice=advice.for_owner(job, "allocator") if in_allocator else _FOR_A_STALL,
        sites=costliest_lines(job, there, "host_ns"),
    )


def _evenly_slow_host(job: Job, culprits: Culprits) -> Explanation:
    cpu_is = f"{culprits.their} {culprits.verb('CPU is', 'CPUs are')}"
    if job.mode == Mode.GPU:
        reason = f"because {cpu_is} slow to launch work"
        evidence = _compared(job, culprits, cause_times(job)[:, Cause.HOST_DISPATCH], "with the GPU idle")
    else:
        reason = f"because {cpu_is} slower"
        evidence = _compared(job, culprits, host_ns_by_owner(job).sum(axis=1), "outside compute")
    return Explanation(
        reason=reason,
        evidence=sentences(evidence, "No single place in the program stands out."),
        advice=f"Check {culprits.their} CPU: core pinning, the NUMA node, and other busy processes.",
    )
