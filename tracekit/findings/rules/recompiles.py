"""`torch.compile` compiles again in steps that should only run what it has compiled."""

import pandas as pd

from tracekit.findings import advice
from tracekit.findings.candidate import Candidate
from tracekit.findings.claims import caused_by
from tracekit.findings.finding import Basis
from tracekit.findings.remedy import sentences
from tracekit.findings.suspect import Suspect
from tracekit.findings.wording import of_step
from tracekit.job.counted_steps import job_steps
from tracekit.job.job import Job
from tracekit.model.frames import passing
from tracekit.model.sites import COMPILATION
from tracekit.model.terms import Cause
from tracekit.text import duration

_MAY_BE_WARM_UP = (
    "If the job had only just started, this may be the first compilation: profile later steps with "
    "`--skip` to see whether it goes on."
)


def find(job: Job, cells: pd.DataFrame) -> list[Suspect]:
    rows = caused_by(cells, Cause.HOST_DISPATCH)
    # The guards that every call of a compiled model checks are no compilation.
    compiling = Candidate(job, rows[passing(rows["site"], COMPILATION.__eq__)], "host_ns")
    if not compiling.exceeds_noise:
        return []
    steps = job_steps(job)
    # Ranks that compile in different steps each hold up the others.
    longest_ns = (compiling.by_step * steps["weight"]).dropna().groupby(steps["key"]).max()
    return [
        compiling.named(
            "recompiles",
            title=f"`torch.compile` compiles during training, for {of_step(job, compiling.time_ns)}",
            evidence=sentences(
                f"It compiled in {compiling.in_steps}, for up to {duration(compiling.by_step.max() / 1000)}. "
                "The saving assumes that it goes on at this rate.",
                _MAY_BE_WARM_UP if len(longest_ns) == 1 else "",
                compiling.profiler_note,
            ),
            advice=advice.STABLE_GRAPHS.for_job(job),
            bound_ns=longest_ns.sum(),
            basis=Basis.BOUND,
            why_more="all ranks wait for whichever one compiles",
        )
    ]
