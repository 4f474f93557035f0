"""Fixes for a pipeline's bubble and for uneven stages."""

import math

from tracekit.findings.remedy import Remedy
from tracekit.job.frameworks import whole_number
from tracekit.job.job import Job
from tracekit.job.layout.pipeline import schedule
from tracekit.model.vocabulary.trainers import Framework

MORE_MICROBATCHES = Remedy(
    "Split the same batch into {count}, with the schedule's `n_microbatches`.",
    {
        Framework.MEGATRON: "Split the same batch into {count}: divide `--micro-batch-size` by {factor}, if "
        "it is a multiple of that.",
        Framework.TORCHTITAN: "Split the same batch into {count}: multiply `parallelism.num_pp_microbatches` "
        "by {factor}, and divide `training.num_tokens_per_microbatch_per_dp_rank` by {factor} (in older "
        "releases, only divide `pipeline_parallel_microbatch_size`). A microbatch must still hold your "
        "longest sequence.",
        Framework.DEEPSPEED: "Split the same batch into {count}: multiply `gradient_accumulation_steps` by "
        "{factor}, and divide `train_micro_batch_size_per_gpu` and the loader's `batch_size` by {factor}.",
    },
)
INTERLEAVE = Remedy(
    "Give each rank two stages of half the layers, with `ScheduleInterleaved1F1B`, which holds more "
    "activations in memory.",
    {
        Framework.MEGATRON: "Give each rank two stages of half the layers, with "
        "`--num-virtual-stages-per-pipeline-rank 2`, which holds more activations in memory.",
        Framework.TORCHTITAN: 'Set `parallelism.pipeline_parallel_schedule="Interleaved1F1B"`, which holds '
        "more activations in memory.",
        Framework.DEEPSPEED: "",
    },
)
SPLIT_BACKWARD = Remedy(
    "Use `ScheduleInterleavedZeroBubble`, which holds more activations in memory.",
    {
        Framework.TORCHTITAN: 'Set `parallelism.pipeline_parallel_schedule="InterleavedZeroBubble"`, which '
        "holds more activations in memory.",
        Framework.MEGATRON: "",
        Framework.DEEPSPEED: "",
    },
)
_CANNOT_SPLIT = "Each microbatch is already one sample, so use fewer stages, as far as memory allows."
_MOVE = "Move layers from {busiest} to {lightest}"
MOVE_LAYERS = Remedy(
    f"{_MOVE}. Count the embedding and the loss as layers.",
    {
        Framework.MEGATRON: f"{_MOVE} with `--pipeline-model-parallel-layout`. For the first or last stage, "
        "`--decoder-first-pipeline-num-layers` or `--decoder-last-pipeline-num-layers` is enough.",
        Framework.TORCHTITAN: f"{_MOVE}. For the first or last stage, raise "
        "`parallelism.pipeline_parallel_first_stage_less_layers` or "
        "`parallelism.pipeline_parallel_last_stage_less_layers` to give it fewer.",
        Framework.DEEPSPEED: f"{_MOVE}, with the `partition_method` of `PipelineModule`.",
    },
    caution="The stage that takes them needs more memory.",
)


def more_microbatches(job: Job, count: int | None, replayed: bool) -> str:
    """`count` is the number that replay priced, or else a suggestion. '' if replay's cannot be set."""
    plan = schedule(job)
    factor = math.ceil(count / plan.microbatches) if count and plan.microbatches else 2
    size = whole_number(job, Framework.MEGATRON, "micro_batch_size")
    size = size or whole_number(job, Framework.DEEPSPEED, "train_micro_batch_size_per_gpu")
    if replayed:
        wanted = f"{count} microbatches (now {plan.microbatches})"
        return "" if size % factor else MORE_MICROBATCHES.for_job(job, count=wanted, factor=factor)
    if size:  # The nearest factor that divides it.
        factor = next((other for other in range(factor, size) if size % other == 0), size)
    if factor == 1:
        return _CANNOT_SPLIT
    such_as = f", such as {factor * plan.microbatches}" if plan.depth and plan.microbatches else ""
    return MORE_MICROBATCHES.for_job(job, count=f"more microbatches{such_as}", factor=factor)
