"""Reads a running frame's variables, and leaves no reference to them behind."""

from __future__ import annotations

import ctypes
import dis
import functools
import inspect
import sys
from collections.abc import Mapping
from types import CodeType, FrameType
from typing import Any

_SHARES_THE_SNAPSHOT = frozenset({"locals", "vars", "exec", "eval"})


def local_variables(frame: FrameType) -> Mapping[str, Any]:
    """Needs Python 3.11.

    Before 3.13, `f_locals` is a snapshot that the frame keeps, and that is written back to the variables
    when a trace function returns. It would keep tensors alive, and undo what another thread has assigned.
    Writing it back while it is empty changes nothing, and settles it.
    """
    code = frame.f_code
    if not code.co_flags & inspect.CO_OPTIMIZED:  # A module's or a class's variables are a real dict.
        return frame.f_locals
    if sys.version_info >= (3, 13) or shares_snapshot(code):
        return dict(frame.f_locals)
    write_back, arguments = ctypes.pythonapi.PyFrame_LocalsToFast, (ctypes.py_object(frame), 0)
    snapshot = frame.f_locals
    variables = dict(snapshot)
    try:
        snapshot.clear()
    finally:
        write_back(*arguments)
    return variables


def shares_snapshot(code: CodeType) -> bool:
    """Whether the function may use its own snapshot, which then has to keep all that we read."""
    may_share = sys.version_info < (3, 13) and code.co_flags & inspect.CO_OPTIMIZED
    return bool(may_share and not _SHARES_THE_SNAPSHOT.isdisjoint(code.co_names) and _takes_snapshot(code))


@functools.lru_cache(maxsize=256)
def _takes_snapshot(code: CodeType) -> bool:
    """`model.eval()` and `vars(arguments)` have the same names, and do not."""
    instructions = list(dis.get_instructions(code))
    return any(
        one.opname == "LOAD_GLOBAL"
        and one.argval in _SHARES_THE_SNAPSHOT
        and (one.argval != "vars" or not following.opname.startswith("LOAD_"))
        for one, following in zip(instructions, instructions[1:])  # noqa: B905, RUF007
    )
