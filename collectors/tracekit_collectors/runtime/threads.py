"""Our own threads, which the job's profilers should not see."""

from __future__ import annotations

import ctypes
import operator
import sys
import threading
from collections.abc import Callable
from functools import partial
from typing import Any


def start_thread(name: str, target: Callable[..., object], *args: Any) -> threading.Thread:
    """Other modules know our threads by the start of their names."""
    thread = threading.Thread(target=target, args=args, name=f"tracekit-{name}", daemon=True)
    if sys.version_info >= (3, 12) and hasattr(thread, "_bootstrap"):
        _hide_from_profilers(thread)
    thread.start()
    return thread


def threads_of_job() -> list[threading.Thread]:
    """Without ours, and those that Python did not start, such as autograd's. Empty except on Linux."""
    return [
        thread
        for thread in (threading.enumerate() if sys.platform == "linux" else ())
        if thread.native_id
        and not thread.name.startswith("tracekit-")
        and type(thread).__name__ != "_DummyThread"
    ]


def _hide_from_profilers(thread: Any) -> None:
    """From Python 3.12, cProfile keeps one stack for all threads, so our calls would garble the job's.

    A thread that claims to be tracing sends no events. It has to claim that before its first Python call,
    which is why the first steps are put together from functions in C.
    """
    python = ctypes.pythonapi
    own_state = ctypes.PYFUNCTYPE(ctypes.c_void_p)(("PyThreadState_Get", python))
    enter_tracing = ctypes.PYFUNCTYPE(None, ctypes.c_void_p)(("PyThreadState_EnterTracing", python))
    hide = partial(next, map(enter_tracing, iter(own_state, None)))
    thread._bootstrap = partial(list, map(operator.methodcaller("__call__"), (hide, thread._bootstrap)))
