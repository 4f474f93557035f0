"""Fixes for host time, chosen by the library that owns it."""

from tracekit.findings.advice.launches import fewer_launches
from tracekit.findings.advice.optimizers import for_dtensor, for_optimizer
from tracekit.findings.remedy import Remedy
from tracekit.job.job import Job
from tracekit.model.vocabulary.trainers import Framework

GRADIENTS_IN_BUCKETS = Remedy(
    "Spare DDP its gradient copies with `gradient_as_bucket_view=True`, if that is not set.",
    {
        Framework.LIGHTNING: "Spare DDP its gradient copies with "
        "`DDPStrategy(gradient_as_bucket_view=True)`, if that is not set.",
        Framework.ACCELERATE: "Spare DDP its gradient copies with "
        "`DistributedDataParallelKwargs(gradient_as_bucket_view=True)`, if that is not set.",
    },
)


def for_owner(job: Job, owner: str) -> str:
    """For a host that is too slow because of one owner."""
    has = job.features
    if owner == "optimizer":
        return for_optimizer(job)
    if owner == "dtensor":
        return for_dtensor(job)
    if owner == "fsdp":
        how = "coarsen `auto_wrap_policy`"
        if "fsdp2" in has:
            how = "apply `fully_shard` to whole blocks, or to lists of several"
        return f"Make the FSDP groups larger and fewer: {how}. Peak memory rises with the size of a group."
    if owner == "ddp":
        return GRADIENTS_IN_BUCKETS.for_job(job)
    if owner == "compile" and "recompiles" in has:
        return "The model compiles in these steps. See why with `TORCH_LOGS=recompiles`."
    if owner == "compile":
        return "Compile larger regions, so that fewer guards run: `TORCH_LOGS=graph_breaks` lists breaks."
    if owner == "allocator":
        return (
            "The allocator asks the driver for memory during the step. Remove any `empty_cache()` call, "
            "lower peak memory, or set `PYTORCH_CUDA_ALLOC_CONF=expandable_segments:True`."
        )
    if owner == "python":
        return "Move that code off the training thread, or make it cheaper."
    return fewer_launches(job)
