"""The `tracekit::` spans of one window."""

from __future__ import annotations

import gc
import threading
import time
from collections.abc import Callable
from typing import Any

from tracekit_collectors.runtime import signals
from tracekit_collectors.torch_api.torch_compat import never_compile, open_span

MOST_LOGGED = 200_000  # about 30 MB, should a window of the script's own profiler never end

recording: list[Spans] = []  # It is empty outside a window, which turns the hooks for spans off.


class Spans:
    """Spans go through the profiler where it is ours and watches the thread.

    The rest are logged by the wall clock, as the profiler's own are, and the parent adds them to the file.
    That keeps them out of a script's own traces and tables, and torch out of the callback of `gc`.
    """

    def __init__(self, profiled_thread: int | None) -> None:
        self.logged: list[tuple[str, int, int, int]] = []  # name, thread, start and end in nanoseconds
        self._profiled_thread = profiled_thread
        self._open: set[Callable[..., None]] = set()
        self._collection_began = 0
        recording.append(self)
        gc.callbacks.append(self._on_collection)

    def begin(self, name: str) -> Callable[..., None]:
        if threading.get_ident() != self._profiled_thread:
            began = time.time_ns()
            return lambda *_: self._log(name, began)
        close = open_span(name)
        self._open.add(close)

        def end(*_: Any) -> None:
            if close in self._open:
                self._open.remove(close)
                close()

        return end

    def close(self) -> None:
        """Ends what is still open: a span that outlives its window crashes the next one."""
        self.detach()
        while self._open:
            self._open.pop()()

    def detach(self) -> None:
        if self in recording:
            recording.remove(self)
        if self._on_collection in gc.callbacks:
            gc.callbacks.remove(self._on_collection)

    def _log(self, name: str, began: int) -> None:
        if len(self.logged) < MOST_LOGGED:
            self.logged.append((name, threading.get_native_id(), began, time.time_ns()))

    @signals.cannot_raise
    def _on_collection(self, phase: str, info: dict[str, int]) -> None:
        if phase == "start":
            self._collection_began = time.time_ns()
        elif self._collection_began:
            self._log(f"tracekit::gc generation={info['generation']}", self._collection_began)


never_compile(Spans._on_collection.__code__)
never_compile(Spans._log.__code__)
