"""What the process's other threads are doing. Keep no frame, since a frame keeps tensors alive."""

from __future__ import annotations

import gc
import sys
from collections.abc import Callable
from functools import partial
from itertools import accumulate, chain, repeat, takewhile
from operator import methodcaller
from types import FrameType
from typing import TypeVar

Result = TypeVar("Result")

# Python 3.11 makes frame objects on demand, and may collect garbage right then. A collection can hand the GIL
# to the thread that we are reading, which then frees the frame under us. Before 3.11.9 it can also deadlock
# (CPython issue 106883).
_COLLECTION_IS_UNSAFE = sys.version_info[:2] == (3, 11)

_call = methodcaller("__call__")


def without_collections(read: Callable[[], Result]) -> Result:
    """If `read` is written in C, no other thread runs meanwhile, so the job never finds collection off.

    Python hands over the GIL only between bytecodes. That is why `map` makes these calls, and no statement.
    """
    if not _COLLECTION_IS_UNSAFE:
        return read()
    was_enabled: list[bool] = []
    note_state = partial(was_enabled.extend, map(_call, [gc.isenabled]))
    restoring = map(_call, map((gc.disable, gc.enable).__getitem__, was_enabled))
    restore: Callable[[], object] = partial(list, restoring)
    try:
        result: Result = list(map(_call, (note_state, gc.disable, read, restore)))[2]
    finally:
        restore()  # It acts only once.
    return result


def current_frames() -> dict[int, FrameType]:
    """The innermost frame of each thread, by its identifier. It is not safe to follow their `f_back`."""
    return without_collections(sys._current_frames)


def stack_of(thread: int) -> list[FrameType]:
    """The thread's frames, innermost first. Empty if the thread is gone."""
    innermost = map(methodcaller("get", thread), map(_call, [sys._current_frames]))
    with_callers = takewhile(bool, accumulate(chain(innermost, repeat("f_back")), getattr))
    return without_collections(partial(list, with_callers))
