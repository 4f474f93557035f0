"""Some ranks take longer over the same work, and the others wait for them."""

from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd

from tracekit.analysis.blame import root_waits, wait_matrix
from tracekit.analysis.dispatch import host_rows
from tracekit.analysis.excess import FAULTS, NAMED_FAULTS, excess, main_fault, sites_in_excess
from tracekit.analysis.job import Job, once
from tracekit.analysis.kernels import kernels_by_rank
from tracekit.analysis.steps import mean_step_ns, per_step, slots
from tracekit.analysis.waits import waits
from tracekit.findings import advice
from tracekit.findings.suspect import Suspect, at_site, matters, quoted
from tracekit.model.arrays import pick
from tracekit.model.columns import Array
from tracekit.model.terms import Mode, Owner
from tracekit.replay.edits import like_peers
from tracekit.text import duration, plural, rank_list

# Excess, as a share of the step, that marks a rank as slow: in nearly every step, or in a single one. CPU
# ranks share cores with each other and with gloo, so they differ more by chance.
_STEADY = {Mode.GPU: 0.025, Mode.CPU: 0.06}
_ONCE = {Mode.GPU: 0.10, Mode.CPU: 0.20}
_CPU_COMPUTE_DOUBT = 0.6  # compute varies most, with caches and other processes, so it counts for less
_TIME_SLICE_NS = 4_000_000
_ONCE_WITH_A_NAME = 0.05
_MOSTLY = 0.7
_NAMED = [FAULTS.index(fault) for fault in NAMED_FAULTS]


def find(job: Job) -> list[Suspect]:
    steps, slow = slots(job), _slow_slots(job)
    if not len(slow):
        return []
    over = (excess(job).total * steps["weight"]).iloc[slow].groupby(steps["rank"]).sum()
    # Where its collectives are unmatched no wait can be seen, but a rank's own excess still can.
    unmatched = job.complete and waits(job)["matched"][waits(job)["slot"].isin(slow)].mean() < _MOSTLY
    blamed, held, lost = (over, len(job.ranks) - 1, over.max()) if unmatched else _waits_for(job, slow)
    if not matters(job, lost):
        return []
    ranks = [
        int(rank)
        for rank in blamed.reindex(over.index, fill_value=0).sort_values(ascending=False, kind="stable").index
    ]

    rank_of = steps["rank"].to_numpy()[slow]
    cause = main_fault(job, slow[rank_of == ranks[0]])
    alike = [rank for rank in ranks if main_fault(job, slow[rank_of == rank]) == cause]
    where, cure = _explain(job, cause, slow[np.isin(rank_of, alike)], alike)
    by_step = steps.iloc[slow].groupby("key")["rank"].agg(frozenset)
    rotating = len(ranks) > 1 and not frozenset.intersection(*by_step)
    waiting = f"{plural(held, 'rank')} for {duration(lost / 1000)} a step"
    if rotating:
        title = f"The slow rank changes from step to step ({rank_list(ranks)}), holding up {waiting}: {where}"
    else:
        where = where.replace("its ", "their ").replace("host is", "hosts are") if len(alike) > 1 else where
        where = where if alike == ranks else f"on {rank_list(alike)}, {where}"
        title = f"{rank_list(ranks).capitalize()} hold{'s' * (len(ranks) == 1)} up {waiting}: {where}"

    evidence = (
        f"Slow in {len(by_step)} of {plural(steps['key'][steps['counted']].nunique(), 'step')}, by "
        f"{duration(excess(job).total[slow].mean() / 1000)} beyond the ranks that do the same work."
    )
    if alike != ranks:
        evidence += f" The cause is another on {rank_list(set(ranks) - set(alike))}: see `--show blame`."
    if behind := _close_behind(job, slow, cause):
        evidence += f" Close behind, and counted in the saving: {rank_list(behind)}."
        ranks += behind
    if not job.complete:
        evidence += " Ranks without a trace are neither blamed nor cleared."
    repair = None if unmatched else partial(like_peers, slow=_to_repair(job, slow, ranks, rotating))
    bound = float(over.sum() if rotating else over.max())
    return [Suspect("straggler", ranks, title, evidence, cure, bound, repair, cause)]


def _waits_for(job: Job, slow: Array) -> tuple["pd.Series[float]", int, float]:
    """The time lost by each slow rank's fault, how many ranks it holds up, and what each of them loses."""
    file, rows = slots(job)["file"].to_numpy(), root_waits(job)
    # A fault at the end of a step is waited for in the next.
    following = slow[pick(file, slow + 1) == file[slow]] + 1
    rows = rows[rows["culprit"].isin(np.union1d(slow, following))]
    lost = per_step(job, rows, ["rank"], ["lost_ns"])["lost_ns"]
    held = lost[lost >= lost.max() / 4]
    return per_step(job, rows, ["root"], ["lost_ns"]).set_index("root")["lost_ns"], len(held), held.mean()


def ordinary_ranks(job: Job) -> list[int]:
    """The ranks that are never slow; all of them if there is none."""
    return sorted(set(job.ranks) - set(slots(job)["rank"].iloc[_slow_slots(job)])) or job.ranks


def if_others_wait(job: Job, suspect: Suspect) -> Suspect:
    """A fault of ranks that have no peers to be compared with, such as one pipeline stage, is theirs too."""
    rows = wait_matrix(job)
    rows = rows[rows["waited_for"].isin(suspect.ranks) & ~rows["rank"].isin(suspect.ranks)]
    lost = rows.groupby("rank")["lost_us"].sum()
    if len(_slow_slots(job)) or not len(lost) or lost.max() * 1000 < suspect.bound_ns / 2:
        return suspect
    title = f"{suspect.title} on {rank_list(suspect.ranks)}, and the others wait"
    return replace(suspect, kind="straggler", cause=suspect.kind, title=title)


@once
def _slow_slots(job: Job) -> Array:
    steps, found = slots(job), excess(job)
    counted = steps["counted"].to_numpy()
    over = found.total
    if job.mode == Mode.CPU:
        over = over - _CPU_COMPUTE_DOUBT * found.by_fault[:, FAULTS.index("slow_kernel")]
        over = np.where(found.total >= _TIME_SLICE_NS, over, 0)
    share = pd.Series(over / np.maximum(steps["duration_ns"], 1))
    usual = share[counted].groupby(steps["rank"]).quantile(0.25, interpolation="lower")
    steady = steps["rank"].map(usual >= _STEADY[job.mode]).eq(True)
    named = found.by_fault[:, _NAMED].sum(axis=1) >= _ONCE_WITH_A_NAME * mean_step_ns(job)
    slow = counted & (steady | named | (share >= _ONCE[job.mode]))
    # Beside a clear culprit, a rank with a fraction of its excess is chance.
    total = (found.total * slow * steps["weight"]).groupby(steps["rank"]).transform("sum")
    return np.flatnonzero(slow & (total >= total.max() / 4))


def _close_behind(job: Job, slow: Array, cause: str) -> list[int]:
    """Other GPU ranks with the same fault in a milder form. They would be the next to hold up the rest."""
    steps = slots(job)
    over = (excess(job).by_fault[:, FAULTS.index(cause)] * steps["weight"]).groupby(steps["rank"]).sum()
    over = over.drop(steps["rank"].iloc[slow].unique()).sort_values(ascending=False)
    behind = over.index[over >= 0.8 * _STEADY[job.mode] * mean_step_ns(job)]
    return [int(rank) for rank in behind] if job.mode == Mode.GPU else []


def _to_repair(job: Job, slow: Array, ranks: list[int], rotating: bool) -> Array:
    """A host can lose its lead in one step and stall the device in a later one, so all steps are repaired."""
    steps = slots(job)
    own = steps["rank"].isin(ranks)
    return np.union1d(
        slow, np.flatnonzero(own & ~steps["counted"] & (excess(job).total > 0) if rotating else own)
    )


def _explain(job: Job, cause: str, slow: Array, ranks: list[int]) -> tuple[str, str]:
    """What the slow ranks were doing, and what to do about it."""
    if cause == "slow_kernel":
        return _slow_kernels(job, ranks)
    if cause == "host_bound":
        return _slow_host(job, slow)
    return {
        "data_loading": (
            "its data loader is slower",
            "Check that rank's storage and data shard. " + advice.for_loader(job),
        ),
        "gc_pause": ("its host is paused by garbage collection", advice.for_gc(job)),
        "checkpoint": ("its host is saving a checkpoint", advice.for_checkpoint(job)),
        "host_sync": ("its host is waiting in syncs that the others do not make", advice.for_syncs(job)),
        "device_gaps": ("its GPU stands idle with work queued", advice.SHARED_GPU),
    }[cause]


def _slow_kernels(job: Job, ranks: list[int]) -> tuple[str, str]:
    rows = kernels_by_rank(job)
    rows = rows[rows["rank"].isin(ranks) & (rows["class"] != "communication")]
    over = rows.groupby("name")["excess_us"].sum()
    if not over.sum() > 0.02 * rows["per_step_us"].sum():
        return (
            "its share of the compute is larger",
            "Spread the work evenly: batches of equal cost, and no extra job for one rank.",
        )
    if (
        over.max() > over.sum() / 2
        and rows["per_step_us"][rows["name"] == over.idxmax()].sum() < rows["per_step_us"].sum() / 2
    ):
        worst = rows[rows["name"] == over.idxmax()].iloc[0]
        return (
            f"{quoted(worst['name'])} takes {duration(worst['mean_us'])} against "
            f"{duration(worst['peers_mean_us'])} on its peers",
            "Only this kernel is slow, so suspect its input: compare what "
            f"{quoted(worst['operator'] or worst['name'])} "
            "is given on each rank (sizes, repeated indices).",
        )
    slower = over.sum() / max(rows["per_step_us"].sum() - over.sum(), 1)
    check = (
        "clocks and temperature (`nvidia-smi -q -d CLOCK,PERFORMANCE`)"
        if job.mode == Mode.GPU
        else "CPU share"
    )
    return (
        f"its compute takes {slower:.0%} longer",
        f"Check that its batches are no larger than the others', then its {check}.",
    )


def _slow_host(job: Job, slow: Array) -> tuple[str, str]:
    over = sites_in_excess(job, slow)
    if over.iloc[0] > over.clip(lower=0).sum() / 2:
        rows = host_rows(job)
        rows = rows[(rows["site"] == over.index[0]) & rows["slot"].isin(slow)]
        owner = Owner(int(rows.groupby("owner")["host_ns"].sum().idxmax()))

        cure = advice.for_owner(job, "allocator" if owner == Owner.ALLOCATOR else "python")

        return (
            f"its host is stalled {at_site(str(over.index[0]))}",
            f"Look for what only that rank does there: logging, I/O, a lock. {cure}",
        )
    return (
        "its host is too slow to keep the device fed" if job.mode == Mode.GPU else "its host is slower",
        "No single place stands out, so check that rank's CPU: core pinning, NUMA node, other processes. "
        + advice.fewer_launches(job),
    )
