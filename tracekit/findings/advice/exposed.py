"""Fixes for exposed communication, chosen by what the collectives are for."""

from tracekit.findings.advice.gradients import (
    BUCKET_SIZE,
    LONGER_COMPUTE,
    OVERLAP_ANY,
    accumulate,
    narrower_gradients,
    to_hide_gradients,
)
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
from tracekit.model.terms import Mode, Phase
from tracekit.model.vocabulary.trainers import Framework
from tracekit.replay.changes import Change
from tracekit.replay.standard import values_to_try

OVERLAP_TENSOR_PARALLEL = Remedy(
    "",
    {
        Framework.MEGATRON: "Overlap them with their matrix products by `--tp-comm-overlap`, which needs "
        "`--sequence-parallel` and Transformer Engine.",
        Framework.TORCHTITAN: "Overlap them with their matrix products by turning on async tensor "
        "parallelism.",
    },
)
LESS_TENSOR_PARALLEL = Remedy(
    "Lower the tensor-parallel degree, and keep each group within one node.",
    {
        Framework.MEGATRON: "A lower `--tensor-model-parallel-size` needs less communication.",
        Framework.TORCHTITAN: "A lower `tensor_parallel_degree` needs less communication.",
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
        return sentences(prefetch(job, phase), keep_unsharded(job), LONGER_COMPUTE)
    if purpose == Purpose.UPDATED_PARAMETERS:
        return (FEWER_BROADCASTS if "torch_zero" in job.features else OVERLAP_UPDATED_PARAMETERS).for_job(job)
    if purpose == Purpose.TENSOR_PARALLEL:
        return sentences(OVERLAP_TENSOR_PARALLEL.for_job(job), LESS_TENSOR_PARALLEL.for_job(job))
    return (OVERLAP_ALL_TO_ALL if purpose == Purpose.ALL_TO_ALL else OVERLAP_ANY).for_job(job)


def settings_for(job: Job, purpose: Purpose) -> list[tuple[Change, str]]:
    """The settings of DDP or FSDP that replay can try for these collectives, with their advice."""
    values, advice = values_to_try(job), []
    if purpose == Purpose.GRADIENTS:
        for change in values.get("bucket_mb", []):
            advice.append(
                (change, BUCKET_SIZE.for_job(job, mb=change.bucket_mb, now=now(job, "bucket_cap_mb")))
            )
    if purpose == Purpose.SHARDED_PARAMETERS:
        for change in values.get("prefetch", []):
            units = "unit" if change.prefetch == 1 else f"{change.prefetch} units"
            advice.append((change, PREFETCH_UNITS.for_job(job, units=units)))
        if spare := keep_unsharded(job):
            advice += [
                (change, sentences(spare, between_microbatches(job)))
                for change in values.get("keep_unsharded", [])
            ]
    return advice


def to_shrink(job: Job, purpose: Purpose) -> str:
    """For transfers that no schedule can hide."""
    if purpose == Purpose.GRADIENTS:
        return sentences(narrower_gradients(job), accumulate(job))
    if purpose == Purpose.SHARDED_PARAMETERS:
        smaller_root = (
            "Nothing can hide the all-gather that opens a pass, so make it smaller: shard large modules "
            "that only the root wraps, such as the embedding, on their own."
        )
        return sentences(smaller_root if job.mode == Mode.GPU else "", keep_unsharded(job), LONGER_COMPUTE)
    if purpose == Purpose.PIPELINE:
        return "Send less between the stages: split the model where its activations are smallest."
    return to_hide(job, purpose, Phase.OTHER)
