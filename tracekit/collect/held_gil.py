"""Has a rank on this host save its stacks once its GIL has been held for too long. See `gil_canary`."""

import ctypes
import os
import re
import signal
import time
from contextlib import suppress
from pathlib import Path

from tracekit_collectors.protocol.live import CANARY_PREFIX, HELD_GIL

# A thread that waits for the GIL wakes every 5 ms to ask for it. A suspended one does not wake at all, and
# one that gets the GIL wakes a few times before it takes a new name.
FEWEST_WAKE_UPS = 200

_STATUS = re.compile(rf"Name:\s+({CANARY_PREFIX}\d+)\n.*\nvoluntary_ctxt_switches:\s+(\d+)", re.DOTALL)


class HeldGil:
    def __init__(self, pid: int, canary: int) -> None:
        self._pid, self._canary = pid, canary
        self._name = ""
        self._named_at = 0.0
        self._wake_ups_when_named = self._wake_ups = 0
        self._signalled = self._flushed = False

    def check(self, limit_seconds: float, rank_folder: Path) -> None:
        with suppress(OSError, AttributeError):  # The process is gone, or the C library is older than 2019.
            status = _STATUS.match(Path(f"/proc/{self._pid}/task/{self._canary}/status").read_text())
            if status is not None:
                self._observe(status[1], int(status[2]), limit_seconds, rank_folder)

    def _observe(self, name: str, wake_ups: int, limit_seconds: float, rank_folder: Path) -> None:
        is_waking, self._wake_ups = wake_ups > self._wake_ups, wake_ups
        if name != self._name:
            self._name, self._named_at, self._wake_ups_when_named = name, time.monotonic(), wake_ups
            self._signalled = self._flushed = False
        elif not self._signalled:
            has_starved = is_waking and wake_ups - self._wake_ups_when_named >= FEWEST_WAKE_UPS
            if has_starved and time.monotonic() - self._named_at >= limit_seconds:
                # Only the canary gets the signal, so no system call of the job's is interrupted.
                ctypes.CDLL(None).tgkill(self._pid, self._canary, int(signal.SIGURG))
                self._signalled = True
        elif not self._flushed:  # The rank never closes the file, so other hosts would not see it on NFS.
            self._flushed = True
            with (rank_folder / HELD_GIL).open("ab") as file:
                os.fsync(file.fileno())
