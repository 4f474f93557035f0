"""Fixes for a pipeline's bubble and for uneven stages."""

from tracekit.findings.remedy import Remedy
from tracekit.job.job import Job
from tracekit.job.layout.pipeline import schedule
from tracekit.model.vocabulary.trainers import Framework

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
_MOVE = "Move layers from {busiest} to {lightest}"
MOVE_LAYERS = Remedy(
    f"{_MOVE}. Count the embedding and the loss as layers.",
    {
        Framework.MEGATRON: f"{_MOVE} with `--pipeline-model-parallel-layout`. For the first or last stage, "
        "`--decoder-first-pipeline-num-layers` or `--decoder-last-pipeline-num-layers` is enough.",
        Framework.TORCHTITAN: f"{_MOVE}. For the first or last stage, set "
        "`pipeline_parallel_first_stage_less_layers` or `pipeline_parallel_last_stage_less_layers`.",
        Framework.DEEPSPEED: f"{_MOVE}, with the `partition_method` of `PipelineModule`.",
    },
    caution="The stage that takes them needs more memory.",
)


def more_microbatches(job: Job, count: int | None, replayed: bool) -> str:
    """`count` is the number that replay priced, or else a suggestion."""
    plan = schedule(job)
    if replayed:
        return MORE_MICROBATCHES.for_job(job, count=f"{count} microbatches (now {plan.microbatches})")
    such_as = f", such as {count}" if plan.depth else ""
    return MORE_MICROBATCHES.for_job(job, count=f"more microbatches{such_as}")
