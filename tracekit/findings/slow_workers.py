"""Why the DataLoader's workers are late with their batches, and whether more of them would help."""

import math
from typing import NamedTuple

from tracekit.findings import advice
from tracekit.findings.remedy import Remedy, sentences
from tracekit.findings.wording import at_site
from tracekit.job.account.cpu_use import cpu_use, ranks_sharing_cores, time_off_core
from tracekit.job.account.loader_workers import WorkerUse, worker_use
from tracekit.job.account.user_lines import LineTime, leading_lines
from tracekit.job.counted_steps import mean_step_ns, per_rank
from tracekit.job.job import File, Job
from tracekit.text import plural

_MOSTLY = 0.5
_SHORT_OF_CORES = 0.25  # of the workers' busy time, spent in the run queue
_WORTH_MORE_WORKERS = 0.25  # of the wait: the least that the free cores must be able to remove

_CHEAPER = (
    "Make that line cheaper: vectorise it, or do its work once, ahead of training, and store the result."
)
_NEARER = "Or read from faster storage, or in larger pieces."
KEEP_WORKERS = Remedy(
    "More workers would help little. Keep them between epochs (`persistent_workers=True`), let them work "
    "further ahead (`prefetch_factor`), and have them return a few large tensors, not many small objects.",
    sets={"persistent_workers": True},
)


class SlowWorkers(NamedTuple):
    sites: tuple[LineTime, ...]  # the wait, shared out among the workers' lines; empty if those are not why
    evidence: str
    advice: str

    @property
    def place(self) -> str:
        """The end of a title."""
        return f". The workers spend the most time {at_site(self.sites[0].site)}" if self.sites else ""


def slow_workers(job: Job, ranks: list[int], wait_ns: float) -> SlowWorkers | None:
    """For ranks that wait `wait_ns` per step for batches. None where their workers were not sampled."""
    use = worker_use(job, ranks)
    if use is None:
        return None
    workers_are = "The worker is" if use.workers == 1 else f"The {use.workers} workers are"
    busy = f"{workers_are} making batches {use.busy_share:.0%} of the time"
    if use.busy_share * use.workers * mean_step_ns(job) < _MOSTLY * wait_ns:
        return SlowWorkers((), f"{busy}, which does not explain the wait.", KEEP_WORKERS.for_job(job))
    sites = leading_lines({site: share * wait_ns for site, share in use.line_shares.items()})
    evidence = f"{busy}, and on a core for {use.cpu_share:.0%} of that."
    if use.busy_share < _MOSTLY:
        return SlowWorkers(sites, evidence, sentences(_CHEAPER, KEEP_WORKERS.for_job(job)))
    return SlowWorkers(sites, evidence, _given_the_cores(job, use, wait_ns))


def short_of_cores(job: Job, rank: int, wait_ns: float) -> str:
    """For a loader without workers: says so if the rank's cores would not let workers remove all the wait."""
    cores = _cores_per_rank(job, next(file for file in job.files if file.rank == rank))
    needed = per_rank(job, time_off_core(job), "process_ns")[rank] / max(mean_step_ns(job) - wait_ns, 1)
    if not cores or needed <= cores:
        return ""
    return f"To keep up, training and its workers need {needed:.1f} cores, but {_has_cores(cores)}."


def _cores_per_rank(job: Job, file: File) -> float:
    """0 if that was not recorded."""
    cpu = cpu_use(file)
    return min(cpu.cores, cpu.quota_cores or cpu.cores) / len(ranks_sharing_cores(job, file)) if cpu else 0


def _has_cores(cores: float) -> str:
    return f"each rank has {cores:.3g} {'core' if cores == 1 else 'cores'}"


def _given_the_cores(job: Job, use: WorkerUse, wait_ns: float) -> str:
    """However many workers there are, a step takes as long as its CPU time does on the rank's cores."""
    cores, step_ns = _cores_per_rank(job, use.file), mean_step_ns(job)
    if not cores:
        return sentences(advice.for_loader(job), _CHEAPER)
    has_cores = _has_cores(cores)
    if use.delay_share >= _SHORT_OF_CORES:
        queued = f"they already wait for a core {use.delay_share:.0%} of the time, and {has_cores}"
        return f"{_CHEAPER} More workers would not help without more cores: {queued}."

    busy_ns = use.workers * use.busy_share * step_ns
    cpu_ns = use.cpu_share * busy_ns + per_rank(job, time_off_core(job), "process_ns")[use.file.rank]
    shortest_ns = max(cpu_ns / cores, step_ns - wait_ns, 1)
    if step_ns - shortest_ns < _WORTH_MORE_WORKERS * wait_ns:
        full = f"{has_cores}, and keeps {cpu_ns / step_ns:.1f} busy already"
        return f"{_CHEAPER} More workers would not help without more cores: {full}."
    wanted = max(math.ceil(round(busy_ns / shortest_ns, 1)), use.workers + 1)
    removed = (step_ns - shortest_ns) / wait_ns
    gain = "keep up" if round(removed, 1) == 1 else f"remove about {removed:.0%} of the wait"
    return sentences(
        advice.for_loader(job, wanted_workers=wanted),
        f"Since {has_cores}, {plural(wanted, 'worker')} could {gain}.",
        _CHEAPER if use.cpu_share >= _MOSTLY else _NEARER,
    )
