"""On the CPU, an optimizer that is not fused goes over its state once for each term of its update."""

import pandas as pd

from tracekit.findings import advice
from tracekit.findings.avoidable import avoidable, saved_part
from tracekit.findings.candidate import Candidate
from tracekit.findings.finding import Basis
from tracekit.findings.suspect import Suspect
from tracekit.findings.wording import of_step
from tracekit.job.counted_steps import mean_step_ns, per_rank
from tracekit.job.job import Job
from tracekit.summary.avoidable.rows import Reason
from tracekit.summary.avoidable.updates import FUSED_SPEEDUP

_LEAST_SHARE = 0.2  # of the step; below it, the default optimizer is an ordinary part of an ordinary job


def find(job: Job, cells: pd.DataFrame) -> list[Suspect]:
    if not advice.could_fuse_adam(job):
        return []
    rows = avoidable(job, Reason.CPU_UPDATE)
    time_ns = per_rank(job, rows, "time_ns")
    if time_ns.mean() <= _LEAST_SHARE * mean_step_ns(job):
        return []
    return [
        Candidate(job, saved_part(job, cells, rows), "work_ns").named(
            "host_bound",
            subject="optimizer",
            title="The optimizer updates each tensor with many separate operators, for "
            f"{of_step(job, time_ns.mean())}",
            evidence="Each operator reads and writes whole tensors, where a fused update passes over them "
            f"once. The estimate assumes that it is {FUSED_SPEEDUP} times as fast.",
            advice=advice.for_owner(job, "optimizer"),
            named_ns=time_ns.mean(),
            basis=Basis.ESTIMATE,
        )
    ]
