"""What the process's other threads are doing. Keep no frame, since a frame keeps tensors alive."""

from __future__ import annotations

import gc
import sys
from collections.abc import Callable
from types import FrameType
from typing import TypeVar

Result = TypeVar("Result")

# Python 3.11 makes frame objects on demand, and may collect garbage right then. A collection can hand the GIL
# to the thread that we are reading, which then frees the frame under us. Before 3.11.9 it can also deadlock
# (CPython issue 106883).
_COLLECTION_IS_UNSAFE = sys.version_info[:2] == (3, 11)


def without_collections(read: Callable[[], Result]) -> Result:
    if not (_COLLECTION_IS_UNSAFE and gc.isenabled()):
        return read()
    gc.disable()
    try:
        return read()
    finally:
        gc.enable()


def _with_callers(frame: FrameType | None) -> list[FrameType]:
    stack = []
    while frame is not None:
        stack.append(frame)
        frame = frame.f_back
    return stack


def current_frames() -> dict[int, FrameType]:
    """The innermost frame of each thread, by its identifier. It is not safe to follow their `f_back`."""
    return without_collections(sys._current_frames)


def stack_of(thread: int) -> list[FrameType]:
    """The thread's frames, innermost first. Empty if the thread is gone."""
    return without_collections(lambda: _with_callers(sys._current_frames().get(thread)))
