"""On the CPU, an optimizer that is not fused goes over its state once for each term of its update."""

from tracekit.findings import advice
from tracekit.findings.avoidable import avoidable, without
from tracekit.findings.suspect import Basis, Suspect, of_step, worst_first
from tracekit.job.account.user_lines import costliest_lines
from tracekit.job.counted_steps import mean_step_ns, per_rank
from tracekit.job.job import Job
from tracekit.summary.avoidable.rows import Reason
from tracekit.summary.avoidable.updates import FUSED_SPEEDUP

_LEAST_SHARE = 0.2  # of the step; below it, the default optimizer is an ordinary part of an ordinary job


def find(job: Job) -> list[Suspect]:
    if not advice.could_fuse_adam(job):
        return []
    rows = avoidable(job, Reason.CPU_UPDATE)
    time_ns = per_rank(job, rows, "time_ns")
    if time_ns.mean() <= _LEAST_SHARE * mean_step_ns(job):
        return []
    return [
        Suspect(
            kind="host_bound",
            ranks=worst_first(time_ns),
            title="The optimizer updates each tensor with many separate operators, for "
            f"{of_step(job, time_ns.mean())}",
            evidence="Each operator reads and writes whole tensors, where a fused update passes over them "
            f"once. The estimate assumes that it is {FUSED_SPEEDUP} times as fast.",
            advice=advice.for_owner(job, "optimizer"),
            bound_ns=time_ns.max(),
            repair=lambda replay: without(replay, rows),
            basis=Basis.ESTIMATE,
            sites=costliest_lines(job, rows, "time_ns"),
        )
    ]
