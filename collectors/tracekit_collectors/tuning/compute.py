"""The optimizer's kernels, activation checkpointing and TF32."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from typing import Any

import torch

from tracekit_collectors.runtime.imports import when_imported
from tracekit_collectors.torch_api import torch_compat
from tracekit_collectors.tuning import effects
from tracekit_collectors.tuning.changing import (
    Applier,
    Arguments,
    after_each_step,
    change_arguments,
    here,
    hook,
    passing,
    replace,
    training_loop,
)


def _optimizer_option(name: str, value: bool) -> None:
    """`fused` or `foreach`. A loaded state can switch it off again, so it counts once a step has used it."""

    def change(arguments: Arguments) -> Callable[[], Any] | None:
        if arguments[name] or arguments.get("fused"):
            return None
        edit, place = passing(name, value, arguments[name]), here()
        if arguments["foreach"]:
            edit += " in place of foreach=True"
        arguments["foreach"] = None
        arguments[name] = value

        def stepped(optimizer: Any, *_: Any) -> None:
            if any(group.get(name) for group in optimizer.param_groups):
                effects.applied(name, value, edit, place)

        return lambda: arguments["self"].register_step_post_hook(hook(stepped))

    for optimizer in vars(torch.optim).values():
        if isinstance(optimizer, type) and name in inspect.signature(optimizer).parameters:
            change_arguments(optimizer, "__init__", change)


def _activation_checkpointing(name: str, value: bool) -> None:
    def install(module: Any) -> None:
        own_options = set(inspect.signature(module.checkpoint).parameters) | {"preserve_rng_state"}
        note = hook(
            lambda: effects.applied(name, value, "call the function itself, not checkpoint()", here())
        )

        def call_directly(_: Any, function: Any, /, *args: Any, **kwargs: Any) -> Any:
            note()
            return function(*args, **{key: kwargs[key] for key in kwargs if key not in own_options})

        replace(module, "checkpoint", call_directly)

    when_imported("torch.utils.checkpoint", install)


def _tf32(name: str, value: bool) -> None:
    def stepped(steps: int) -> None:
        if steps != 1:
            return
        if not torch.cuda.is_initialized():
            effects.refused(name, "the job uses no CUDA GPU")
            return
        in_products, in_convolutions = torch_compat.tf32_is_allowed()
        edits = []
        if not in_products:
            torch.set_float32_matmul_precision("high")
            edits.append('call torch.set_float32_matmul_precision("high")')
        if not in_convolutions:
            torch.backends.cudnn.allow_tf32 = True
            edits.append("set torch.backends.cudnn.allow_tf32 = True")
        if edits:
            edit = f"{' and '.join(edits)} just before the training loop that runs here"
            effects.applied(name, value, edit, training_loop())

    after_each_step(stepped)


APPLIERS: dict[str, Applier] = {
    "foreach": _optimizer_option,
    "fused": _optimizer_option,
    "activation_checkpointing": _activation_checkpointing,
    "tf32": _tf32,
}
