"""The device waits for the next batch."""

import pandas as pd

from tracekit.findings import advice
from tracekit.findings.candidate import Candidate
from tracekit.findings.claims import owned_by
from tracekit.findings.finding import Basis
from tracekit.findings.noise import min_saving_if_moved_ns
from tracekit.findings.remedy import sentences
from tracekit.findings.slow_workers import short_of_cores, slow_workers
from tracekit.findings.suspect import Suspect
from tracekit.findings.wording import at_site, of_step
from tracekit.job.job import Job
from tracekit.model.terms import Owner
from tracekit.text import duration

_CHEAPER = (
    "Or make that line cheaper: vectorise it, or do its work once, ahead of training. If it waits for "
    "storage, request a batch at once in the dataset's `__getitems__`."
)


def find(job: Job, cells: pd.DataFrame) -> list[Suspect]:
    loading = Candidate(job, owned_by(cells, Owner.DATA_LOADER), "host_ns")
    if not loading.exceeds_noise:
        return []
    in_process, sites = "loader_in_process" in job.features, loading.sites
    idle_ns = Candidate(job, loading.cells).time_ns
    has_leader = in_process and sites and sites[0].time_ns > loading.time_ns / 2
    place = f", mostly {at_site(sites[0].site)}" if has_leader else ""
    fix = sentences(advice.for_loader(job), _CHEAPER if in_process and sites else "")
    workers = slow_workers(job, loading.ranks, loading.time_ns) if "loader_workers" in job.features else None
    if workers:
        place, sites, fix = workers.place, workers.sites or sites, workers.advice
    too_few_cores = short_of_cores(job, loading.ranks[0], idle_ns) if in_process and not workers else ""
    return [
        loading.named(
            "data_loading",
            title=f"The training loop waits for its data loader for {of_step(job, loading.time_ns)}{place}",
            evidence=sentences(
                "Batches are loaded without workers." if in_process else "",
                f"Training stands still for {duration(idle_ns / 1000)} of that time.",
                workers.evidence if workers else too_few_cores,
                loading.profiler_note,
            ),
            advice=fix,
            sites=sites,
            # Workers take all the loading off the thread. They, or their cores, may be too few still.
            basis=Basis.BOUND if "loader_workers" in job.features or too_few_cores else Basis.REPLAY,
            why_more="all ranks wait for whichever loader is slowest in a step",
            least_ns=min_saving_if_moved_ns(job),
        )
    ]
