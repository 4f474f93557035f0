"""Compilation and autocast, which go around the calls of the job's models."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import torch
from torch.nn.modules.module import register_module_forward_hook, register_module_forward_pre_hook

from tracekit_collectors.protocol.overrides import Place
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
)

_MOST_STEPS_TO_WAIT = 2  # A job may make optimizers that it never uses.


def _with_models(change: Callable[[Any, list[Place]], None]) -> None:
    """`change` gets each outermost module with parameters that training called, and the lines that did.

    That is after one step for each optimizer, so that a GAN has trained both of its models.
    """
    running: list[Any] = []
    models: dict[Any, dict[Place, None]] = {}
    optimizers: list[None] = []

    def entered(module: Any, _: Any) -> None:
        is_outermost = not running and not torch_compat.inside_backward()
        if is_outermost and torch.is_grad_enabled() and next(module.parameters(), None) is not None:
            models.setdefault(module, {})[here()] = None
        running.append(module)

    def left(*_: Any) -> None:
        running.pop()

    handles = [
        register_module_forward_pre_hook(hook(entered)),
        register_module_forward_hook(hook(left), always_call=True),
    ]

    def stepped(steps: int) -> None:
        if handles and steps >= min(len(optimizers), _MOST_STEPS_TO_WAIT):
            while handles:
                handles.pop().remove()
            for model, places in models.items():
                change(model, list(places))

    change_arguments(torch.optim.Optimizer, "__init__", lambda _: optimizers.append(None))
    after_each_step(stepped)


def _autocast(name: str, value: str) -> None:
    dtype = getattr(torch, value)

    def widened(tensor: Any) -> Any:
        return tensor.float() if tensor.dtype == dtype else tensor

    def change(model: Any, places: list[Place]) -> None:
        if all(parameter.dtype != torch.float32 for parameter in model.parameters()):
            effects.refused(name, "the model has no float32 parameters")
            return
        device = next(model.parameters()).device.type
        edit = (
            f'make this call under torch.autocast("{device}", dtype={dtype}), and take .float() of its result'
        )

        def call(function: Any, /, *args: Any, **kwargs: Any) -> Any:
            if not torch.is_grad_enabled() or torch.is_autocast_enabled(device):
                return function(*args, **kwargs)
            while places:
                effects.applied(name, value, edit, places.pop(0))
            with torch.autocast(device, dtype=dtype):
                return torch_compat.map_tensors(widened, function(*args, **kwargs))

        torch_compat.wrap_calls(model, lambda function: functools.partial(call, function))

    _with_models(change)


def _compile(name: str, value: str) -> None:
    """What the job compiles itself gets the mode there, since the innermost `torch.compile` decides it."""
    waiting: list[tuple[int, str, Place]] = []

    def wait_for_a_graph(edit: str, place: Place) -> None:
        waiting.append((torch_compat.compilations(), edit, place))

    def change_mode(arguments: Arguments) -> None:
        before = arguments["mode"]
        if (before or "default") == value or arguments["backend"] not in (None, "inductor"):
            return
        if before in (None, "default") and not arguments["options"]:
            arguments["mode"] = value
            wait_for_a_graph(passing("mode", value, before), here())
        else:
            effects.refused(name, "the job compiles with a mode or options of its own", here())

    def compile_model(model: Any, places: list[Place]) -> None:
        if any(map(torch_compat.is_compiled, model.modules())):
            return
        if not type(model).forward.__module__.startswith("torch.nn.modules."):
            edit = f'call .compile(mode="{value}") on the model that runs here, before the loop'
            wait_for_a_graph(edit, places[0])
            model.compile(mode=value)
            return
        if next(model.children(), None) is None:  # A single layer has nothing to fuse.
            return
        # `.compile()` does nothing for torch's own classes, such as Sequential.
        for place in places:
            edit = f'call torch.compile(model, mode="{value}") before the loop, and run its result here'
            wait_for_a_graph(edit, place)
        torch_compat.wrap_calls(
            model, lambda call: torch.compile(lambda *args, **kwargs: call(*args, **kwargs), mode=value)
        )

    def confirm(_: int) -> None:
        for graphs_before, edit, place in waiting:
            if torch_compat.compilations() > graphs_before:
                effects.applied(name, value, edit, place)
            else:
                effects.refused(name, "torch.compile captured no graph")

    change_arguments(torch, "compile", change_mode)
    _with_models(compile_model)
    after_each_step(confirm)


APPLIERS: dict[str, Applier] = {"compile": _compile, "autocast": _autocast}
