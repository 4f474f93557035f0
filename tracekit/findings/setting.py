"""The settings that advice can name as data, and how each is written in torch and in each framework."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from tracekit.model.vocabulary.trainers import Framework

Value = bool | int | float | str | None  # None unsets an environment variable


@dataclass(frozen=True)
class Setting:
    code: str  # with `{}` for the value
    by_framework: Mapping[Framework, str] = field(default_factory=dict)  # '' where it offers no way
    changes_numerics: bool = False  # by more than the order in which sums are rounded
    risk: str = ""  # what a short trial of it cannot show

    def written(self, value: Value, framework: Framework | None) -> str:
        """As the user would type it; '' if the framework has no such setting."""
        code = self.code if framework is None else self.by_framework.get(framework, self.code)
        return f"unset {code.partition('=')[0]}" if value is None else code.format(value)


def _of_loader(argument: str, megatron: str = "", risk: str = "") -> Setting:
    trainer = f"TrainingArguments(dataloader_{argument}={{}})"
    return Setting(
        f"DataLoader({argument}={{}})",
        {Framework.HF_TRAINER: trainer, Framework.MEGATRON: megatron},
        risk=risk,
    )


def _of_ddp(argument: str, in_trainer: bool = True, risk: str = "") -> Setting:
    return Setting(
        f"DistributedDataParallel({argument}={{}})",
        {
            Framework.HF_TRAINER: f"TrainingArguments(ddp_{argument}={{}})" if in_trainer else "",
            Framework.LIGHTNING: f"DDPStrategy({argument}={{}})",
            Framework.ACCELERATE: f"DistributedDataParallelKwargs({argument}={{}})",
            **dict.fromkeys((Framework.DEEPSPEED, Framework.MEGATRON, Framework.COLOSSALAI), ""),
        },
        risk=risk,
    )


_OWN_COPY = "What a dataset changes in itself, such as a cache or a stream's position, stays in the worker."
_OLD_COPY = "Workers no longer see what the script changes in the dataset between epochs."
_LATER_UNUSED = "If a later step leaves a parameter unused, DDP raises an error."
_MORE_MEMORY = "A later, larger batch may no longer fit in memory."
_CONVERGENCE = "A short trial cannot show that the loss converges as before."
_OWN_WAY = dict.fromkeys((Framework.DEEPSPEED, Framework.MEGATRON, Framework.TORCHTITAN), "")
_VARIABLES = ("OMP_NUM_THREADS", "CUDA_LAUNCH_BLOCKING", "TORCH_DISTRIBUTED_DEBUG", "PYTORCH_CUDA_ALLOC_CONF")

SETTINGS: dict[str, Setting] = {
    **{name: Setting(f"{name}={{}}") for name in _VARIABLES},
    "num_workers": _of_loader("num_workers", megatron="--num-workers {}", risk=_OWN_COPY),
    "persistent_workers": _of_loader("persistent_workers", risk=_OLD_COPY),
    "pin_memory": _of_loader("pin_memory"),
    "bucket_cap_mb": _of_ddp("bucket_cap_mb"),
    "find_unused_parameters": _of_ddp("find_unused_parameters", risk=_LATER_UNUSED),
    "gradient_as_bucket_view": _of_ddp("gradient_as_bucket_view", in_trainer=False),
    "sync_each_microbatch": Setting(
        "model.no_sync()",
        {
            Framework.HF_TRAINER: 'accelerator_config["gradient_accumulation_kwargs"]["sync_each_batch"]={}',
            Framework.ACCELERATE: "accelerator.accumulate(model)",
        },
    ),
    "requires_gradient_sync": Setting("model.set_requires_gradient_sync({})"),
    "reshard_after_backward": Setting("model.set_reshard_after_backward({})"),
    "reshard_after_forward": Setting(
        "fully_shard(reshard_after_forward={})",
        {**_OWN_WAY, Framework.TORCHTITAN: 'parallelism.fsdp_reshard_after_forward="never"'},
    ),
    "sharding_strategy": Setting("FullyShardedDataParallel(sharding_strategy=ShardingStrategy.{})", _OWN_WAY),
    "prefetch_units": Setting(
        "set_modules_to_forward_prefetch and set_modules_to_backward_prefetch, each with the next {}",
        _OWN_WAY,
    ),
    "forward_prefetch": Setting("FullyShardedDataParallel(forward_prefetch={})", _OWN_WAY),
    "fused": Setting(
        "fused={}",
        {Framework.HF_TRAINER: 'TrainingArguments(optim="adamw_torch_fused")', Framework.MEGATRON: ""},
    ),
    "foreach": Setting("foreach={}"),
    "activation_checkpointing": Setting(
        "no torch.utils.checkpoint",
        {**_OWN_WAY, Framework.HF_TRAINER: "TrainingArguments(activation_checkpointing={})"},
        risk=_MORE_MEMORY,
    ),
    "gc_freeze": Setting("gc.freeze()"),
    "gc_interval": Setting(
        "gc.disable(), and gc.collect() every {} steps",
        {Framework.MEGATRON: "--manual-gc --manual-gc-interval {}", Framework.TORCHTITAN: ""},
        risk="Memory that reference cycles hold is freed later.",
    ),
    "detect_anomaly": Setting(
        "torch.autograd.set_detect_anomaly({})",
        {Framework.LIGHTNING: "Trainer(detect_anomaly={})", Framework.TORCHTITAN: "debug.detect_anomaly={}"},
    ),
    "tf32": Setting(
        'torch.set_float32_matmul_precision("high")',
        {Framework.HF_TRAINER: "TrainingArguments(tf32={})"},
        changes_numerics=True,
        risk=_CONVERGENCE,
    ),
    "autocast": Setting(
        'torch.autocast("cuda", dtype=torch.{})',
        {
            **_OWN_WAY,
            Framework.HF_TRAINER: "TrainingArguments(bf16=True)",
            Framework.LIGHTNING: 'Trainer(precision="bf16-mixed")',
            Framework.ACCELERATE: 'Accelerator(mixed_precision="bf16")',
        },
        changes_numerics=True,
        risk=_CONVERGENCE,
    ),
    "compile": Setting(
        'torch.compile(model, mode="{}")',
        {**_OWN_WAY, Framework.HF_TRAINER: 'TrainingArguments(torch_compile_mode="{}")'},
        changes_numerics=True,
        risk=_CONVERGENCE,
    ),
}
