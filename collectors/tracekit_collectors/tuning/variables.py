"""Environment variables. They are set before torch is imported, and held against the script's own writes."""

from __future__ import annotations

import os
import sys
from typing import Any

from tracekit_collectors.protocol.overrides import Place
from tracekit_collectors.tuning import effects

_LISTS_OF_OPTIONS = ("PYTORCH_CUDA_ALLOC_CONF",)
# A script may read back what it has set, so these are not removed.
_AS_IF_UNSET = {"CUDA_LAUNCH_BLOCKING": "0", "TORCH_DISTRIBUTED_DEBUG": "OFF"}
_MAPPING_MODULES = (__name__, "os", "collections.abc")


def pin(values: dict[str, Any]) -> None:
    """A value of None stands for not setting the variable."""
    if not values:
        return
    store = type(os.environ).__setitem__

    def settle(name: str, given: str | None, place: Place) -> None:
        if given is None and values[name] is None:
            return
        wanted = _wanted(name, values[name], given)
        store(os.environ, name, wanted)
        if wanted != given:
            edit = f"do not set {name}" if values[name] is None else f"set {name}={wanted}"
            effects.applied(name, values[name], edit + (f" (now {given})" if given else ""), place)

    def store_unless_pinned(environment: Any, name: str, given: str) -> None:
        if environment is os.environ and name in values:
            settle(name, given, _caller())
        else:
            store(environment, name, given)

    for name in values:
        settle(name, os.environ.get(name), Place())
    type(os.environ).__setitem__ = store_unless_pinned  # type: ignore[method-assign]


def _wanted(name: str, value: Any, given: str | None) -> str:
    if value is None:
        return _AS_IF_UNSET[name]
    if name not in _LISTS_OF_OPTIONS or not given:
        return str(value)
    key = value.partition(":")[0]
    return ",".join([*(option for option in given.split(",") if not option.strip().startswith(key)), value])


def _caller() -> Place:
    frame = sys._getframe()
    while frame.f_back and frame.f_globals.get("__name__") in _MAPPING_MODULES:
        frame = frame.f_back
    file = frame.f_code.co_filename
    return Place(os.path.abspath(file), frame.f_lineno, through_library=f"-packages{os.sep}" in file)
