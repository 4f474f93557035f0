"""Fixes for collectives that the step does not need."""

import pandas as pd

from tracekit.findings.advice.memory import if_it_fits
from tracekit.findings.advice.parameters import DEFER_REDUCTION, whole_copy, whole_parameters
from tracekit.findings.remedy import Remedy, sentences
from tracekit.job.frameworks import frameworks
from tracekit.job.job import Job
from tracekit.model.vocabulary.trainers import Framework
from tracekit.summary.avoidable.rows import Reason

_ALL_BUT_LAST = "all but the last microbatch of a step"
_HOLDS_WHOLE = "Each rank then holds whole {} between microbatches, which takes memory."
SYNC_ONCE = Remedy(
    f"Run the forward and backward of {_ALL_BUT_LAST} under `model.no_sync()`.",
    {
        Framework.HF_TRAINER: "Drop `sync_each_batch` from the Trainer's `accelerator_config`.",
        Framework.ACCELERATE: "Run each microbatch under `accelerator.accumulate(model)`, or "
        f"{_ALL_BUT_LAST} under `model.no_sync()`.",
    },
    sets={"sync_each_microbatch": False},
)
SYNC_ONCE_FSDP2 = Remedy(
    f"Call `model.set_requires_gradient_sync(False)` for {_ALL_BUT_LAST}.",
    sets={"requires_gradient_sync": False},
)
GATHER_ONCE_FSDP2 = Remedy(
    f"Call `model.set_reshard_after_backward(False)` for {_ALL_BUT_LAST}.",
    sets={"reshard_after_backward": False},
)
GATHER_ONCE_FSDP1 = Remedy(
    f"Use `ShardingStrategy.SHARD_GRAD_OP`, and run {_ALL_BUT_LAST} under `model.no_sync()`."
)
LOG_PER_EPOCH = (
    "Each value that is logged with `sync_dist` costs a barrier and an all-reduce, so log such values with "
    "`self.log(on_step=False, on_epoch=True)`."
)
DROP_BARRIER = Remedy(
    "Remove `barrier()` from the loop: the collectives of training already keep the ranks together.",
    {
        Framework.LIGHTNING: f"Remove any `barrier()` from the loop. {LOG_PER_EPOCH}",
        Framework.MEGATRON: "Remove any `barrier()` from the loop, and keep Megatron's timers from adding "
        "theirs with `--no-barrier-with-level-1-timing`.",
        Framework.ACCELERATE: "Remove `barrier()` or `accelerator.wait_for_everyone()` from the loop: the "
        "collectives of training already keep the ranks together.",
    },
)
GATHER_NUMBERS = Remedy(
    "Move `all_gather_object` or `gather_object` out of the loop, and gather once per epoch. To share "
    "numbers in every step, put them in one tensor and `all_reduce` it."
)
REDUCE_ONCE = Remedy(
    "If these are the gradients, delete this all-reduce and its division by the world size. DDP does both "
    "during backward."
)
_FOR_ANY_WRAPPER = {
    Reason.BARRIER: DROP_BARRIER,
    Reason.OBJECT_GATHER: GATHER_NUMBERS,
    Reason.SECOND_REDUCTION: REDUCE_ONCE,
}


def for_redundant(job: Job, reason: Reason, rows: pd.DataFrame) -> str:
    """'' if the fix does not fit in memory."""
    text = _remedy(job, reason)
    if reason == Reason.REPEATED_GATHER:
        return if_it_fits(job, text, whole_parameters(job))
    is_sharded = bool(job.features & {"fsdp1", "fsdp2"})
    return (
        if_it_fits(job, text, whole_copy(job)) if reason == Reason.REPEATED_REDUCTION and is_sharded else text
    )


def _remedy(job: Job, reason: Reason) -> str:
    is_fsdp2 = "fsdp2" in job.features
    if reason in (Reason.REPEATED_REDUCTION, Reason.REPEATED_GATHER) and (
        text := DEFER_REDUCTION.for_job(job)
    ):
        return f"{text} Each rank then holds whole parameters and gradients between microbatches."
    if reason == Reason.REPEATED_REDUCTION:
        is_fsdp2 = is_fsdp2 and Framework.HF_TRAINER not in frameworks(job)
        text = (SYNC_ONCE_FSDP2 if is_fsdp2 else SYNC_ONCE).for_job(job)
        if job.features & {"fsdp1", "fsdp2"}:
            return sentences(text, _HOLDS_WHOLE.format("gradients"))
        return text
    if reason == Reason.REPEATED_GATHER:
        text = (GATHER_ONCE_FSDP2 if is_fsdp2 else GATHER_ONCE_FSDP1).for_job(job)
        return sentences(text, _HOLDS_WHOLE.format("parameters"))
    return _FOR_ANY_WRAPPER[reason].for_job(job)
