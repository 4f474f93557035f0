"""Fixes for exposed communication, chosen by what the collectives are for."""

from tracekit.findings.advice.gradients import (
    BUCKET_SIZE,
    ONLY_THE_LINK,
    OVERLAP_ANY,
    to_hide_gradients,
    to_shrink_gradients,
)
from tracekit.findings.advice.microbatches import fewer_microbatches
from tracekit.findings.advice.parameters import (
    FEWER_BROADCASTS,
    OVERLAP_UPDATED_PARAMETERS,
    PREFETCH_UNITS,
    between_microbatches,
    keep_unsharded,
    prefetch,
)
from tracekit.findings.advice.purposes import Purpose
from tracekit.findings.remedy import Remedy, now, sentences
from tracekit.job.job import Job
from tracekit.job.layout.recorded import zero_stage
from tracekit.model.terms import Mode, Phase
from tracekit.model.vocabulary.trainers import Framework
from tracekit.replay.changes import Change
from tracekit.replay.standard import values_to_try

OVERLAP_TENSOR_PARALLEL = Remedy(
    "",
    {
        Framework.MEGATRON: "Overlap them with their matrix products by `--tp-comm-overlap "
        "--sequence-parallel`, which needs Transformer Engine.",
        Framework.TORCHTITAN: "Overlap them with their matrix products: transform the model's config with "
        "`AsyncTensorParallelTransform(enable_sequence_parallel=True, disable_inplace_wgrad_accum=True)`.",
    },
    done_if={Framework.MEGATRON: ("tp_comm_overlap", True)},
)
LESS_TENSOR_PARALLEL = Remedy(
    "Lower the tensor-parallel degree, and keep each group within one node. That adds data-parallel ranks, "
    "so give each a smaller part of the same global batch.",
    {
        Framework.MEGATRON: "Lower `--tensor-model-parallel-size`, which adds data-parallel ranks. Their "
        "microbatches must still add up to the global batch, so a microbatch may have to shrink.",
        Framework.TORCHTITAN: "Divide `parallelism.tensor_parallel_degree` by 2. That doubles the "
        "data-parallel ranks, so also divide `training.num_tokens_per_microbatch_per_dp_rank` by 2.",
    },
    caution="Each rank then holds more of the model in memory.",
)
OVERLAP_ALL_TO_ALL = Remedy(
    "Start the all-to-all with `async_op=True`, and compute something that does not need it before you wait."
)


def to_hide(job: Job, purpose: Purpose, phase: Phase) -> str:
    """For transfers that could run under compute, most of them launched in `phase`."""
    if purpose == Purpose.GRADIENTS:
        return to_hide_gradients(job, phase)
    if purpose == Purpose.SHARDED_PARAMETERS:
        return sentences(prefetch(job, phase), keep_unsharded(job), fewer_microbatches(job)) or ONLY_THE_LINK
    if purpose == Purpose.UPDATED_PARAMETERS:
        remedy = FEWER_BROADCASTS if "torch_zero" in job.features else OVERLAP_UPDATED_PARAMETERS
        return remedy.for_job(job) or ONLY_THE_LINK
    if purpose == Purpose.TENSOR_PARALLEL:
        return sentences(OVERLAP_TENSOR_PARALLEL.for_job(job), LESS_TENSOR_PARALLEL.for_job(job))
    return (OVERLAP_ALL_TO_ALL if purpose == Purpose.ALL_TO_ALL else OVERLAP_ANY).for_job(job)


def settings_for(job: Job, purpose: Purpose) -> list[tuple[Change, str]]:
    """The settings of DDP or FSDP that replay can try for these collectives, with their advice."""
    values, advice = values_to_try(job), []
    if purpose == Purpose.GRADIENTS:
        for change in values.get("bucket_mb", []):
            size = BUCKET_SIZE.for_job(job, bucket_cap_mb=change.bucket_mb, now=now(job, "bucket_cap_mb"))
            advice.append((change, size))
    if purpose == Purpose.SHARDED_PARAMETERS:
        for change in values.get("prefetch", []):
            units = "unit" if change.prefetch == 1 else f"{change.prefetch} units"
            advice.append((change, PREFETCH_UNITS.for_job(job, units=units, prefetch_units=change.prefetch)))
        if spare := keep_unsharded(job):
            advice += [
                (change, sentences(spare, between_microbatches(job)))
                for change in values.get("keep_unsharded", [])
            ]
    return advice


def to_shrink(job: Job, purpose: Purpose) -> str:
    """For transfers that no schedule can hide."""
    if purpose == Purpose.GRADIENTS:
        return to_shrink_gradients(job)
    if purpose == Purpose.SHARDED_PARAMETERS:
        smaller_root = (
            "Nothing can hide the all-gather that opens a pass, so make it smaller: shard large modules "
            "that only the root wraps, such as the embedding, on their own."
        )
        has_root = job.mode == Mode.GPU and zero_stage(job) != 3
        fixes = sentences(smaller_root if has_root else "", keep_unsharded(job), fewer_microbatches(job))
        return fixes or ONLY_THE_LINK
    if purpose == Purpose.PIPELINE:
        return "Send less between the stages: split the model where its activations are smallest."
    return to_hide(job, purpose, Phase.OTHER)
