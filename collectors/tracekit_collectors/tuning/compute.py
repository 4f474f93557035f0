"""The optimizer's kernels, activation checkpointing, precision and compilation."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from typing import Any

import torch
from torch.nn.modules.module import register_module_forward_hook, register_module_forward_pre_hook

from tracekit_collectors.protocol.overrides import Place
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
        if steps == 1 and torch.cuda.is_initialized():
            torch.set_float32_matmul_precision("high")
            torch.backends.cudnn.allow_tf32 = True
            edit = 'call torch.set_float32_matmul_precision("high") before the training loop that runs here'
            effects.applied(name, value, f"{edit}, and leave torch.backends.cudnn.allow_tf32 on", here())

    after_each_step(stepped)


def _with_models(change: Callable[[Any, Place], None]) -> None:
    """After the first step, `change` gets each outermost module with parameters that the step called."""
    running: list[Any] = []
    models: dict[Any, Place] = {}

    def entered(module: Any, _: Any) -> None:
        is_outermost = not running and not torch_compat.inside_backward()
        if is_outermost and torch.is_grad_enabled() and next(module.parameters(), None) is not None:
            models.setdefault(module, here())
        running.append(module)

    def left(*_: Any) -> None:
        running.pop()

    handles = [
        register_module_forward_pre_hook(hook(entered)),
        register_module_forward_hook(hook(left), always_call=True),
    ]

    def stepped(steps: int) -> None:
        if steps == 1:
            for handle in handles:
                handle.remove()
            for model, place in models.items():
                change(model, place)

    after_each_step(stepped)


def _autocast(name: str, value: str) -> None:
    dtype = getattr(torch, value)

    def widened(tensor: Any) -> Any:
        return tensor.float() if tensor.dtype == dtype else tensor

    def change(model: Any, place: Place) -> None:
        device = next(model.parameters()).device.type

        def forward(function: Any, /, *args: Any, **kwargs: Any) -> Any:
            with torch.autocast(device, dtype=dtype):
                return torch_compat.map_tensors(widened, function(*args, **kwargs))

        replace(model, "forward", forward)
        edit = (
            f'make this call under torch.autocast("{device}", dtype={dtype}), and take .float() of its result'
        )
        effects.applied(name, value, edit, place)

    _with_models(change)


def _compile(name: str, value: str) -> None:
    edit = f'call .compile(mode="{value}") on the model that runs here, before the loop'
    waiting: list[tuple[int, Place]] = []

    def change(model: Any, place: Place) -> None:
        waiting.append((torch_compat.compilations(), place))
        model.compile(mode=value)

    def confirm(_: int) -> None:
        for graphs_before, place in waiting:
            if torch_compat.compilations() > graphs_before:
                effects.applied(name, value, edit, place)

    _with_models(change)
    after_each_step(confirm)


APPLIERS: dict[str, Applier] = {
    "foreach": _optimizer_option,
    "fused": _optimizer_option,
    "activation_checkpointing": _activation_checkpointing,
    "tf32": _tf32,
    "autocast": _autocast,
    "compile": _compile,
}
