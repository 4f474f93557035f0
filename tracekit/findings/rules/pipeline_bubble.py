"""Stages wait for each other while the pipeline fills and drains."""

import math

from tracekit.findings.remedy import Remedy
from tracekit.findings.suspect import Settings, Suspect, matters
from tracekit.job.account.ledger import ledger
from tracekit.job.job import Job
from tracekit.job.layout.pipeline import Schedule, pipeline, schedule
from tracekit.model.vocabulary.frameworks import splits_backward
from tracekit.model.vocabulary.trainers import Framework
from tracekit.replay.changes import Change
from tracekit.replay.standard import values_to_try
from tracekit.text import plural

_MICROBATCHES_PER_STAGE = 4  # the GPipe paper's rule of thumb, which leaves a bubble of under 20%

MORE_MICROBATCHES = Remedy(
    "Split the same batch into {count}, with the schedule's `n_microbatches`.",
    {
        Framework.MEGATRON: "Split the same batch into {count}, with a lower `--micro-batch-size`. If that "
        "is already 1, raise `--global-batch-size`, which changes the training recipe.",
        Framework.TORCHTITAN: "Split the same batch into {count}, with `num_pp_microbatches` (in older "
        "releases, a lower `pipeline_parallel_microbatch_size`).",
        Framework.DEEPSPEED: "Split the same batch into {count}: raise `gradient_accumulation_steps`, and "
        "lower `train_micro_batch_size_per_gpu` to match.",
    },
)
# An empty text stands for a framework that has no such schedule.
INTERLEAVE = Remedy(
    "Give each rank two stages of half the layers, with `ScheduleInterleaved1F1B`, which holds more "
    "activations in memory.",
    {
        Framework.MEGATRON: "Give each rank two stages of half the layers, with "
        "`--num-layers-per-virtual-pipeline-stage`, which holds more activations in memory.",
        Framework.TORCHTITAN: 'Set `pipeline_parallel_schedule="Interleaved1F1B"`, which holds more '
        "activations in memory.",
        Framework.DEEPSPEED: "",
    },
)
SPLIT_BACKWARD = Remedy(
    "Use `ScheduleInterleavedZeroBubble`, which holds more activations in memory.",
    {
        Framework.TORCHTITAN: 'Set `pipeline_parallel_schedule="InterleavedZeroBubble"`, which holds more '
        "activations in memory.",
        Framework.MEGATRON: "",
        Framework.DEEPSPEED: "",
    },
)


def find(job: Job) -> list[Suspect]:
    stages, plan = pipeline(job), schedule(job)
    # The others' bubbles hold their waits for the busiest rank too. Only its own is the schedule's doing.
    smallest_bubble_ns = 1000 * ledger(job)["pipeline_bubble_us"].min() if len(stages) else 0
    if not matters(job, smallest_bubble_ns):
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
            settings=_settings(job, plan),
        )
    ]


def _in_theory(plan: Schedule) -> str:
    microbatches = f"{plan.microbatches} microbatch{'es' * (plan.microbatches != 1)}"
    if math.isnan(plan.bubble_share):
        return f"The schedule{f' ({plan.name})' * bool(plan.name)} runs {microbatches} per step."
    return (
        f"In theory, {plan.name} with {microbatches} over {plural(plan.depth, 'rank')} leaves a bubble of "
        f"{plan.bubble_share:.0%}."
    )


def _advice(job: Job, plan: Schedule) -> str:
    """For a trace in which no other configuration can be replayed."""
    suggested = max(_MICROBATCHES_PER_STAGE * plan.depth, 2 * plan.microbatches)
    count = f"more microbatches, such as {suggested}" if plan.depth else "more microbatches"
    return MORE_MICROBATCHES.for_job(job, count=count)


def _settings(job: Job, plan: Schedule) -> Settings:
    advice = []
    for change in values_to_try(job)["microbatches"]:
        count = f"{change.microbatches} microbatches (now {plan.microbatches})"
        advice.append((change, MORE_MICROBATCHES.for_job(job, count=count)))
    if plan.chunks == 1:
        advice.append((Change(schedule="Interleaved1F1B"), INTERLEAVE.for_job(job)))
    elif not splits_backward(plan.name):
        advice.append((Change(schedule="InterleavedZeroBubble"), SPLIT_BACKWARD.for_job(job)))
    return Settings(advice=[(change, text) for change, text in advice if text], evidence=_in_theory(plan))
