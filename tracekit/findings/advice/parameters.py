"""Fixes for the gathering of sharded parameters."""

from tracekit.findings.advice.memory import copies_of_parameters, if_it_fits
from tracekit.findings.remedy import Remedy
from tracekit.job.comm.redundancy import redundancy
from tracekit.job.frameworks import frameworks
from tracekit.job.job import Job
from tracekit.job.layout.layout import layout
from tracekit.model.demand import Demand
from tracekit.model.terms import Phase
from tracekit.model.vocabulary.trainers import Framework
from tracekit.replay.rewrites.data_parallel import data_parallel
from tracekit.summary.avoidable.rows import Reason

PREFETCH_UNITS = Remedy(
    "Have each FSDP unit gather the next {units} early, with `set_modules_to_forward_prefetch` and "
    "`set_modules_to_backward_prefetch`.",
    caution="Prefetched parameters take memory.",
    sets={"prefetch_units": ...},
)
KEEP_UNSHARDED = Remedy(
    "Spare backward its all-gathers with {how}.",
    {
        Framework.DEEPSPEED: "Spare backward its all-gathers by raising `stage3_max_reuse_distance` and "
        "`stage3_max_live_parameters` under `zero_optimization`.",
        Framework.TORCHTITAN: "Spare backward its all-gathers with "
        '`parallelism.fsdp_reshard_after_forward="never"`.',
    },
    caution="The whole parameters then stay in memory from forward to backward.",
    sets={"reshard_after_forward": ..., "sharding_strategy": ...},
)
PREFETCH = Remedy(
    "Gather each module's parameters earlier with {how}.",
    {
        Framework.DEEPSPEED: "Gather parameters earlier by raising `stage3_prefetch_bucket_size` under "
        "`zero_optimization`."
    },
    caution="Prefetched parameters take memory.",
    sets={"prefetch_units": ..., "forward_prefetch": ...},
)
OVERLAP_UPDATED_PARAMETERS = Remedy(
    "Start the collectives that share the updated parameters with `async_op=True`, and wait for each only "
    "where the next forward first uses it.",
    {
        Framework.DEEPSPEED: "DeepSpeed cannot hide the all-gather that follows its optimizer. Only 16-bit "
        "parameters or a faster link shorten it.",
        Framework.MEGATRON: "Pass `--overlap-param-gather --overlap-grad-reduce`.",
        Framework.COLOSSALAI: "Use `LowLevelZeroPlugin(overlap_allgather=True)`.",
    },
    done_if={Framework.MEGATRON: ("overlap_param_gather", True)},
)
# Its `overlap_with_ddp` is not advised: without a further hook it stops the weights from updating.
FEWER_BROADCASTS = Remedy(
    "Pass `parameters_as_bucket_view=True` to `ZeroRedundancyOptimizer`, if it is not set, so that each rank "
    "broadcasts once. To overlap the transfer with compute, shard with `fully_shard` instead."
)
DEFER_REDUCTION = Remedy(
    "",
    {
        Framework.TORCHTITAN: "Gather and reduce once per step, with "
        "`parallelism.fsdp_defer_gradient_reduction=True`."
    },
)
KEEP_SMALL_PARAMETERS = Remedy(
    "",
    {
        Framework.DEEPSPEED: "Raise `stage3_param_persistence_threshold` under `zero_optimization`, so that "
        "more of the small parameters stay whole on each rank. They take memory there."
    },
)
SHARD_SMALL_PARAMETERS = Remedy(
    "",
    {
        Framework.DEEPSPEED: "Small parameters that stay whole on each rank are gathered one by one after "
        "the update. Lower `stage3_param_persistence_threshold` under `zero_optimization`, so that they "
        "are gathered together with their module."
    },
)
POST_OPTIMIZER_EVENT = Remedy(
    "After each `optimizer.step()`, record an event and give it to the root module's `set_post_optim_event`."
)


def can_hide_updates(job: Job) -> bool:
    """DeepSpeed has no way to overlap the all-gather that follows its optimizer."""
    return Framework.DEEPSPEED not in frameworks(job)


def between_microbatches(job: Job) -> str:
    if not (redundancy(job)["reason"] == Reason.REPEATED_GATHER).any():
        return ""
    if deferred := DEFER_REDUCTION.for_job(job):
        return deferred
    how = "`no_sync()`" if "fsdp1" in job.features else "`set_reshard_after_backward(False)`"
    return f"Keep them for the next microbatch too, with {how} in all but the last."


def to_gather_sooner(job: Job) -> str:
    """For a step's first all-gather, which FSDP orders after all the compute that was launched before it."""
    if "fsdp2" in job.features:
        return POST_OPTIMIZER_EVENT.for_job(job)
    return "Run that compute on a stream of its own, so that FSDP does not wait for it before it gathers."


def prefetch(job: Job, phase: Phase) -> str:
    way = "backward" if phase == Phase.BACKWARD else "forward"
    if f"{way}_prefetch" in job.features:
        return ""
    if "fsdp1" not in job.features:
        return PREFETCH.for_job(job, how=f"`set_modules_to_{way}_prefetch`", prefetch_units=1)
    if way == "forward":
        return PREFETCH.for_job(job, how="`forward_prefetch=True`, if that is not set", forward_prefetch=True)
    return PREFETCH.for_job(job, how="`backward_prefetch=BackwardPrefetch.BACKWARD_PRE`, if that is not set")


def keep_unsharded(job: Job) -> str:
    if "regathers" not in job.features:
        return ""
    if "fsdp1" in job.features:
        strategy = "SHARD_GRAD_OP"
        named = "_HYBRID_SHARD_ZERO2" if "HSDP" in layout(job) else strategy  # which keeps the groups
        text = KEEP_UNSHARDED.for_job(job, how=f"`ShardingStrategy.{named}`", sharding_strategy=strategy)
    else:
        text = KEEP_UNSHARDED.for_job(job, how="`reshard_after_forward=False`", reshard_after_forward=False)
    return if_it_fits(job, text, whole_parameters(job))


def whole_parameters(job: Job) -> Demand:
    return Demand(keep_gathered=True) if "fsdp2" in job.features else whole_copy(job)


def whole_copy(job: Job) -> Demand:
    """For one unsharded copy of the parameters, or of their gradients."""
    found = data_parallel(job)
    return copies_of_parameters(job, found.shard_size if found.shard_size > 1 else found.degree)
