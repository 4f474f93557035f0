"""Tells whether the Python numbers in use at a line are the same as before.

The execution trace does not hold the 0.5 of `x * 0.5`. Two such operators are the same only if they are at
the same place and all numbers that this place can reach are equal. Only a code for them is kept.
"""

from __future__ import annotations

import dis
from collections.abc import Hashable, Iterable, Mapping
from types import CodeType, FrameType, ModuleType
from typing import Any

import torch

from tracekit_collectors.protocol.dataflow import UNKNOWN_NUMBERS
from tracekit_collectors.runtime.local_variables import local_variables
from tracekit_collectors.torch_api import inspection, torch_compat

_PLAIN = (int, float, bool, str, type(None), torch.dtype, torch.device, torch.Size)
_PURE_BUILTINS = frozenset(
    {"abs", "bool", "float", "int", "isinstance", "len", "max", "min", "pow", "range", "round", "super"}
)
_PURE_MODULES = ("torch", "math")
_GIVES_VALUES = frozenset({"item", "tolist", "numpy", "initial_seed", "seed"})
_LOADS_VARIABLE = ("LOAD_FAST", "LOAD_NAME", "LOAD_GLOBAL", "LOAD_DEREF", "STORE_FAST_LOAD_FAST")
_LONGEST_SEQUENCE = 8
_MOST_CODES = 100_000
_MISSING = object()

Chain = tuple[str, ...]  # `self.config.scale`


class _Unknown(Exception):
    """The line can get numbers from where we cannot look, such as a function of the script's."""


class Numbers:
    def __init__(self) -> None:
        self._codes: dict[Hashable, int] = {}
        self._chains: dict[CodeType, dict[int, list[Chain]]] = {}

    def at_line(self, frame: FrameType) -> int:
        code = frame.f_code
        if code not in self._chains:
            self._chains[code] = _chains_by_line(code)
        variables = local_variables(frame)
        try:
            values = [_value(chain, variables, frame) for chain in self._chains[code].get(frame.f_lineno, ())]
        except _Unknown:
            return UNKNOWN_NUMBERS
        return self._code((id(code), frame.f_lasti, *values))

    def in_module(self, module: Any, arguments: Iterable[Any], caller: FrameType | None = None) -> int:
        """For a library's module, whose lines we do not follow. `caller` has just called a child of it."""
        values = [*vars(module).values(), *arguments]
        position = None
        if caller is not None:
            values += local_variables(caller).values()
            position = (id(caller.f_code), caller.f_lasti)
        return self._code(
            (type(module), position, *(value for value in values if type(value) in (int, float)))
        )

    def _code(self, key: Any) -> int:
        if len(self._codes) >= _MOST_CODES:
            return self._codes.get(key, UNKNOWN_NUMBERS)
        return self._codes.setdefault(key, len(self._codes))


def _chains_by_line(code: CodeType) -> dict[int, list[Chain]]:
    """An expression can span lines, so each line gets the names of all lines that its expressions cover."""
    own: dict[int, list[Chain]] = {}
    covered: dict[int, set[int]] = {}
    in_chain = False
    for instruction in dis.get_instructions(code):
        positions = instruction.positions  # type: ignore[attr-defined, unused-ignore]
        if positions is None or positions.lineno is None or instruction.opname == "EXTENDED_ARG":
            continue
        name, line = instruction.argval, positions.lineno
        chains = own.setdefault(line, [])
        if instruction.opname.startswith(("CALL", "BINARY", "COMPARE")):
            covered.setdefault(line, set()).update(range(line, (positions.end_lineno or line) + 1))
        if instruction.opname.startswith(_LOADS_VARIABLE):
            chains += [(one,) for one in (name if isinstance(name, tuple) else (name,))]
            in_chain = True
        elif instruction.opname == "MAKE_FUNCTION":  # a comprehension, whose names are not this code's
            chains.append((instruction.opname,))
        elif instruction.opname not in ("LOAD_ATTR", "LOAD_METHOD"):
            in_chain = False
        elif name in _GIVES_VALUES:
            chains.append((name,))  # No variable has this name, which makes the line unknown.
        elif in_chain and chains:
            chains[-1] += (name,)
    return {
        line: list(dict.fromkeys(chain for one in covered.get(line, (line,)) for chain in own.get(one, ())))
        for line in own
    }


def _value(chain: Chain, variables: Mapping[str, Any], frame: FrameType) -> Any:
    """Looks only into dicts, so that none of the script's code runs."""
    name, *attributes = chain
    value = variables.get(name, frame.f_globals.get(name, _MISSING))
    if value is _MISSING and name in _PURE_BUILTINS:
        return None
    for attribute in attributes:
        kind = type(value)
        if issubclass(kind, torch.Tensor) or _is_pure_module(value):
            break
        if issubclass(kind, torch.nn.Module):
            holders = inspection.attributes_of(value)
        else:
            holders = [object.__getattribute__(value, "__dict__")] if kind.__dictoffset__ else []
        value = next((holder[attribute] for holder in holders if attribute in holder), _MISSING)
    return _described(value)


def _described(value: Any, *, may_nest: bool = True) -> Any:
    kind = type(value)
    if kind in _PLAIN:
        return (kind, value)
    if issubclass(kind, torch.Tensor):
        with torch_compat.outside_modes():
            return tuple(value.shape) if inspection.has_own_memory(value) else None
    if issubclass(kind, torch.nn.Module) or _is_pure_module(value):
        return None
    if may_nest and kind in (tuple, list, dict) and len(value) <= _LONGEST_SEQUENCE:
        return tuple(_described(one, may_nest=False) for one in (value.values() if kind is dict else value))
    raise _Unknown


def _is_pure_module(value: Any) -> bool:
    return issubclass(type(value), ModuleType) and value.__name__.partition(".")[0] in _PURE_MODULES
