"""How much of the step trains the model, in a sentence."""

from tracekit.findings.noise import MIN_SAVING_SHARE
from tracekit.job.account.needless import HOW_TO_INSPECT, KIND_WORDS, inspected, needless_ns
from tracekit.job.counted_steps import mean_step_ns, per_rank
from tracekit.job.job import Job
from tracekit.job.recorded_cells import recorded_cells
from tracekit.model.terms import Cause
from tracekit.text import duration

NOT_CHECKED = f"Needless work, such as padding, was not checked: {HOW_TO_INSPECT}"


def useful_text(job: Job) -> str:
    """Empty unless some of the compute is needless. It is a limit, since the rest may be wasteful too."""
    step_ns, by_kind = mean_step_ns(job), needless_ns(job)
    if sum(by_kind.values()) < MIN_SAVING_SHARE * step_ns or not step_ns:
        return ""
    cells = recorded_cells(job)
    compute_ns = per_rank(job, cells[cells["cause"] == Cause.COMPUTE], "time_ns")[list(inspected(job))].mean()
    useful_ns = max(compute_ns - sum(needless_ns(job, Cause.COMPUTE).values()), 0)
    parts = [
        f"{duration(ns / 1000)} {KIND_WORDS[kind]}"
        for kind, ns in sorted(by_kind.items(), key=lambda pair: -pair[1])
        if ns >= MIN_SAVING_SHARE / len(by_kind) * step_ns
    ]
    return (
        f"No more than {duration(useful_ns / 1000)} of {duration(step_ns / 1000)} train the model; "
        f"needless work takes {' and '.join(parts)}."
    )


def unchecked_text(job: Job) -> str:
    return "" if inspected(job) else NOT_CHECKED
