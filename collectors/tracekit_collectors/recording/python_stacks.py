"""Keeps `--stacks` from displacing a Python profiler of the job's own, such as cProfile.

A thread has one profile function. torch sets its own on every thread, and clears them all when it stops.
"""

from __future__ import annotations

import gc
import sys
import threading
from collections.abc import Callable
from functools import partial
from typing import Any

_plain_getprofile, _plain_setprofile = sys.getprofile, sys.setprofile


def job_is_profiling() -> bool:
    if _plain_getprofile() is not None or getattr(threading, "_profile_hook", None) is not None:
        return True
    # Another thread's function cannot be read, so any cProfile object may be in use there.
    threads = [thread for thread in threading.enumerate() if not thread.name.startswith("tracekit-")]
    kind = getattr(sys.modules.get("cProfile"), "Profile", None)
    return len(threads) > 1 and kind is not None and kind in map(type, gc.get_referrers(kind))


class PythonStacks:
    """Built on the training thread, once torch's function is set."""

    def __init__(self) -> None:
        self._torchs = type(_plain_getprofile())
        self.displaced = False
        # Code that saves the function and sets it again would fail, because torch's cannot be called.
        sys.getprofile = self._jobs_function
        # A profile function hears nothing of a call to a `partial`. It must not hear of only half a call.
        sys.setprofile = partial(_plain_setprofile)

    def _jobs_function(self) -> Any:
        function = _plain_getprofile()
        return None if type(function) is self._torchs else function

    def stop(self, stop_profiler: Callable[[], None]) -> None:
        """A function that the job has set meanwhile stays set."""
        sys.getprofile, sys.setprofile = _plain_getprofile, _plain_setprofile
        self.displaced = type(_plain_getprofile()) is not self._torchs
        jobs = self._jobs_function()
        if jobs is None:
            return stop_profiler()
        partial(sys.setprofile, None)()
        try:
            return stop_profiler()
        finally:
            (partial(sys.setprofile, jobs) if callable(jobs) else partial(jobs.enable))()

    def disarm(self) -> None:
        """In a forked child."""
        sys.getprofile, sys.setprofile = _plain_getprofile, _plain_setprofile
        if self._jobs_function() is None:
            sys.setprofile(None)
