"""torch's execution trace observer, which writes each operator with the addresses of its tensors.

It is a callback of the profiler's kind, on all threads. Unlike a dispatch mode, it changes no operator's
path, holds no tensor, and is nothing that torch.compile guards on.
"""

from __future__ import annotations

import ctypes
import os
import time
from contextlib import suppress

import torch

from tracekit_collectors.torch_api import inspection

_ERRORS_ONLY = 2  # c10's log level
_VALUE_VARIABLES = "ENABLE_PYTORCH_EXECUTION_TRACE_SAVE_"  # They make the observer save tensors' values.
_LEAVE_SECONDS = 0.005  # for other threads to leave the observer's callback before it is freed


class ObserverInUse(Exception):
    """A process has only one observer, and the script has it."""


class ExecutionTrace:
    def __init__(self, path: str) -> None:
        if any(name.startswith(_VALUE_VARIABLES) for name in os.environ):
            raise ObserverInUse
        self._log_level = _log_level()
        self._usual_level = self._log_level.value
        # The observer announces itself, and prints a C++ stack for each tensor that it cannot describe.
        self._log_level.value = max(self._usual_level, _ERRORS_ONLY)
        try:
            if not inspection.add_execution_trace(path):
                raise OSError(f"cannot write {path}")
            if not os.path.exists(path):
                raise ObserverInUse
        except BaseException:
            self._log_level.value = self._usual_level
            raise
        inspection.switch_execution_trace(on=True)

    def pause(self) -> None:
        """Enough for a forked child, which must not write to its parent's file."""
        inspection.switch_execution_trace(on=False)
        self._log_level.value = self._usual_level

    def close(self) -> None:
        self.pause()
        time.sleep(_LEAVE_SECONDS)
        inspection.remove_execution_trace()


def _log_level() -> ctypes.c_int:
    """c10's own variable. A build that logs through glog has none, and stays as loud as it is."""
    with suppress(OSError, ValueError):
        library = ctypes.CDLL(os.path.join(os.path.dirname(torch.__file__), "lib", "libc10.so"))
        return ctypes.c_int.in_dll(library, inspection.LOG_LEVEL)
    return ctypes.c_int()
