"""ColossalAI: the update of its optimizer wrappers, its saves, and the stage of its ZeRO."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import torch

from tracekit_collectors import calls
from tracekit_collectors.recording.frameworks import Framework, version_of
from tracekit_collectors.torch_api.patching import patch


def _layout(optimizer: Any) -> dict[str, int]:
    if not hasattr(optimizer, "_partition_grads"):  # It is not the low-level ZeRO.
        return {}
    layout = {"zero_stage": 2 if optimizer._partition_grads else 1}
    ranks = torch.distributed.get_world_size()
    if all(store.world_size == ranks for store in optimizer.pg_to_grad_store.values()):
        layout.update(data=ranks, tensor=1, pipeline=1)  # Only ranks with the same model share a group.
    return layout


_COLOSSALAI = Framework("colossalai", lambda _: version_of("colossalai"), _layout)
_update = calls.update_by(_COLOSSALAI, lambda wrapper: [wrapper.optim])


def _perhaps_updating(args: Any, kwargs: Any) -> Callable[[bool], None] | None:
    """Inside `no_sync`, the low-level ZeRO's `step` does nothing."""
    return _update(args, kwargs) if getattr(args[0], "require_grad_sync", True) else None


def _install_wrapper(name: str, module: Any) -> None:
    wrapper = getattr(module, name)
    patch(wrapper, "step", _perhaps_updating)
    for method in ("backward", "backward_by_grad"):
        patch(wrapper, method, calls.backward_with_reduction)


def _install_booster(module: Any) -> None:
    for name in ("save_model", "save_optimizer", "save_lora_as_pretrained"):
        patch(module.Booster, name, calls.checkpoint)


INSTALLERS: dict[str, Callable[[Any], None]] = {
    "colossalai.zero.low_level.low_level_optim": partial(_install_wrapper, "LowLevelZeroOptimizer"),
    "colossalai.zero.gemini.gemini_optimizer": partial(_install_wrapper, "GeminiOptimizer"),
    "colossalai.amp.naive_amp.mixed_precision_optimizer": partial(
        _install_wrapper, "MixedPrecisionOptimizer"
    ),
    "colossalai.booster.booster": _install_booster,
}
