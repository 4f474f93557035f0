"""What the process's other threads are doing."""

from __future__ import annotations

import gc
import sys
from types import FrameType

# In these releases, a garbage collection within `sys._current_frames` can deadlock (CPython issue 106883).
_COLLECTION_MAY_DEADLOCK = (3, 11) <= sys.version_info < (3, 11, 9)


def current_frames() -> dict[int, FrameType]:
    """The innermost frame of each thread, by its identifier. Keep none, since a frame keeps tensors alive."""
    if not (_COLLECTION_MAY_DEADLOCK and gc.isenabled()):
        return sys._current_frames()
    gc.disable()
    try:
        return sys._current_frames()
    finally:
        gc.enable()
