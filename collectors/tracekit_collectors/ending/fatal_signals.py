"""Saves the open window when a signal is about to kill the process, as when a peer has failed."""

from __future__ import annotations

import _signal  # type: ignore[import-not-found]
import ctypes
import os
import signal
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from tracekit_collectors.runtime import signals
from tracekit_collectors.runtime.threads import start_thread
from tracekit_collectors.torch_api.patching import shielded
from tracekit_collectors.torch_api.torch_compat import never_compile

FATAL = (signal.SIGTERM, signal.SIGINT, signal.SIGHUP) if os.name == "posix" else ()
# A main thread that has not run the handler within this time is blocked; otherwise it takes no time.
BLOCKED_SECONDS = 1.0
# How long saving may delay the end. torchrun and SLURM send SIGKILL 30 s after SIGTERM.
SAVING_SECONDS = 20.0

last_acts: list[Callable[[int], None]] = []  # called with the signal, once the window is saved

# The handler as the kernel has it, where None is the default. Unlike `signal.signal`, any thread may set it.
_c_handler = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.c_int)(("PyOS_getsig", ctypes.pythonapi))
_set_c_handler = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.c_int, ctypes.c_void_p)(
    ("PyOS_setsig", ctypes.pythonapi)
)


class SignalGuard:
    """Armed only while a window records, and only for signals that the job leaves at their default.

    A Python handler cannot run while the main thread is blocked in C++, say in a collective. A second
    thread therefore hears of the signal through the wake-up pipe, and lets it kill the process after all.
    """

    def __init__(self, save: Callable[[], None]) -> None:
        self._save = save
        self._wanted = False
        self._pipe: int | None = None
        self._caught: dict[int, int] = {}  # by signal: Python's handler in C
        self._busy_threads: list[int] = []

    @property
    def busy(self) -> bool:
        return bool(self._busy_threads)

    def arm(self) -> None:
        self._wanted = True
        if self._pipe is not None or not signals.on_main_thread():
            return
        fatal = [n for n in FATAL if signal.getsignal(n) == signal.SIG_DFL and _c_handler(n) is None]
        if not fatal:
            return
        reader, writer = os.pipe()
        os.set_blocking(writer, False)
        taken = _signal.set_wakeup_fd(writer, warn_on_full_buffer=False)
        if taken != -1:  # An event loop got there first.
            _signal.set_wakeup_fd(taken)
            os.close(reader)
            os.close(writer)
            return
        self._pipe = writer
        start_thread("signals", self._watch, reader, fatal)
        for number in fatal:
            signals.replace_default(number, self._handle)
            self._caught[number] = _c_handler(number)

    def disarm(self) -> None:
        self._wanted = False
        self.suspend()
        self._caught.clear()
        if self._pipe is not None and signals.on_main_thread():
            current = _signal.set_wakeup_fd(-1)
            if current != self._pipe:
                _signal.set_wakeup_fd(current)
            os.close(self._pipe)
            self._pipe = None

    def make_way(self) -> Callable[[bool], None] | None:
        """Around the job's change of a handler or of the wake-up pipe, which must find no trace of us."""
        if not self._wanted or not signals.on_main_thread():
            return None
        self.disarm()
        return lambda _returned: self.arm()

    def suspend(self) -> None:
        """Before a fork. A child that is killed at once would otherwise write to our pipe, and kill us."""
        for number, ours in list(self._caught.items()):
            if _c_handler(number) == ours:
                _set_c_handler(number, None)

    def resume(self) -> None:
        for number, ours in list(self._caught.items()):
            if _c_handler(number) is None:
                _set_c_handler(number, ours)

    @contextmanager
    def saving(self) -> Iterator[None]:
        """The profiler is changing state or exporting, so the process must not end just now."""
        self._busy_threads.append(threading.get_ident())
        try:
            yield
        finally:
            self._busy_threads.remove(threading.get_ident())

    def wait_for_saving(self) -> None:
        """Until no other thread is saving."""
        deadline = time.monotonic() + SAVING_SECONDS
        while set(self._busy_threads) - {threading.get_ident()} and time.monotonic() < deadline:
            time.sleep(0.01)

    def _handle(self, number: int, _frame: Any) -> None:
        shielded(self._save_and_die, number)

    def _save_and_die(self, number: int) -> None:
        with self.saving():
            try:
                self._save()
                for act in last_acts:
                    act(number)
            finally:
                _die(number)

    def _watch(self, reader: int, fatal: list[int]) -> None:
        while numbers := os.read(reader, 64):
            for number in set(numbers).intersection(fatal):
                time.sleep(BLOCKED_SECONDS)
                self.wait_for_saving()
                _die(number)
        os.close(reader)


def _die(number: int) -> None:
    _set_c_handler(number, None)
    os.kill(os.getpid(), number)


never_compile(SignalGuard._handle.__code__)
