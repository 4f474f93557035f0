"""The job's parallel layout and its frameworks' settings, as the frameworks themselves give them.

A plug-in names the object that drives the job, such as an engine or a trainer. It is asked as a window ends.
"""

from __future__ import annotations

import enum
import sys
import weakref
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from operator import attrgetter
from typing import Any, NamedTuple

import torch

from tracekit_collectors.recording import settings
from tracekit_collectors.recording.recorder import Rank, WindowProbe

# Optimizers from these packages keep their whole state on every rank.
_UNSHARDED_OPTIMIZERS = ("torch.optim.", "transformers.", "bitsandbytes.")


class Framework(NamedTuple):
    """Both functions get the driving object. `layout` gives only what the framework knows for certain."""

    name: str
    settings: Callable[[Any], dict[str, Any]]
    layout: Callable[[Any], dict[str, int]]
    # Whether it may hand the model to another framework, whose layout then counts.
    delegates: bool = False
    # The tensors that it holds outside the model and the optimizer, by their owner in `protocol/memory.py`.
    tensors: Callable[[Any], Iterable[tuple[str, Any]]] = lambda _driver: ()


_drivers: dict[Framework, weakref.ref[Any]] = {}


def driven_by(framework: Framework, driver: Any) -> None:
    _drivers[framework] = weakref.ref(driver)


def held_tensors() -> Iterator[tuple[str, Any]]:
    for framework, reference in list(_drivers.items()):
        if (driver := reference()) is not None:
            yield from framework.tensors(driver)


class FrameworkSettings(WindowProbe):
    def __init__(self, rank: Rank) -> None:
        self._attempt = rank.status.attempt
        # A job can end inside the window, and free its trainer before we are stopped.
        self._at_start = self._ask()

    def stop(self) -> dict[str, Any]:
        return self._ask() or self._at_start

    def _ask(self) -> dict[str, Any]:
        described: dict[str, Any] = {}
        layout = None
        for framework in sorted(_drivers, key=attrgetter("delegates")):
            driver = _drivers[framework]()
            if driver is not None:
                name = framework.name
                described[name] = self._attempt(f"the settings of {name}", framework.settings, driver) or {}
                layout = layout or self._attempt(f"the layout of {name}", framework.layout, driver)
        members = {"frameworks": described, "layout": layout}
        return {key: value for key, value in members.items() if value}


def values_of(holder: Any, names: Iterable[str], prefix: str = "") -> dict[str, Any]:
    """The attributes with these dotted names, if this version has them and they are plain values."""
    values = {}
    for name in names:
        with suppress(AttributeError):
            value = attrgetter(name)(holder)
            if isinstance(value, enum.Enum):
                value = value.value
            if value is None or isinstance(value, (bool, int, float, str)):
                values[prefix + name] = value
    return values


def version_of(package: str) -> dict[str, Any]:
    version = getattr(sys.modules.get(package), "__version__", None)
    return {"version": version} if isinstance(version, str) else {}


def layout_of_ddp(_driver: Any) -> dict[str, int]:
    """For a framework that leaves the work to torch. If DDP spans all ranks, each holds the whole model."""
    sizes = {model.process_group.size() for model in list(settings.ddp_models)}
    if not sizes or sizes != {torch.distributed.get_world_size()}:
        return {}
    parameters = (parameter for model in list(settings.ddp_models) for parameter in model.parameters())
    if any(type(parameter).__name__ == "DTensor" for parameter in parameters):
        return {}
    if any(model.parameters_to_ignore for model in list(settings.ddp_models)):
        return {}
    layout = {"data": sizes.pop(), "tensor": 1, "pipeline": 1}
    classes = {type(optimizer) for optimizer in list(settings.optimizers)}
    if any(kind.__name__ == "ZeroRedundancyOptimizer" for kind in classes):
        layout["zero_stage"] = 1
    elif all(kind.__module__.startswith(_UNSHARDED_OPTIMIZERS) for kind in classes):
        layout["zero_stage"] = 0
    return layout
