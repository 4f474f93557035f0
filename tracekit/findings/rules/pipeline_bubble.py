"""Stages wait for each other while the pipeline fills and drains."""

import math

import pandas as pd

from tracekit.findings import advice
from tracekit.findings.candidate import Candidate
from tracekit.findings.claims import caused_by
from tracekit.findings.noise import exceeds_noise
from tracekit.findings.suspect import Settings, Suspect
from tracekit.job.job import Job
from tracekit.job.layout.pipeline import Schedule, pipeline, schedule
from tracekit.model.terms import Cause
from tracekit.model.vocabulary.frameworks import splits_backward
from tracekit.replay.changes import Change
from tracekit.replay.standard import values_to_try
from tracekit.text import plural

_MICROBATCHES_PER_STAGE = 4  # the GPipe paper's rule of thumb, which leaves a bubble of under 20%


def find(job: Job, cells: pd.DataFrame) -> list[Suspect]:
    stages, plan = pipeline(job), schedule(job)
    bubbles = Candidate(job, caused_by(cells, Cause.PIPELINE_BUBBLE))
    # The others' bubbles hold their waits for the busiest rank too. Only its own is the schedule's doing.
    smallest_bubble_ns = bubbles.by_rank.min()
    if not len(stages) or not exceeds_noise(job, smallest_bubble_ns):
        return []
    low, high = (f"{share:.0%}" for share in (stages["bubble_share"].min(), stages["bubble_share"].max()))
    idlest_first = stages.sort_values("bubble_us", ascending=False)
    return [
        Suspect(
            kind="pipeline_bubble",
            ranks=[rank for ranks in idlest_first["ranks"] for rank in ranks],
            title=f"Pipeline stages wait for each other for {low if low == high else f'{low} to {high}'} of "
            "the step",
            evidence=f"{_in_theory(plan)} The saving is the whole bubble of the busiest rank.",
            advice=_advice(job, plan),
            bound_ns=smallest_bubble_ns,
            claim=bubbles.cells,
            settings=_settings(job, plan),
        )
    ]


def _in_theory(plan: Schedule) -> str:
    microbatches = "1 microbatch" if plan.microbatches == 1 else f"{plan.microbatches} microbatches"
    if math.isnan(plan.bubble_share):
        name = f" ({plan.name})" if plan.name else ""
        return f"The schedule{name} runs {microbatches} per step."
    return (
        f"In theory, {plan.name} with {microbatches} over {plural(plan.depth, 'rank')} leaves a bubble of "
        f"{plan.bubble_share:.0%}."
    )


def _advice(job: Job, plan: Schedule) -> str:
    """For a trace in which no other configuration can be replayed."""
    suggested = max(_MICROBATCHES_PER_STAGE * plan.depth, 2 * plan.microbatches)
    return advice.more_microbatches(job, suggested, replayed=False)


def _settings(job: Job, plan: Schedule) -> Settings:
    fixes = []
    for change in values_to_try(job)["microbatches"]:
        fixes.append((change, advice.more_microbatches(job, change.microbatches, replayed=True)))
    if plan.chunks == 1:
        fixes.append((Change(schedule="Interleaved1F1B"), advice.INTERLEAVE.for_job(job)))
    elif not splits_backward(plan.name):
        fixes.append((Change(schedule="InterleavedZeroBubble"), advice.SPLIT_BACKWARD.for_job(job)))
    return Settings(advice=[(change, text) for change, text in fixes if text], evidence=_in_theory(plan))
