"""Gets the sampler its turn at the GIL in Python code that calls a short operator every few milliseconds.

A thread that waits for the GIL demands it once the switch interval (5 ms) has passed. But each operator
releases the GIL, which starts that wait again, and a short one has it back before the waiter wakes. The
sampler then starves in just the code that it should name, such as a tokenizer's loop.
"""

from __future__ import annotations

import sys
import threading
import time

_SHORT_INTERVAL_SECONDS = 0.0005
_STARVED_SECONDS = 0.008  # beyond the usual switch interval, with a margin for waking
# A training thread that ran for less of the time may share the GIL with another thread of the job. A shorter
# interval would hide what that costs.
_RUNNING_SHARE = 0.8


class GilTurns:
    """Built on the training thread. Shortens the switch interval from the first starved sample to `end`."""

    def __init__(self) -> None:
        clock_of = getattr(time, "pthread_getcpuclockid", None)  # Only Unix has it, and macOS does not.
        self._training_clock = clock_of(threading.get_ident()) if clock_of else None
        self._usual_interval = sys.getswitchinterval()
        self._shortened = self._ended = False

    def sleep(self, seconds: float) -> None:
        """On the sampler's thread."""
        if self._shortened or self._training_clock is None:
            time.sleep(seconds)
            return
        began, ran_before = time.perf_counter(), self._training_seconds(self._training_clock)
        time.sleep(seconds)
        passed, ran = time.perf_counter() - began, self._training_seconds(self._training_clock) - ran_before
        if passed - seconds > _STARVED_SECONDS and ran > _RUNNING_SHARE * passed:
            self._shortened = True
            sys.setswitchinterval(min(_SHORT_INTERVAL_SECONDS, self._usual_interval))
            if self._ended:
                self.end()

    def end(self) -> None:
        self._ended = True
        if self._shortened:
            sys.setswitchinterval(self._usual_interval)

    @staticmethod
    def _training_seconds(clock: int) -> float:
        try:
            return time.clock_gettime(clock)
        except OSError:  # The thread has ended.
            return 0.0
