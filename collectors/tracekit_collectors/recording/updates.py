"""In a job with several optimizers: how often each steps, and how long the work that leads up to it takes."""

from __future__ import annotations

import sys
import weakref
from dataclasses import dataclass
from time import perf_counter
from typing import Any

from tracekit_collectors.recording.user_lines import FileKinds, user_stack
from tracekit_collectors.steps.activities import Spent

MOST_KINDS = 8


@dataclass
class _Kind:
    """The updates of one optimizer."""

    optimizer: str  # its class
    line: tuple[str, int, str] | None  # of the user's code, at its first update
    first: int  # This and `last` number the updates of all optimizers.
    last: int = 0
    count: int = 0
    timed: int = 0  # Left out are those that held a profiler, an evaluation or a checkpoint.
    seconds: float = 0.0


class Updates:
    """Only the training thread calls `note`."""

    def __init__(self) -> None:
        self._kinds: list[_Kind] = []
        self._kind_of: weakref.WeakKeyDictionary[Any, _Kind] = weakref.WeakKeyDictionary()
        self._count = 0
        self._last_at = 0.0
        self._spent: Spent | None = None

    def note(self, optimizer: Any, spent: Spent, is_plain: bool) -> None:
        now, kind = perf_counter(), self._kind_of.get(optimizer)
        if kind is None and len(self._kinds) < MOST_KINDS:
            line = next(iter(user_stack(sys._getframe(), FileKinds())), None)
            kind = self._kind_of[optimizer] = _Kind(type(optimizer).__name__, line, self._count)
            self._kinds.append(kind)
        if kind is not None:
            if is_plain and spent is self._spent and kind.count:
                kind.timed += 1
                kind.seconds += now - self._last_at
            kind.count += 1
            kind.last = self._count
        self._count += 1
        self._last_at, self._spent = now, spent

    def totals(self) -> list[dict[str, Any]]:
        return [dict(vars(kind)) for kind in self._kinds]
