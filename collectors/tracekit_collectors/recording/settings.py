"""How the job is set up, so that the report does not recommend what is already on."""

from __future__ import annotations

import gc
import sys
import traceback
import weakref
from typing import Any

from tracekit_collectors.torch_api import torch_compat

MOST_OPTIMIZERS = 16  # kinds of optimizer; real jobs have two or three
# Python 3.12 starts with a few hundred of its own objects frozen; torch alone has 100,000.
LEAST_FROZEN_BY_SCRIPT = 5000
# Training frameworks, whose own settings the report then names; and libraries that import them unasked.
FRAMEWORK_MODULES = (
    "accelerate",
    "deepspeed",
    "lightning.pytorch",
    "megatron.core",
    "megatron.training",
    "pytorch_lightning",
    "torchtitan",
    "transformers",
    "transformers.trainer",
)

optimizers: weakref.WeakKeyDictionary[Any, None] = weakref.WeakKeyDictionary()  # a weak set, in order
ddp_models: weakref.WeakSet[Any] = weakref.WeakSet()
_seen: dict[str, Any] = {}
_pipeline: dict[str, Any] = {}


def loader_used(loader: Any) -> None:
    for key, attribute, kind in (("loader_workers", "num_workers", int), ("pin_memory", "pin_memory", bool)):
        value = getattr(loader, attribute, None)
        if isinstance(value, int):
            _seen[key] = kind(value)


def ddp_built(model: Any) -> None:
    ddp_models.add(model)
    if isinstance(getattr(model, "bucket_bytes_cap", None), int):
        _seen["bucket_cap_mb"] = model.bucket_bytes_cap / 2**20


def schedule_used(schedule: Any) -> None:
    stages = torch_compat.pipeline_stages(schedule)
    _pipeline.update(
        schedule=type(schedule).__name__,
        stages=getattr(stages[0], "num_stages", None),
        microbatches=torch_compat.pipeline_microbatches(schedule),
        local_stages=[stage.stage_index for stage in stages if hasattr(stage, "stage_index")],
    )


def forget_pipeline() -> None:
    _pipeline.clear()


def _describe(optimizer: Any) -> dict[str, Any]:
    """`None` is torch's own default: foreach on a GPU, a plain loop on the CPU."""
    group: dict[str, Any] = next(iter(getattr(optimizer, "param_groups", ())), {})
    flags = {flag: None if group.get(flag) is None else bool(group[flag]) for flag in ("foreach", "fused")}
    return {"name": type(optimizer).__name__, **flags}


def _running_frameworks() -> list[str]:
    """Those with a frame on this thread's stack. At the end of a step, that is whatever runs the loop."""
    modules = {f"{frame.f_globals.get('__name__')}." for frame, _ in traceback.walk_stack(None)}
    return [name for name in FRAMEWORK_MODULES if any(module.startswith(f"{name}.") for module in modules)]


def snapshot() -> dict[str, Any]:
    described: list[dict[str, Any]] = []
    for optimizer in map(_describe, list(optimizers)):
        if optimizer not in described:
            described.append(optimizer)
    settings = {
        "gc_enabled": gc.isenabled() and gc.get_threshold()[0] > 0,
        "gc_frozen": gc.get_freeze_count() > LEAST_FROZEN_BY_SCRIPT,
        "optimizers": described[:MOST_OPTIMIZERS],
        "imported": [name for name in FRAMEWORK_MODULES if name in sys.modules],
        "running": _running_frameworks(),
        **_seen,
    }
    pipeline = {key: value for key, value in _pipeline.items() if value is not None}
    return {"settings": settings, **({"pipeline": pipeline} if pipeline else {})}
