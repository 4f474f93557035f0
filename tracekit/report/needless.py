"""How much of the step trains the model."""

from typing import NamedTuple

from tracekit.findings.claims import caused_by, part_of
from tracekit.findings.noise import MIN_SAVING_SHARE
from tracekit.findings.spots import whole_account
from tracekit.job.account.needless import HOW_TO_INSPECT, KIND_WORDS, inspected, needless, needless_ns
from tracekit.job.counted_steps import mean_step_ns, per_rank
from tracekit.job.job import Job
from tracekit.model.terms import Cause
from tracekit.text import duration

NOT_CHECKED = f"Needless work, such as padding, was not checked: {HOW_TO_INSPECT}"


class Split(NamedTuple):
    """The mean step. What neither trains nor is needless is waiting, overhead and side work."""

    step_ns: float
    useful_ns: float  # a limit, since the rest may be done wastefully too
    needless_ns: dict[str, float]  # by kind


def useful_split(job: Job) -> Split | None:
    """None unless some of the compute is needless. Side work, such as logging, trains nothing either."""
    step_ns, by_kind = mean_step_ns(job), needless_ns(job)
    if sum(by_kind.values()) < MIN_SAVING_SHARE * step_ns or not step_ns:
        return None
    work = caused_by(whole_account(job), Cause.COMPUTE)
    needless_share = needless(job).groupby("cell")["share"].sum().reindex(work.index, fill_value=0)
    useful = part_of(work, (1 - needless_share) * ~work["side_work"])
    return Split(step_ns, per_rank(job, useful, "time_ns")[list(inspected(job))].mean(), by_kind)


def useful_text(job: Job) -> str:
    if (split := useful_split(job)) is None:
        return ""
    step_ns, useful_ns, by_kind = split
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
