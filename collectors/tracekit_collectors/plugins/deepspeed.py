"""DeepSpeed: its engine's update, saves, layout and configuration."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from tracekit_collectors import calls
from tracekit_collectors.protocol import memory
from tracekit_collectors.recording.frameworks import Framework, values_of, version_of
from tracekit_collectors.recording.owners import tensors_in
from tracekit_collectors.torch_api.patching import patch

_SETTINGS = (
    "train_batch_size",
    "train_micro_batch_size_per_gpu",
    "gradient_accumulation_steps",
    "gradient_clipping",
)
_ZERO_SETTINGS = (
    "stage",
    "overlap_comm",
    "reduce_bucket_size",
    "allgather_bucket_size",
    "offload_param.device",
    "offload_param.pin_memory",
    "offload_optimizer.device",
    "offload_optimizer.pin_memory",
)
# Where its optimizers keep their flat buffers.
_MASTER_COPIES = (
    "single_partition_of_fp32_groups",
    "fp32_partitioned_groups_flat",
    "fp32_groups_flat_partition",
    "fp32_groups_flat",
)
_GRADIENTS = (
    "averaged_gradients",
    "grads_in_partition",
    "grad_partitions_flat_buffer",
    "grad_partitions_flat_buffers",
    "fp32_groups_gradients_flat",
)


def _settings(engine: Any) -> dict[str, Any]:
    """By their keys in the configuration file."""
    config = engine._config
    message_type = config.communication_data_type
    return {
        **version_of("deepspeed"),
        **values_of(config, _SETTINGS),
        "zero_optimization.offload_param.device": "none",
        "zero_optimization.offload_optimizer.device": "none",
        **values_of(config.zero_config, _ZERO_SETTINGS, prefix="zero_optimization."),
        "zero_optimization.stage3_prefetch_bucket_size": config.zero_config.prefetch_bucket_size,
        "communication_data_type": message_type and str(message_type).removeprefix("torch."),
        "bf16.enabled": bool(engine.bfloat16_enabled()),
        "fp16.enabled": bool(engine.fp16_enabled()),
    }


def _tensor_degree(engine: Any) -> int:
    if engine.pipeline_parallelism:  # Its "model parallel" group also spans the stages.
        return int(engine.grid.get_slice_parallel_world_size())
    automatic = engine.autotp_size() if hasattr(engine, "autotp_size") else 1
    return int(max(engine.mp_world_size, automatic))


def _layout(engine: Any) -> dict[str, int]:
    layout = {
        "tensor": _tensor_degree(engine),
        "pipeline": engine.num_stages if engine.pipeline_parallelism else 1,
        "context": getattr(engine, "sequence_parallel_size", 1),
        "zero_stage": int(engine.zero_optimization_stage()),
    }
    if engine.dp_world_size is not None:  # It is None with Ulysses' sequence parallelism.
        layout["data"] = engine.dp_world_size
    if not engine.has_moe_layers:  # Each layer of experts has a degree of its own.
        layout["expert"] = 1
    return layout


def _tensors(engine: Any) -> Iterator[tuple[str, Any]]:
    own = vars(engine.optimizer) if engine.optimizer is not None else {}
    masters = list(tensors_in(own.get(name) for name in _MASTER_COPIES))
    yield memory.OPTIMIZER_STATE, masters
    yield memory.COMMUNICATION, [bucket.buffer for bucket in own.get("ipg_buckets", {}).values()]
    for name in _GRADIENTS:
        yield memory.GRADIENTS, own.get(name)


_DEEPSPEED = Framework("deepspeed", _settings, _layout, tensors=_tensors)


def _install(module: Any) -> None:
    engine = module.DeepSpeedEngine
    # `step` is called for each microbatch. This runs once per update, also in the pipeline engine.
    patch(engine, "_take_model_step", calls.update_by(_DEEPSPEED, lambda engine: [engine.basic_optimizer]))
    patch(engine, "backward", calls.backward_with_reduction)
    patch(engine, "eval", calls.evaluation_began)
    for name in ("save_checkpoint", "save_16bit_model"):
        patch(engine, name, calls.checkpoint)


INSTALLERS = {"deepspeed.runtime.engine": _install}
