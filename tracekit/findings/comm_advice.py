"""Fixes for exposed communication, chosen by what the collectives are for."""

from enum import Enum, auto

import numpy as np
import pandas as pd

from tracekit.findings.remedy import Remedy, now, sentences
from tracekit.job.comm.redundancy import redundancy
from tracekit.job.comm.waits import waits
from tracekit.job.frameworks import frameworks
from tracekit.job.job import Job
from tracekit.job.layout.layout import layout
from tracekit.model.terms import Mode, Phase
from tracekit.model.vocabulary.process_groups import is_tensor_parallel
from tracekit.model.vocabulary.trainers import Framework
from tracekit.replay.changes import Change
from tracekit.replay.standard import values_to_try
from tracekit.summary.avoidable.rows import Reason
from tracekit.summary.gpu_formats import BF16


class Purpose(Enum):
    GRADIENTS = auto()  # reduced over the data-parallel ranks
    SHARDED_PARAMETERS = auto()  # gathered for a pass, by FSDP or ZeRO-3
    UPDATED_PARAMETERS = auto()  # shared after a sharded optimizer's step
    TENSOR_PARALLEL = auto()
    ALL_TO_ALL = auto()
    PIPELINE = auto()
    OTHER = auto()


OVERLAP_GRADIENTS = Remedy(
    "Reduce each gradient as soon as it is ready: start the collective with `async_op=True` from a "
    "`register_post_accumulate_grad_hook`, and wait for it before the optimizer's step.",
    {
        Framework.DEEPSPEED: 'Set `"overlap_comm": true` under `zero_optimization`, if it is not set. Lower '
        "`reduce_bucket_size` (500 million elements by default) so that reductions start sooner. Overlap "
        "takes memory for a second bucket.",
        Framework.MEGATRON: "Pass `--overlap-grad-reduce`. If it is set, lower `--ddp-bucket-size`.",
    },
)
SMALLER_BUCKETS = Remedy(
    "Lower DDP's `bucket_cap_mb`{now}, so that reductions start sooner.",
    {
        Framework.HF_TRAINER: "Lower `ddp_bucket_cap_mb`{now}, so that reductions start sooner.",
        Framework.LIGHTNING: "Lower `DDPStrategy(bucket_cap_mb=...)`{now}, so that reductions start sooner.",
        Framework.ACCELERATE: "Lower `DistributedDataParallelKwargs(bucket_cap_mb=...)`{now}, so that "
        "reductions start sooner.",
    },
)
LARGER_BUCKETS = Remedy(
    "Raise DDP's `bucket_cap_mb`{now}, so that it reduces fewer, larger buckets.",
    {
        Framework.DEEPSPEED: "Raise `reduce_bucket_size` and `allgather_bucket_size` under "
        "`zero_optimization`. Larger buckets take more GPU memory.",
        Framework.MEGATRON: "Raise `--ddp-bucket-size`, so that there are fewer, larger buckets.",
        Framework.HF_TRAINER: "Raise `ddp_bucket_cap_mb`{now}, so that DDP reduces fewer, larger buckets.",
        Framework.LIGHTNING: "Raise `DDPStrategy(bucket_cap_mb=...)`{now}, for fewer, larger buckets.",
        Framework.ACCELERATE: "Raise `DistributedDataParallelKwargs(bucket_cap_mb=...)`{now}, for fewer, "
        "larger buckets.",
    },
)
BUCKET_SIZE = Remedy(
    "Set DDP's `bucket_cap_mb={mb:g}`{now}.",
    {
        Framework.HF_TRAINER: "Set `ddp_bucket_cap_mb={mb:g}`{now}.",
        Framework.LIGHTNING: "Use `DDPStrategy(bucket_cap_mb={mb:g})`{now}.",
        Framework.ACCELERATE: "Use `DistributedDataParallelKwargs(bucket_cap_mb={mb:g})`{now}.",
    },
)
PREFETCH_UNITS = Remedy(
    "Have each FSDP unit gather the next {units} early, with `set_modules_to_forward_prefetch` and "
    "`set_modules_to_backward_prefetch`.",
    caution="Prefetched parameters take memory.",
)
ACCUMULATE = Remedy(
    "Reduce less often by accumulating gradients over several batches{how}.",
    {
        Framework.HF_TRAINER: "Reduce less often by raising `gradient_accumulation_steps`.",
        Framework.LIGHTNING: "Reduce less often by raising `Trainer(accumulate_grad_batches=...)`.",
        Framework.MEGATRON: "Reduce less often by raising `--global-batch-size`.",
        Framework.ACCELERATE: "Reduce less often with `Accelerator(gradient_accumulation_steps=...)` and "
        "`accelerator.accumulate(model)`.",
    },
    caution="That raises the effective batch size.",
)
NARROWER_GRADIENTS = Remedy(
    "If gradients are sent as float32, send them as bfloat16{how}.",
    {
        Framework.DEEPSPEED: 'If gradients are sent as float32, set `"communication_data_type": "bf16"`.',
        Framework.MEGATRON: "If gradients are sent as float32, pass `--grad-reduce-in-bf16`.",
        Framework.TORCHTITAN: 'If gradients are sent as float32, set `mixed_precision_reduce="bfloat16"`.',
    },
    caution="They lose precision by it.",
)
KEEP_UNSHARDED = Remedy(
    "Spare backward its all-gathers with {how}.",
    {
        Framework.DEEPSPEED: "Spare backward its all-gathers by raising `stage3_max_reuse_distance` and "
        "`stage3_max_live_parameters`.",
        Framework.TORCHTITAN: 'Spare backward its all-gathers with `fsdp_reshard_after_forward="never"`.',
    },
    caution="The whole parameters then stay in memory from forward to backward.",
)
PREFETCH = Remedy(
    "Gather each module's parameters earlier with {how}.",
    {Framework.DEEPSPEED: "Gather parameters earlier by raising `stage3_prefetch_bucket_size`."},
    caution="Prefetched parameters take memory.",
)
OVERLAP_UPDATED_PARAMETERS = Remedy(
    "Start the collectives that share the updated parameters with `async_op=True`, and wait for each only "
    "where the next forward first uses it.",
    {
        Framework.DEEPSPEED: "ZeRO stages 1 and 2 cannot hide the all-gather that follows the optimizer. "
        "Raise `gradient_accumulation_steps` to pay for it less often. That raises the batch size.",
        Framework.MEGATRON: "Pass `--overlap-param-gather`, together with `--overlap-grad-reduce`.",
    },
)
# Its `overlap_with_ddp` is not advised: without a further hook it stops the weights from updating.
FEWER_BROADCASTS = Remedy(
    "Pass `parameters_as_bucket_view=True` to `ZeroRedundancyOptimizer`, if it is not set, so that each rank "
    "broadcasts once. To overlap the transfer with compute, shard with `fully_shard` instead."
)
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
OVERLAP_ANY = Remedy(
    "Start the collective with `async_op=True` as soon as its input is ready, and wait for it only where its "
    "result is needed."
)
POST_OPTIMIZER_EVENT = Remedy(
    "After each `optimizer.step()`, record an event and give it to the root module's `set_post_optim_event`."
)
LONGER_COMPUTE = "A larger batch per rank hides more, if memory and the training recipe allow it."

_AFTER_BACKWARD = (Phase.OPTIMIZER, Phase.OTHER)
_REDUCTIONS = ("all_reduce", "reduce_scatter")
_LEAST_MIRRORED = (
    0.3  # forward collectives for each one in backward, which has up to three with recomputation
)


def purposes(job: Job, rows: pd.DataFrame) -> "pd.Series[str]":
    """The name of a `Purpose` for each row of `collective_costs(job)`."""
    kind, phase = rows["kind"], rows["phase"]
    after_backward = phase.isin(_AFTER_BACKWARD)
    is_sharded = bool(job.features & {"fsdp1", "fsdp2", "zero3"})
    has_sharded_optimizer = "ZeRO" in layout(job)
    # A later line overrules an earlier one.
    signs = {
        Purpose.GRADIENTS: kind.isin(_REDUCTIONS) & (phase != Phase.FORWARD),
        Purpose.UPDATED_PARAMETERS: kind.isin(("all_gather", "broadcast"))
        & after_backward
        & has_sharded_optimizer,
        Purpose.SHARDED_PARAMETERS: (kind == "all_gather") & ~after_backward & is_sharded,
        Purpose.TENSOR_PARALLEL: inside_layers(rows) & ("TP" in layout(job)) & ("zero3" not in job.features),
        Purpose.ALL_TO_ALL: kind == "all_to_all",
        Purpose.PIPELINE: rows["bubble"],
    }
    result = np.full(len(rows), Purpose.OTHER.name, object)
    for purpose, applies in signs.items():
        result[applies.to_numpy(bool)] = purpose.name
    return pd.Series(result, rows.index, dtype=object)


def inside_layers(rows: pd.DataFrame) -> "pd.Series[bool]":
    """Which collectives exchange activations or their gradients, so that the next operator needs the result.

    Those of the forward pass do, unless they serve an FSDP module. So do those that mirror them in backward.
    """
    is_plain = (rows["module"] == "") & ~rows["bubble"]
    in_forward = is_plain & (rows["phase"] == Phase.FORWARD)
    named = [dimension for dimension in rows["dimension"].unique() if is_tensor_parallel(dimension)]
    # A loss or a metric is reduced once in forward, and its group may well carry all the gradients.
    forward_count = in_forward.groupby(rows["group_id"]).transform("sum")
    in_backward = is_plain & (rows["phase"] == Phase.BACKWARD)
    mirrors = forward_count >= _LEAST_MIRRORED * in_backward.groupby(rows["group_id"]).transform("sum")
    return in_forward | (in_backward & (mirrors | rows["dimension"].isin(named)))


def to_hide(job: Job, purpose: Purpose, phase: Phase) -> str:
    """For transfers that could run under compute, most of them launched in `phase`."""
    if purpose == Purpose.GRADIENTS:
        return _to_hide_gradients(job, phase)
    if purpose == Purpose.SHARDED_PARAMETERS:
        return sentences(_prefetch(job, phase), _keep_unsharded(job), LONGER_COMPUTE)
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
        if spare := _keep_unsharded(job):
            advice += [
                (change, sentences(spare, _between_microbatches(job)))
                for change in values.get("keep_unsharded", [])
            ]
    return advice


def _between_microbatches(job: Job) -> str:
    if not (redundancy(job)["reason"] == Reason.REPEATED_GATHER).any():
        return ""
    how = "`no_sync()`" if "fsdp1" in job.features else "`set_reshard_after_backward(False)`"
    return f"Keep them for the next microbatch too, with {how} in all but the last."


def to_gather_sooner(job: Job) -> str:
    """For a step's first all-gather, which FSDP orders after all the compute that was launched before it."""
    if "fsdp2" in job.features:
        return POST_OPTIMIZER_EVENT.for_job(job)
    return "Run that compute on a stream of its own, so that FSDP does not wait for it before it gathers."


def to_shrink(job: Job, purpose: Purpose) -> str:
    """For transfers that no schedule can hide."""
    if purpose == Purpose.GRADIENTS:
        return sentences(_narrower_gradients(job), _accumulate(job))
    if purpose == Purpose.SHARDED_PARAMETERS:
        smaller_root = (
            "Nothing can hide the all-gather that opens a pass, so make it smaller: shard large modules "
            "that only the root wraps, such as the embedding, on their own."
        )
        return sentences(smaller_root if job.mode == Mode.GPU else "", _keep_unsharded(job), LONGER_COMPUTE)
    if purpose == Purpose.PIPELINE:
        return "Send less between the stages: split the model where its activations are smallest."
    return to_hide(job, purpose, Phase.OTHER)


def _to_hide_gradients(job: Job, phase: Phase) -> str:
    if job.features & {"fsdp1", "fsdp2"}:
        return sentences(LONGER_COMPUTE, _accumulate(job))
    if "ddp" in job.features and phase == Phase.BACKWARD:
        return sentences(SMALLER_BUCKETS.for_job(job, now=now(job, "bucket_cap_mb")), _accumulate(job))
    if "ddp" in job.features:  # DDP has reduced the gradients by now, so these are the script's own
        return OVERLAP_ANY.for_job(job)
    if not frameworks(job) & OVERLAP_GRADIENTS.by_framework.keys():
        rows = waits(job)
        if phase == Phase.BACKWARD:
            return "Reductions already start during backward. Make them smaller, so that they start sooner."
        if (rows["kind"].isin(_REDUCTIONS) & (rows["phase"] == Phase.BACKWARD)).any():
            return "Some reductions already start during backward. Start the remaining ones there too."
    return OVERLAP_GRADIENTS.for_job(job)


def _accumulate(job: Job) -> str:
    has = job.features
    how = ""
    if "fsdp2" in has:
        how = ", with `set_requires_gradient_sync(False)` in all but the last"
    elif has & {"ddp", "fsdp1"}:
        how = ", all but the last of them under `no_sync()`"
    unsharded = "Unsharded gradients then stay in memory." if has & {"fsdp1", "fsdp2"} else ""
    return sentences(ACCUMULATE.for_job(job, how=how), unsharded)


def _narrower_gradients(job: Job) -> str:
    if (
        job.mode == Mode.GPU and BF16 not in job.features
    ):  # Gradients overflow float16 unless they are scaled.
        return ""
    by_wrapper = {
        "fsdp2": ", with `MixedPrecisionPolicy(reduce_dtype=torch.bfloat16)`",
        "fsdp1": ", with `MixedPrecision(reduce_dtype=torch.bfloat16)`",
        # torch refuses that hook on gloo.
        "ddp": ", with `register_comm_hook(None, bf16_compress_hook)`" if job.mode == Mode.GPU else None,
    }
    how = next((text for wrapper, text in by_wrapper.items() if wrapper in job.features), "")
    return "" if how is None else NARROWER_GRADIENTS.for_job(job, how=how)


def _prefetch(job: Job, phase: Phase) -> str:
    way = "backward" if phase == Phase.BACKWARD else "forward"
    if f"{way}_prefetch" in job.features:
        return ""
    if "fsdp1" not in job.features:
        return PREFETCH.for_job(job, how=f"`set_modules_to_{way}_prefetch`")
    setting = (
        "forward_prefetch=True" if way == "forward" else "backward_prefetch=BackwardPrefetch.BACKWARD_PRE"
    )
    return PREFETCH.for_job(job, how=f"`{setting}`, if that is not set")


def _keep_unsharded(job: Job) -> str:
    if "regathers" not in job.features:
        return ""
    how = "`ShardingStrategy.SHARD_GRAD_OP`" if "fsdp1" in job.features else "`reshard_after_forward=False`"
    return KEEP_UNSHARDED.for_job(job, how=how)
