"""Gets the sampler its turn at the GIL in Python code that calls a short operator every few milliseconds.

A thread that waits for the GIL demands it once the switch interval (5 ms) has passed. But each operator
releases the GIL, which starts that wait again. So the sampler sees only the operators' lines, or starves if
they have the GIL back before it wakes. That hides just the code that it should name, such as a tokenizer.
"""

from __future__ import annotations

import sys
import threading
import time

from tracekit_collectors.runtime.thread_times import cpu_ns

_SHORT_INTERVAL_SECONDS = 0.0005
_LATE_SECONDS = 0.001  # Waking takes a tenth of this, unless the GIL is held.
# Another Python thread that runs for this share of the time competes for the GIL. A shorter interval would
# hide what that costs the job.
_COMPETING_SHARE = 0.1


class GilTurns:
    """Shortens the switch interval from the first late sample until `end`."""

    def __init__(self, sampled_thread: threading.Thread) -> None:
        self._sampled_thread = sampled_thread
        self._usual_interval = sys.getswitchinterval()
        self._may_shorten = sys.platform == "linux"
        self._shortened = self._ended = False
        self._began = time.perf_counter()
        self._others_before = self._seconds_of_others() if self._may_shorten else 0.0

    def sleep(self, seconds: float) -> None:
        """On the sampler's thread."""
        due = time.perf_counter() + seconds
        time.sleep(seconds)
        now = time.perf_counter()
        if not self._may_shorten or now < due + _LATE_SECONDS:
            return
        self._may_shorten = False
        if self._seconds_of_others() - self._others_before < _COMPETING_SHARE * (now - self._began):
            self._shortened = True
            sys.setswitchinterval(min(_SHORT_INTERVAL_SECONDS, self._usual_interval))
            if self._ended:
                self.end()

    def end(self) -> None:
        self._ended = True
        if self._shortened:
            sys.setswitchinterval(self._usual_interval)

    def _seconds_of_others(self) -> float:
        """The CPU time of the job's other Python threads."""
        seconds = 0.0
        for thread in threading.enumerate():
            if thread.native_id and thread is not self._sampled_thread and "tracekit-" not in thread.name:
                seconds += cpu_ns(thread.native_id) / 1e9
        return seconds
