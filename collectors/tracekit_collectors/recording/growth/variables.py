"""Finds the job's variables that hold data, from its stack and its own modules. None of its code is run."""

from __future__ import annotations

import functools
import gc
import itertools
import linecache
import sys
from collections import deque
from collections.abc import Iterable, Mapping
from types import CodeType, FrameType, FunctionType, GeneratorType, ModuleType
from typing import Any, NamedTuple

import torch

from tracekit_collectors.recording.owners import instances_of
from tracekit_collectors.recording.user_lines import USER, FileKinds
from tracekit_collectors.runtime.local_variables import local_variables, shares_snapshot
from tracekit_collectors.torch_api import autograd_graph, inspection

MOST_VISITS = 30_000  # A model of a thousand modules takes some 5,000.
MOST_FIELDS = 64  # A dict with more keys is a collection, and no record.
LEAST_COLLECTED = 4  # Fewer objects in a list are looked at one by one.
MODULE_SCOPE = "<module>"
CYCLE = "cycle"  # `itertools.cycle` keeps all that it yields, and a loop gives it no name.

CONTAINERS = (list, tuple, deque, dict, set, frozenset)
CACHED_FUNCTION = type(functools.lru_cache(print))
_EMPTY = (type(None), bool, int, float, type(print), CodeType, ModuleType, FrameType, property)
_OURS = "tracekit_collectors"


class Variable(NamedTuple):
    """A name under which the job knows an object."""

    name: str
    file: str = ""  # where it is defined, if that is in the user's code
    scope: str = ""  # the function or MODULE_SCOPE; empty for an attribute or a closure's variable
    owner: type | None = None  # of an attribute
    key: str = ""  # in the dict of that name
    via: Variable | None = None  # what holds the owner

    @property
    def label(self) -> str:
        owner = f"{self.owner.__name__}." if self.owner else ""
        return owner + self.name + (f"[{self.key!r}]" if self.key else "")


class Found(NamedTuple):
    value: Any  # a tensor, an array, a string or a collection
    variables: list[Variable]


class Search:
    """Breadth first, so that an object gets its shortest name. Drop it soon: it keeps the objects alive."""

    def __init__(self, frames: Iterable[FrameType], kind_of_file: FileKinds) -> None:
        """`frames` has the outermost first."""
        self.found: list[Found] = []
        self.parameters: list[Any] = []
        self.visited: dict[int, Found] = {}
        self.users_files: dict[str, None] = {}
        self._kind_of_file = kind_of_file
        self._queue: deque[tuple[Any, Variable]] = deque()
        for module in list(sys.modules.values()):
            self._add_module(module)
        for frame in frames:
            self._add_frame(frame)
        for _ in range(MOST_VISITS):
            if not self._queue:
                break
            self._visit(*self._queue.popleft())

    def _users_file(self, file: Any) -> str:
        if type(file) is not str or not file.endswith(".py") or self._kind_of_file[file] != USER:
            return ""
        self.users_files[file] = None
        return file

    def _file_of(self, kind: type) -> str:
        return self._users_file(attributes(sys.modules.get(kind.__module__)).get("__file__"))

    def _add_module(self, module: Any) -> None:
        names = attributes(module)
        if file := self._users_file(names.get("__file__")):
            self._add_all(names, Variable("", file, MODULE_SCOPE))

    def _add_frame(self, frame: FrameType) -> None:
        code = frame.f_code
        if sys.version_info < (3, 11) or is_ours(frame) or shares_snapshot(code):
            return
        file = self._users_file(code.co_filename)
        if file or code.co_name != MODULE_SCOPE:
            self._add_all(local_variables(frame), Variable("", file, code.co_name))
        if file and CYCLE in code.co_names:
            for cycle in instances_of(itertools.cycle):
                self._add(cycle, Variable(CYCLE, file, code.co_name))

    def _add_all(self, values: Mapping[Any, Any], like: Variable) -> None:
        for name, value in list(values.items()):
            if not _is_empty(value) and type(name) is str and not name.endswith("__"):
                self._queue.append((value, Variable(name, *like[1:])))

    def _add(self, value: Any, variable: Variable) -> None:
        if not _is_empty(value):
            self._queue.append((value, variable))

    def _visit(self, value: Any, variable: Variable) -> None:
        if (known := self.visited.get(id(value))) is not None:
            known.variables.append(variable)
            return
        kind = type(value)  # isinstance would wake lazy proxies.
        found = self.visited[id(value)] = Found(value, [variable])
        if issubclass(kind, torch.nn.Parameter):
            self.parameters.append(value)
            self._add(autograd_graph.tensor_hooks(value), Variable("_hooks", owner=kind))
        elif issubclass(kind, (torch.Tensor, str, bytes, bytearray)) or is_array(kind):
            self.found.append(found)
        elif issubclass(kind, CONTAINERS):
            self._visit_container(found, variable)
        elif kind is CACHED_FUNCTION:
            self.found.append(found)
        elif issubclass(kind, type):
            if file := self._file_of(value):
                self._add_all(vars(value), Variable("", file, owner=value))
        elif kind is FunctionType:
            self._visit_function(value, variable)
        elif kind is GeneratorType:
            if value.gi_frame is not None:
                self._add_frame(value.gi_frame)
        elif not str(kind.__module__).startswith(_OURS):
            self._visit_object(value, variable)

    def _visit_container(self, found: Found, variable: Variable) -> None:
        value = found.value
        items = some_items(value, MOST_FIELDS)
        is_small = length(value) <= MOST_FIELDS
        if (
            issubclass(type(value), dict)
            and is_small
            and all(issubclass(type(one), CONTAINERS) for one in items)
        ):
            keys = list(dict.keys(value))
            if all(type(key) is str and key.isidentifier() for key in keys):  # as `history["loss"]`
                source = "".join(linecache.getlines(variable.file))
                for key, item in zip(keys, items):  # noqa: B905
                    # Any other key is the job's data, such as a customer's name.
                    is_written = f'["{key}"]' in source or f"['{key}']" in source
                    self._add(item, variable._replace(key=variable.key or (key if is_written else "")))
                return
        kinds = set(map(type, items))
        is_structure = any(issubclass(kind, (torch.nn.Module, torch.nn.Parameter)) for kind in kinds)
        is_uniform = len(kinds) == 1 and (len(items) >= LEAST_COLLECTED or not attributes(items[0]))
        if is_structure or (is_small and not is_uniform):
            for item in items:
                self._add(item, variable)
        else:
            self.found.append(found)

    def _visit_function(self, function: Any, variable: Variable) -> None:
        code = function.__code__
        if file := self._users_file(code.co_filename):
            cells = map(gc.get_referents, function.__closure__ or ())
            enclosed = {name: cell[0] for name, cell in zip(code.co_freevars, cells) if cell}  # noqa: B905
            self._add_all(enclosed, Variable("", file))
            names = reversed(code.co_varnames[: code.co_argcount])
            defaults = dict(zip(names, reversed(function.__defaults__ or ())))  # noqa: B905
            self._add_all(defaults, Variable("", file, code.co_name))
            self._add_all(vars(function), Variable("", file, via=variable))

    def _visit_object(self, value: Any, variable: Variable) -> None:
        kind, own = type(value), attributes(value)
        like = Variable("", self._file_of(kind), owner=kind, via=variable)
        if issubclass(kind, torch.nn.Module):
            _, *registered = inspection.attributes_of(value)
            self._add_all(
                {name: one for name, one in own.items() if not any(one is r for r in registered)}, like
            )
            for names in registered:
                self._add_all(names, like)
        elif issubclass(kind, torch.optim.Optimizer):  # Its state has a category of its own.
            self._add_all({name: one for name, one in own.items() if name != "state"}, like)
        elif own:
            self._add_all(own, like)
        else:  # an iterator, a bound method, or an object with slots
            for part in gc.get_referents(value)[:MOST_FIELDS]:
                self._add(part, variable)


def is_ours(frame: FrameType) -> bool:
    return str(frame.f_globals.get("__name__")).startswith(_OURS)


def attributes(value: Any) -> dict[str, Any]:
    try:
        found = object.__getattribute__(value, "__dict__")
    except Exception:
        return {}
    return found if type(found) is dict else {}


def is_array(kind: type) -> bool:
    return issubclass(kind, attributes(sys.modules.get("numpy")).get("ndarray", ()))


def _base_of(container: Any) -> Any:
    kind = type(container)
    return kind if kind in CONTAINERS else next(base for base in CONTAINERS if issubclass(kind, base))


def length(container: Any) -> int:
    return int(_base_of(container).__len__(container))


def some_items(container: Any, most: int) -> list[Any]:
    """All of them, or a sample. Each item that a forked worker touches costs it a copy of a page."""
    base, count = _base_of(container), length(container)
    if base in (list, tuple):
        return list(base.__getitem__(container, slice(None, None, -(-count // most) or 1)))
    first, last = (base.__iter__, getattr(base, "__reversed__", None))
    if base is dict:
        container = dict.values(container)
        first, last = iter, reversed
    if count <= most or last is None:
        return list(itertools.islice(first(container), most))
    return [*itertools.islice(first(container), most // 2), *itertools.islice(last(container), most // 2)]


def _is_empty(value: Any) -> bool:
    kind = type(value)
    if kind in _EMPTY or (kind is str and len(value) < 1024):
        return True
    return issubclass(kind, ModuleType) or (issubclass(kind, CONTAINERS) and not length(value))
