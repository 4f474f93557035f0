"""Fixes for host time, chosen by the library that owns it."""

from tracekit.findings.advice.launches import fewer_launches
from tracekit.findings.advice.optimizers import for_dtensor, for_optimizer
from tracekit.findings.remedy import Remedy, sentences
from tracekit.job.frameworks import UNKNOWN, frameworks, setting
from tracekit.job.job import Job
from tracekit.model.vocabulary.trainers import Framework

GRADIENTS_IN_BUCKETS = Remedy(
    "Spare DDP its gradient copies with `gradient_as_bucket_view=True`, if that is not set.",
    {
        Framework.HF_TRAINER: "The Trainer has no setting for DDP's gradient copies. Raise "
        "`ddp_bucket_cap_mb`, so that DDP starts fewer reductions.",
        Framework.LIGHTNING: "Spare DDP its gradient copies with "
        "`DDPStrategy(gradient_as_bucket_view=True)`, if that is not set.",
        Framework.ACCELERATE: "Spare DDP its gradient copies with "
        "`DistributedDataParallelKwargs(gradient_as_bucket_view=True)`, if that is not set.",
    },
    sets={"gradient_as_bucket_view": True},
)
EXPAND_SEGMENTS = Remedy(
    "Remove any `empty_cache()` call, lower peak memory, or set "
    "`PYTORCH_CUDA_ALLOC_CONF={PYTORCH_CUDA_ALLOC_CONF}`.",
    sets={"PYTORCH_CUDA_ALLOC_CONF": "expandable_segments:True"},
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
        return _for_allocator(job)
    if owner == "python":
        return (
            "Make that code cheaper: work on whole arrays and not on lists, or compute once what does not "
            "change. Or move it off the training thread. If it only logs or saves, run it less often."
        )
    return fewer_launches(job)


def _for_allocator(job: Job) -> str:
    fact = "The allocator asks the driver for memory during the step."
    # Megatron refuses to start with expandable segments and Transformer Engine's graphs.
    graphs = setting(job, Framework.MEGATRON, "cuda_graph_impl")
    may_use_them = graphs is UNKNOWN and Framework.MEGATRON in frameworks(job) and "graphs" in job.features
    if graphs == "transformer_engine" or may_use_them:
        return f"{fact} Remove any `empty_cache()` call, or lower peak memory."
    return sentences(fact, EXPAND_SEGMENTS.for_job(job))
