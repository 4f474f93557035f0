"""Lets the parent save the stacks of a process whose GIL is never released, so that no Python thread can.

faulthandler's signal handler writes them without the GIL. That can crash a process whose threads are running,
so a timer will not do: it also goes off when a suspended job is resumed. Instead, a thread of ours keeps
renaming itself. If the parent sees it wake again and again under one name, it is waiting for the GIL.
"""

from __future__ import annotations

import ctypes
import faulthandler
import itertools
import os
import signal
import sys
import threading

from tracekit_collectors.protocol.live import CANARY_PREFIX, HELD_GIL, RankFolder
from tracekit_collectors.runtime.threads import start_thread

_PR_SET_NAME = 15
_RENAME_SECONDS = 0.5


def can_have_canary() -> bool:
    """SIGURG is ignored by default, so it can never kill the job. We leave it to a script that uses it."""
    return sys.platform == "linux" and signal.getsignal(signal.SIGURG) == signal.SIG_DFL


class GilCanary:
    def __init__(self, folder: RankFolder) -> None:
        self._file = folder.open(HELD_GIL, os.O_WRONLY | os.O_CREAT | os.O_APPEND)
        faulthandler.register(signal.SIGURG, file=self._file, all_threads=True)
        self._prctl = ctypes.PyDLL(None).prctl
        self._over, self._named = threading.Event(), threading.Event()
        thread = start_thread("canary", self._run)
        self._named.wait(_RENAME_SECONDS)
        self.native_id = thread.native_id

    def _run(self) -> None:
        for count in itertools.count():
            sys.setprofile(None)  # A profiler that records stacks has put itself on every thread.
            self._prctl(_PR_SET_NAME, f"{CANARY_PREFIX}{count % 10**6}".encode(), 0, 0, 0)
            self._named.set()
            if self._over.wait(_RENAME_SECONDS):
                return

    def withdraw(self) -> None:
        """Whoever calls this has the GIL, so any stacks that were saved are out of date."""
        if os.lseek(self._file, 0, os.SEEK_CUR):
            os.ftruncate(self._file, 0)
            os.lseek(self._file, 0, os.SEEK_SET)

    def close(self) -> None:
        self._over.set()
        faulthandler.unregister(signal.SIGURG)
        self.withdraw()
        os.close(self._file)
