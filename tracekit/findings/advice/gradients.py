"""Fixes for the reduction of gradients over the data-parallel ranks."""

from tracekit.findings.advice.microbatches import fewer_microbatches
from tracekit.findings.remedy import Remedy, now, sentences
from tracekit.job.comm.collective_costs import REDUCTIONS
from tracekit.job.comm.stages import pipelined
from tracekit.job.comm.waits import waits
from tracekit.job.frameworks import frameworks, setting
from tracekit.job.job import Job
from tracekit.job.layout.recorded import zero_stage
from tracekit.model.terms import Mode, Phase
from tracekit.model.vocabulary.trainers import Framework
from tracekit.summary.gpu_formats import BF16

OVERLAP_GRADIENTS = Remedy(
    "Reduce each gradient as soon as it is ready: start the collective with `async_op=True` from a "
    "`register_post_accumulate_grad_hook`, and wait for it before the optimizer's step.",
    {
        Framework.DEEPSPEED: 'Set `"overlap_comm": true` under `zero_optimization`{unless_set}. It takes '
        "memory for a second bucket.",
        Framework.MEGATRON: "Pass `--overlap-grad-reduce`{unless_set}.",
        Framework.COLOSSALAI: "Use `LowLevelZeroPlugin(overlap_communication=True)`, if it is not set.",
    },
    done_if={
        Framework.DEEPSPEED: ("zero_optimization.overlap_comm", True),
        Framework.MEGATRON: ("overlap_grad_reduce", True),
    },
)
SHARD_TO_OVERLAP = Remedy(
    "",
    {
        Framework.DEEPSPEED: "Without ZeRO, DeepSpeed reduces only after backward. Set "
        '`"stage": 1, "overlap_comm": true` under `zero_optimization`.'
    },
    caution="The optimizer's state in earlier checkpoints then no longer loads.",
)
_DEFAULT_BUCKET_MB = 25
_BUCKET_FACTOR = 4  # where no replay gives a size; a smaller change is lost in the noise
_SOONER = "so that reductions start sooner."
SMALLER_BUCKETS = Remedy(
    f"Lower DDP's `bucket_cap_mb`{{now}}, {_SOONER}",
    {
        Framework.DEEPSPEED: f"Lower `reduce_bucket_size` under `zero_optimization`{{now}}, {_SOONER}",
        Framework.MEGATRON: f"Lower `--ddp-bucket-size`, {_SOONER}",
        Framework.COLOSSALAI: f"Lower `LowLevelZeroPlugin(reduce_bucket_size_in_m=...)`, {_SOONER}",
        Framework.HF_TRAINER: f"Lower `ddp_bucket_cap_mb`{{now}}, {_SOONER}",
        Framework.LIGHTNING: f"Lower `DDPStrategy(bucket_cap_mb=...)`{{now}}, {_SOONER}",
        Framework.ACCELERATE: f"Lower `DistributedDataParallelKwargs(bucket_cap_mb=...)`{{now}}, {_SOONER}",
    },
    sets={"bucket_cap_mb": ...},
)
_FEWER = "for fewer, larger buckets."
LARGER_BUCKETS = Remedy(
    "Raise DDP's `bucket_cap_mb`{now}, so that it reduces fewer, larger buckets.",
    {
        Framework.DEEPSPEED: f"Raise `reduce_bucket_size` under `zero_optimization`{{now}}, {_FEWER} They "
        "take more GPU memory.",
        Framework.MEGATRON: f"Raise `--ddp-bucket-size`, {_FEWER}",
        Framework.COLOSSALAI: f"Raise `LowLevelZeroPlugin(reduce_bucket_size_in_m=...)`, {_FEWER}",
        Framework.HF_TRAINER: f"Raise `ddp_bucket_cap_mb`{{now}}, {_FEWER}",
        Framework.LIGHTNING: f"Raise `DDPStrategy(bucket_cap_mb=...)`{{now}}, {_FEWER}",
        Framework.ACCELERATE: f"Raise `DistributedDataParallelKwargs(bucket_cap_mb=...)`{{now}}, {_FEWER}",
    },
    sets={"bucket_cap_mb": ...},
)
BUCKET_SIZE = Remedy(
    "Set DDP's `bucket_cap_mb={bucket_cap_mb:g}`{now}.",
    {
        Framework.HF_TRAINER: "Set `TrainingArguments(ddp_bucket_cap_mb={bucket_cap_mb:g})`{now}.",
        Framework.LIGHTNING: "Use `DDPStrategy(bucket_cap_mb={bucket_cap_mb:g})`{now}.",
        Framework.ACCELERATE: "Use `DistributedDataParallelKwargs(bucket_cap_mb={bucket_cap_mb:g})`{now}.",
    },
    sets={"bucket_cap_mb": ...},
)
_IF_FLOAT32 = "If gradients are sent as float32,"
_LOSE_PRECISION = "They lose precision by it."
NARROWER_GRADIENTS = Remedy(
    f"{_IF_FLOAT32} send them as bfloat16{{how}}.",
    {
        Framework.DEEPSPEED: f'{_IF_FLOAT32} set `"communication_data_type": "bf16"`.',
        Framework.MEGATRON: "If the job trains in bfloat16, send its gradients so with "
        "`--grad-reduce-in-bf16`.",
        Framework.TORCHTITAN: f'{_IF_FLOAT32} set `training.mixed_precision_reduce="bfloat16"`.',
        Framework.COLOSSALAI: f"{_IF_FLOAT32} use `LowLevelZeroPlugin(communication_dtype=torch.bfloat16)`.",
    },
    caution=_LOSE_PRECISION,
    done_if={Framework.MEGATRON: ("grad_reduce_in_bf16", True)},
)
COMPRESS_BUCKETS = Remedy(
    f"{_IF_FLOAT32} send them as bfloat16, with `register_comm_hook(None, bf16_compress_hook)`.",
    {
        Framework.HF_TRAINER: "",
        Framework.LIGHTNING: f"{_IF_FLOAT32} send them as bfloat16, with "
        "`DDPStrategy(ddp_comm_hook=bf16_compress_hook)`.",
        Framework.ACCELERATE: f"{_IF_FLOAT32} send them as bfloat16, with "
        "`DistributedDataParallelKwargs(comm_hook=DDPCommunicationHookType.BF16)`.",
    },
    caution=_LOSE_PRECISION,
)
OVERLAP_ANY = Remedy(
    "Start the collective with `async_op=True` as soon as its input is ready, and wait for it only where its "
    "result is needed."
)
ONLY_THE_LINK = "At this global batch, only a faster link between the ranks shortens the rest."


def to_hide_gradients(job: Job, phase: Phase) -> str:
    if job.features & {"fsdp1", "fsdp2"}:
        return sentences(fewer_microbatches(job), ONLY_THE_LINK)
    if "ddp" in job.features and phase == Phase.BACKWARD:
        return resized_buckets(job, SMALLER_BUCKETS)
    if "ddp" in job.features:  # DDP has reduced the gradients by now, so these are the script's own
        return OVERLAP_ANY.for_job(job)
    if reduces_by_itself(job):
        return sentences(_overlap_in_framework(job), _reduce_less_often(job)) or ONLY_THE_LINK
    rows = waits(job)
    if phase == Phase.BACKWARD:
        return "Reductions already start during backward. Make them smaller, so that they start sooner."
    if (rows["kind"].isin(REDUCTIONS) & (rows["phase"] == Phase.BACKWARD)).any():
        return "Some reductions already start during backward. Start the remaining ones there too."
    return OVERLAP_GRADIENTS.for_job(job)


def to_shrink_gradients(job: Job) -> str:
    """A framework's one large bucket is a last reduction, which nothing can hide until it is split."""
    overlap = _overlap_in_framework(job) if reduces_by_itself(job) else ""
    return sentences(overlap, _reduce_less_often(job), _narrower(job)) or ONLY_THE_LINK


def reduces_by_itself(job: Job) -> bool:
    """Whether a framework reduces the gradients with code of its own, and not with DDP or FSDP."""
    return OVERLAP_GRADIENTS.framework_of(job) is not None and not job.features & {"ddp", "fsdp1", "fsdp2"}


def resized_buckets(job: Job, remedy: Remedy) -> str:
    size_mb = job.noted("settings").get("bucket_cap_mb")
    if not isinstance(size_mb, int | float):
        return remedy.for_job(job, now=now(job, "zero_optimization.reduce_bucket_size", Framework.DEEPSPEED))
    larger_mb = max(size_mb * _BUCKET_FACTOR, _DEFAULT_BUCKET_MB)
    new_mb = float(f"{larger_mb if remedy is LARGER_BUCKETS else size_mb / _BUCKET_FACTOR:.2g}")
    return remedy.for_job(job, now=f"{now(job, 'bucket_cap_mb')} to {new_mb:g}", bucket_cap_mb=new_mb)


def _overlap_in_framework(job: Job) -> str:
    overlap = OVERLAP_GRADIENTS
    if Framework.DEEPSPEED in frameworks(job):
        if pipelined(job):  # Its pipeline engine switches overlap off.
            return ""
        if zero_stage(job) == 0:
            overlap = SHARD_TO_OVERLAP
    unless_set = "" if job.noted("frameworks") else ", if it is not set"
    return sentences(overlap.for_job(job, unless_set=unless_set), resized_buckets(job, SMALLER_BUCKETS))


def _reduce_less_often(job: Job) -> str:
    """Only sharded gradients are reduced in every microbatch. Others are reduced once per step anyway."""
    return fewer_microbatches(job) if zero_stage(job) in (2, 3) else ""


def _narrower(job: Job) -> str:
    if (
        job.mode == Mode.GPU and BF16 not in job.features
    ):  # Gradients overflow float16 unless they are scaled.
        return ""
    if "ddp" in job.features and not job.features & {"fsdp1", "fsdp2"}:
        return COMPRESS_BUCKETS.for_job(job) if job.mode == Mode.GPU else ""  # torch refuses it on gloo
    if _deepspeed_sends_16_bits(job) or setting(job, Framework.MEGATRON, "bf16") is False:
        return ""
    by_wrapper = {
        "fsdp2": ", with `MixedPrecisionPolicy(reduce_dtype=torch.bfloat16)`",
        "fsdp1": ", with `MixedPrecision(reduce_dtype=torch.bfloat16)`",
    }
    how = next((text for wrapper, text in by_wrapper.items() if wrapper in job.features), "")
    return NARROWER_GRADIENTS.for_job(job, how=how)


def _deepspeed_sends_16_bits(job: Job) -> bool:
    """Unless it is told otherwise, it sends gradients in the type in which it trains."""
    chosen = setting(job, Framework.DEEPSPEED, "communication_data_type")
    if chosen is not None:
        return chosen in ("bfloat16", "float16")
    return any(setting(job, Framework.DEEPSPEED, f"{name}.enabled") is True for name in ("bf16", "fp16"))
