"""Runs a function right after a module is imported, so that we import nothing that the job would not."""

from __future__ import annotations

import sys
from collections.abc import Callable
from importlib.machinery import ModuleSpec
from time import perf_counter
from typing import Any

# A module that runs for longer without importing another is doing the program's work.
_LONGEST_MODULE_SECONDS = 1.0
_COMPILING = "compile_inner"  # the function of torch.compile whose time counts as compiling

_waiting: dict[str, list[Callable[[Any], None]]] = {}


def when_imported(name: str, callback: Callable[[Any], None]) -> None:
    module = sys.modules.get(name)
    spec = getattr(module, "__spec__", None)
    is_under_way = type(spec) in (ModuleSpec, _UnfinishedSpec) and vars(spec).get("_initializing")
    if module is not None and not is_under_way:
        callback(module)
        return
    _waiting.setdefault(name, []).append(callback)
    if is_under_way:
        spec.__class__ = _UnfinishedSpec
    elif _FINDER not in sys.meta_path:
        sys.meta_path.insert(0, _FINDER)


def import_seconds() -> float:
    """How long this process has spent on imports so far, from the gaps between one and the next."""
    return _FINDER.import_seconds


def _imported(name: str, module: Any) -> None:
    for callback in _waiting.pop(name, []):
        callback(module)


class _UnfinishedSpec(ModuleSpec):
    """Of a module that is still running, as `safetensors.torch` is while it imports torch."""

    def __setattr__(self, attribute: str, value: Any) -> None:
        super().__setattr__(attribute, value)
        if attribute == "_initializing" and not value:
            self.__class__ = ModuleSpec  # type: ignore[assignment]
            if self.name in sys.modules:
                _imported(self.name, sys.modules[self.name])


class _Loader:
    """Stands in for a module's loader until the module runs; the module only ever sees the real one."""

    def __init__(self, name: str, loader: Any) -> None:
        self._name = name
        self._loader = loader

    def __getattr__(self, attribute: str) -> Any:
        return getattr(object.__getattribute__(self, "_loader"), attribute)

    def exec_module(self, module: Any) -> None:
        module.__loader__ = module.__spec__.loader = self._loader
        self._loader.exec_module(module)
        _imported(self._name, module)


class _Finder:
    def __init__(self) -> None:
        self._asking: set[str] = set()  # Another hook of this kind would ask us in turn.
        self.import_seconds = 0.0
        self._asked_at = 0.0

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> Any:
        self._time_import()
        if name not in _waiting or name in self._asking:
            return None
        self._asking.add(name)
        try:
            for finder in list(sys.meta_path):
                spec: Any = finder.find_spec(name, path, target) if hasattr(finder, "find_spec") else None
                if spec is not None:
                    if hasattr(spec.loader, "exec_module"):
                        spec.loader = _Loader(name, spec.loader)
                    return spec
            return None
        finally:
            self._asking.discard(name)

    def _time_import(self) -> None:
        """The time since the last import counts if this one is part of another, and not of a compilation."""
        frame: Any = sys._getframe()
        depth = 0
        while frame is not None and frame.f_code.co_name != _COMPILING:
            depth += frame.f_code.co_name == "_find_and_load"
            frame = frame.f_back
        gap, self._asked_at = perf_counter() - self._asked_at, perf_counter()
        if frame is None and depth > 1 and gap < _LONGEST_MODULE_SECONDS:
            self.import_seconds += gap


_FINDER = _Finder()
