"""The training thread is ready to run, but is kept off its core."""

import numpy as np
import pandas as pd

from tracekit.findings import advice
from tracekit.findings.candidate import Candidate, worst_first
from tracekit.findings.claims import on_thread, owned_by, part_of, spread_over
from tracekit.findings.finding import Basis
from tracekit.findings.remedy import Remedy, sentences
from tracekit.findings.suspect import Suspect
from tracekit.findings.wording import of_step, quoted
from tracekit.job.account.cpu_use import CpuUse, cpu_use, ranks_sharing_cores, time_off_core
from tracekit.job.account.ledger import cause_times
from tracekit.job.counted_steps import job_steps, mean_step_ns, per_rank
from tracekit.job.job import File, Job
from tracekit.model.columns import Array
from tracekit.model.terms import Cause, Mode, Owner
from tracekit.model.vocabulary.host_time import only_makes_a_view
from tracekit.text import duration, plural

# Shares of the time in which the thread wanted to run, in a typical step. Healthy gloo ranks with one core
# each lose up to 15% to gloo's own threads, and three busy threads on two cores lose a third.
_STARVED = 0.25
_STARVED_WITH_KNOWN_CAUSE = 0.15
_MOSTLY_THROTTLED = 0.25  # of the delay; the control group's own count is coarser than the thread's
_MAY_SLEEP = (Owner.PYTHON, Owner.DATA_LOADER, Owner.CHECKPOINT)

FEWER_THREADS = Remedy(
    "Set `OMP_NUM_THREADS={OMP_NUM_THREADS}`, and lower any `torch.set_num_threads` to match.",
    sets={"OMP_NUM_THREADS": ...},
)
_MORE_CORES = "Give the job more cores (`--cpus-per-task` in Slurm), or run fewer ranks on each host."
_RAISE_QUOTA = "Raise the container's CPU limit (`--cpus` in Docker, `limits.cpu` in Kubernetes)."
_FIND_NEIGHBOUR = "Find what else runs on those cores with `top`, and stop it or move it with `taskset`."
_CHECK_CORES = (
    "Check that each rank has cores of its own (`taskset -cp PID`, `--cpus-per-task` in Slurm, the "
    "container's CPU limit), and that `OMP_NUM_THREADS` and the loader's workers fit in them. "
    "`tracekit collect` records which of these it is."
)


def find(job: Job, cells: pd.DataFrame) -> list[Suspect]:
    return _measured(job, cells) or _inferred(job, cells)


def _measured(job: Job, cells: pd.DataFrame) -> list[Suspect]:
    steps = time_off_core(job)
    counted = steps[steps["counted"]]
    typical_share = counted.groupby("rank")["lost_share"].median()
    if not typical_share.max() >= _STARVED_WITH_KNOWN_CAUSE:
        return []
    worst = worst_first(typical_share)[0]
    its_steps = counted[counted["rank"] == worst].sort_values("lost_ns")
    file = job.files[int(its_steps["file"].iloc[-1])]
    use = cpu_use(file)
    assert use is not None  # a rank without the record has lost nothing
    reason, fix = _known_cause(job, file, use)
    starved = typical_share.index[typical_share >= (_STARVED_WITH_KNOWN_CAUSE if reason else _STARVED)]
    lost = Candidate(job, steps[steps["rank"].isin(starved)], "lost_ns")
    if not lost.exceeds_noise:
        return []
    cores_used = per_rank(job, steps, "process_ns")[ranks_sharing_cores(job, file)].sum() / mean_step_ns(job)
    evidence = (
        f"That is its run-queue delay; it ran for {duration(lost.mean('cpu_ns') / 1000)} per step. "
        f"On rank {worst}'s host, the recorded ranks kept {cores_used:.1f} of "
        f"{plural(use.cores, 'usable core')} busy, with {plural(use.torch_threads, 'torch thread')} each."
    )
    saved_ns = _saved_ns(job, steps, use).where(steps["rank"].isin(lost.ranks), 0)
    return [
        lost.named(
            "cpu_contention",
            title=f"The training thread waits for a CPU core for {of_step(job, lost.time_ns)}{lost.where}: "
            f"{reason or 'other threads or processes take its core'}",
            evidence=evidence,
            advice=fix or _FIND_NEIGHBOUR,
            bound_ns=(saved_ns * steps["weight"]).groupby(job_steps(job)["key"]).max().sum(),
            claim=off_core(job, cells, saved_ns.to_numpy()),
            sites=(),
            basis=Basis.BOUND,
            why_more="it also waits for other threads and ranks that are held up in the same way",
        )
    ]


def _known_cause(job: Job, file: File, use: CpuUse) -> tuple[str, str]:
    """What in the job's own set-up explains the contention, and the fix; empty where nothing does."""
    sharing = len(ranks_sharing_cores(job, file))
    cores = min(use.cores, use.quota_cores or use.cores)
    on_cores = "1 core" if cores == 1 else f"{cores:g} cores"
    ranks = f"{plural(sharing, 'rank')} {'share' if sharing > 1 else 'has'} {on_cores}"
    workers = job.noted("settings").get("loader_workers")
    workers = workers if isinstance(workers, int) else 0

    too_many_threads = use.torch_threads > 1 and sharing * use.torch_threads > cores
    fewer_threads = FEWER_THREADS.for_job(job, OMP_NUM_THREADS=max(int(cores // sharing), 1))
    # A GPU job leaves torch's CPU threads idle, however many there are.
    if too_many_threads and job.mode == Mode.CPU:
        return f"{ranks}, with {use.torch_threads} torch threads per rank", fewer_threads
    delay_us = sum(delay for _, _, delay, _ in use.steps)
    if use.quota_cores and use.throttled_us > _MOSTLY_THROTTLED * delay_us:
        fix = sentences(_RAISE_QUOTA, fewer_threads if too_many_threads else "")
        return f"the job uses up its CPU quota of {on_cores}", fix
    if sharing > cores:
        return ranks, _MORE_CORES
    if workers and sharing * (1 + workers) > cores:
        fitting = max(int(cores // sharing) - 1, 0)
        fewer_workers = advice.FEWER_WORKERS.for_job(job, workers=workers, num_workers=fitting)
        return f"{ranks}, with {plural(workers, 'loader worker')} per rank", fewer_workers
    if too_many_threads:
        return f"{ranks}, with {use.torch_threads} torch threads per rank", fewer_threads
    return "", ""


def _saved_ns(job: Job, steps: pd.DataFrame, use: CpuUse) -> "pd.Series[float]":
    """By step index, the most that a core for every thread would take from the host's own work."""
    if job.mode != Mode.CPU or use.torch_threads == 1:
        return steps["lost_ns"]
    # An operator also sleeps until its other threads have had their turn.
    computing_off_core = cause_times(job)[:, Cause.COMPUTE] - steps["cpu_ns"]
    return steps["lost_ns"].where(steps["lost_ns"] > computing_off_core, computing_off_core)


def off_core(job: Job, cells: pd.DataFrame, lost_ns: Array) -> pd.DataFrame:
    """The time that the thread lost in each step, taken first from what cannot have been asleep."""
    cells = on_thread(job, cells)
    may_sleep = cells.index.isin(owned_by(cells, *_MAY_SLEEP).index)
    most = (lost_ns / np.maximum(lost_ns + time_off_core(job)["cpu_ns"].to_numpy(), 1))[cells["step_index"]]
    return part_of(cells, spread_over(job, cells, lost_ns, [most * ~may_sleep, most], amount="thread_ns"))


def _inferred(job: Job, cells: pd.DataFrame) -> list[Suspect]:
    """From the stalls that model/descheduling.py finds."""
    stalls = Candidate(job, owned_by(cells, Owner.DESCHEDULED), "host_ns")
    if not stalls.exceeds_noise:
        return []
    by_site = stalls.cells.groupby("site")["host_ns"].sum().sort_values(ascending=False)
    views = [quoted(site.name) for site in by_site.index if only_makes_a_view(site.name)][:2]
    such_as = f", such as {' and '.join(views)}" if views else ""
    return [
        stalls.named(
            "cpu_contention",
            title=f"The training thread stalls for {of_step(job, stalls.time_ns)}{stalls.where} at ever "
            "different places, as it does when it has to wait for a CPU core",
            evidence=f"The stalls last milliseconds, and fall in {len(by_site)} different calls that "
            f"otherwise take microseconds{such_as}. "
            "The cause is inferred from that pattern: the traces hold no scheduler statistics that show it.",
            advice=_CHECK_CORES,
            bound_ns=min(stalls.by_rank.sum(), mean_step_ns(job)),
            basis=Basis.BOUND,
            sites=(),  # No line is to blame.
            why_more="the ranks stall at different times, and each stall holds up all of them",
        )
    ]
