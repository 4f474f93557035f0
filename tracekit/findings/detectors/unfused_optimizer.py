"""On the CPU, an optimizer that is not fused goes over its state once for each term of its update."""

from tracekit.analysis.code.user_lines import costliest_lines, kernel_lines
from tracekit.analysis.job.counted_steps import job_steps, mean_step_ns
from tracekit.analysis.job.job import Job
from tracekit.analysis.step.ledger import cause_times_by_phase
from tracekit.findings import advice
from tracekit.findings.suspect import Basis, Suspect, of_step, worst_first
from tracekit.model.terms import Cause, Mode, Phase
from tracekit.replay.edits import caused_by, in_phase

_LEAST_SHARE = 0.2  # of the step; below it, the default optimizer is an ordinary part of an ordinary job
# Adam's terms read and write 18 arrays of the parameters' size, two of them newly allocated. Fused, it is 7.
_SPEEDUP = 3


def find(job: Job) -> list[Suspect]:
    if job.mode != Mode.CPU or not advice.could_fuse_adam(job):
        return []
    steps = job_steps(job)
    update_ns = cause_times_by_phase(job)[:, Phase.OPTIMIZER, Cause.COMPUTE]
    by_rank = (update_ns * steps["weight"]).groupby(steps["rank"]).sum()
    if by_rank.mean() < _LEAST_SHARE * mean_step_ns(job):
        return []
    lines = kernel_lines(job)
    return [
        Suspect(
            kind="host_bound",
            ranks=worst_first(by_rank),
            title=f"The optimizer updates each tensor with many separate operators, for "
            f"{of_step(job, by_rank.mean())}",
            evidence="Each operator reads and writes whole tensors, where a fused update passes over them "
            f"once. The estimate assumes that it is {_SPEEDUP} times as fast.",
            advice=advice.for_owner(job, "optimizer"),
            bound_ns=by_rank.max(),
            repair=lambda replay: replay.scaled(
                in_phase(replay, Phase.OPTIMIZER) & caused_by(replay, Cause.COMPUTE, Cause.HOST_DISPATCH),
                1 / _SPEEDUP,
            ),
            basis=Basis.ESTIMATE,
            sites=costliest_lines(job, lines[lines["phase"] == Phase.OPTIMIZER], "time_ns"),
        )
    ]
