"""Fixes for the reduction of gradients over the data-parallel ranks."""

from tracekit.findings.advice.purposes import REDUCTIONS
from tracekit.findings.remedy import Remedy, now, sentences
from tracekit.job.comm.waits import waits
from tracekit.job.frameworks import frameworks
from tracekit.job.job import Job
from tracekit.model.terms import Mode, Phase
from tracekit.model.vocabulary.trainers import Framework
from tracekit.summary.gpu_formats import BF16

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
OVERLAP_ANY = Remedy(
    "Start the collective with `async_op=True` as soon as its input is ready, and wait for it only where its "
    "result is needed."
)
LONGER_COMPUTE = "A larger batch per rank hides more, if memory and the training recipe allow it."


def to_hide_gradients(job: Job, phase: Phase) -> str:
    if job.features & {"fsdp1", "fsdp2"}:
        return sentences(LONGER_COMPUTE, accumulate(job))
    if "ddp" in job.features and phase == Phase.BACKWARD:
        return sentences(SMALLER_BUCKETS.for_job(job, now=now(job, "bucket_cap_mb")), accumulate(job))
    if "ddp" in job.features:  # DDP has reduced the gradients by now, so these are the script's own
        return OVERLAP_ANY.for_job(job)
    if not frameworks(job) & OVERLAP_GRADIENTS.by_framework.keys():
        rows = waits(job)
        if phase == Phase.BACKWARD:
            return "Reductions already start during backward. Make them smaller, so that they start sooner."
        if (rows["kind"].isin(REDUCTIONS) & (rows["phase"] == Phase.BACKWARD)).any():
            return "Some reductions already start during backward. Start the remaining ones there too."
    return OVERLAP_GRADIENTS.for_job(job)


def accumulate(job: Job) -> str:
    has = job.features
    how = ""
    if "fsdp2" in has:
        how = ", with `set_requires_gradient_sync(False)` in all but the last"
    elif has & {"ddp", "fsdp1"}:
        how = ", all but the last of them under `no_sync()`"
    unsharded = "Unsharded gradients then stay in memory." if has & {"fsdp1", "fsdp2"} else ""
    return sentences(ACCUMULATE.for_job(job, how=how), unsharded)


def narrower_gradients(job: Job) -> str:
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
