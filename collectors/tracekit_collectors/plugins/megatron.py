"""Megatron Core, which Megatron-LM and NeMo build on: its update, saves, layout and settings."""

from __future__ import annotations

import gc
import sys
import weakref
from collections.abc import Callable
from typing import Any

from tracekit_collectors import calls
from tracekit_collectors.ending import saves
from tracekit_collectors.recording.frameworks import Framework, values_of, version_of
from tracekit_collectors.torch_api.patching import patch

_SETTINGS = (
    "micro_batch_size",
    "global_batch_size",
    "use_distributed_optimizer",
    "overlap_grad_reduce",
    "overlap_param_gather",
    "async_save",
    "use_persistent_ckpt_worker",
    "ckpt_format",
    "tp_comm_overlap",
    "sequence_parallel",
    "cuda_graph_impl",
    "manual_gc",
    "grad_reduce_in_bf16",
    "bf16",
    "fp16",
)
_STAGE_OF_FSDP_STRATEGY = {"no_shard": 0, "optim": 1, "optim_grads": 2, "optim_grads_params": 3}


def _parts(optimizer: Any) -> list[Any]:
    """A chained optimizer has a part for the dense layers and one for the experts."""
    chained = getattr(optimizer, "chained_optimizers", None)
    return [optimizer] if chained is None else [part for link in chained for part in _parts(link)]


def _settings(optimizer: Any) -> dict[str, Any]:
    """Megatron-LM's arguments. A script on Megatron Core alone has only some, in its configurations."""
    settings = version_of("megatron.core")
    for part in _parts(optimizer):
        settings.update(values_of(part.config, _SETTINGS))
        settings.update(values_of(getattr(part, "ddp_config", None), _SETTINGS))
    arguments = getattr(sys.modules.get("megatron.training.global_vars"), "_GLOBAL_ARGS", None)
    return {**settings, **values_of(arguments, _SETTINGS)}


def _zero_stage(optimizer: Any) -> int:
    part = _parts(optimizer)[0]
    ddp_config = getattr(part, "ddp_config", None)
    if ddp_config is not None and getattr(ddp_config, "use_megatron_fsdp", False):
        return _STAGE_OF_FSDP_STRATEGY[ddp_config.data_parallel_sharding_strategy]
    by_layer = type(optimizer).__name__ == "LayerWiseDistributedOptimizer"
    return int(by_layer or part.config.use_distributed_optimizer)


def _layout(optimizer: Any) -> dict[str, int]:
    layout = {"zero_stage": _zero_stage(optimizer)}
    state = sys.modules["megatron.core.parallel_state"]
    if state.model_parallel_is_initialized():  # A script may build its groups itself.
        layout.update(
            data=state.get_data_parallel_world_size(),
            tensor=state.get_tensor_model_parallel_world_size(),
            pipeline=state.get_pipeline_model_parallel_world_size(),
            context=state.get_context_parallel_world_size(),
            expert=state.get_expert_model_parallel_world_size(),
        )
    return layout


_MEGATRON = Framework("megatron", _settings, _layout)
_update = calls.update_by(_MEGATRON, lambda optimizer: [part.optimizer for part in _parts(optimizer)])


def _install_optimizers(module: Any) -> None:
    for name in (
        "MixedPrecisionOptimizer",
        "FP32Optimizer",
        "ChainedOptimizer",
        "LayerWiseDistributedOptimizer",
    ):
        patch(getattr(module, name, None), "step", _update)


def _install_saving(module: Any) -> None:
    for name in ("save", "save_checkpoint"):
        patch(module, name, calls.checkpoint, sys.modules.get(module.__package__))


class _Queue:
    """Asynchronous saves, which NVIDIA's resiliency extension shares.

    A worker writes the shards. The checkpoint counts only once the training loop has finalised it in a later
    step, on all ranks together. `--stop` leaves no later step, so it is told of the queues that hold saves.
    """

    def __init__(self, queue: Any) -> None:
        self._queue = weakref.ref(queue)

    def unfinished(self) -> int:
        queue = self._queue()
        return 0 if queue is None else int(queue.get_num_unfinalized_calls())

    def finish(self) -> None:
        queue = self._queue()
        if queue is not None:
            queue.maybe_finalize_async_calls(blocking=True)
            queue.close()  # Python would wait at exit for the persistent worker, which waits for this.


_known: weakref.WeakSet[Any] = weakref.WeakSet()


def _remember(queue: Any) -> None:
    if queue not in _known:
        _known.add(queue)
        saves.deferred.append(_Queue(queue))


def _scheduling(args: Any, kwargs: Any) -> Callable[..., None] | None:
    """Training stands still while the state is copied to the host for the worker."""
    _remember(args[0])
    return calls.checkpoint()


def _install_queue(module: Any) -> None:
    queue_class = module.AsyncCallsQueue
    patch(queue_class, "schedule_async_request", _scheduling)
    for thing in gc.get_referrers(queue_class):  # A `tracekit.profile` block can begin during a save.
        if type(thing) is queue_class:
            _remember(thing)


INSTALLERS = {
    "megatron.core.optimizer.optimizer": _install_optimizers,
    "megatron.core.optimizer.layer_wise_optimizer": _install_optimizers,
    "megatron.core.dist_checkpointing.serialization": _install_saving,
    "megatron.training.checkpointing": _install_saving,
    "megatron.core.dist_checkpointing.strategies.async_utils": _install_queue,
    "nvidia_resiliency_ext.checkpointing.async_ckpt.core": _install_queue,
}
