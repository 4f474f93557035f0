"""Python's garbage collector stops the host for long enough to idle the device."""

import pandas as pd

from tracekit.findings import advice
from tracekit.findings.candidate import Candidate
from tracekit.findings.claims import owned_by
from tracekit.findings.suspect import Suspect
from tracekit.findings.wording import of_step
from tracekit.job.job import Job
from tracekit.model.terms import Owner
from tracekit.text import duration


def find(job: Job, cells: pd.DataFrame) -> list[Suspect]:
    pauses = Candidate(job, owned_by(cells, Owner.GC), "host_ns")
    if not pauses.exceeds_noise:
        return []
    return [
        pauses.named(
            "gc_pause",
            title=f"Garbage collection pauses the training thread for {of_step(job, pauses.time_ns)}",
            evidence=f"It took up to {duration(pauses.by_step.max() / 1000)} in one step. Nothing computes "
            f"for {of_step(job, pauses.mean('time_ns'))} meanwhile.",
            advice=advice.for_gc(job),
            why_more="the ranks collect at different times, and each pause holds up all of them",
        )
    ]
