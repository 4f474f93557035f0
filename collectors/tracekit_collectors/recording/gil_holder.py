"""For the slow samples: which other thread, if any, holds the GIL in the training thread's place.

A sample needs the GIL too. If it came a switch interval late, though it had a core, some thread held the GIL.
That is the one which has used most CPU time since the last sample.
"""

from __future__ import annotations

import sys
import threading

from tracekit_collectors.runtime.thread_times import cpu_ns, thread_times
from tracekit_collectors.runtime.threads import threads_of_job

_MOST_OF_INTERVAL = 0.8  # A timed wait can end a little early.


class GilHolder:
    def __init__(self) -> None:
        self._threads: list[threading.Thread] = []
        self._cpu_ns: dict[threading.Thread, int] = {}
        self._delay_ns = 0

    def look_for_threads(self) -> None:
        threads = threads_of_job()
        self._threads = threads if len(threads) > 1 else []

    def after_wait(self, late_seconds: float) -> threading.Thread | None:
        """Called at each sample. The result may be the training thread."""
        if not self._threads or (own := thread_times(threading.get_native_id())) is None:
            return None
        before, self._cpu_ns = self._cpu_ns, {one: cpu_ns(one.native_id or 0) for one in self._threads}
        late_ns, self._delay_ns = late_seconds * 1e9 - (own.delay_ns - self._delay_ns), own.delay_ns
        ran_ns = {thread: ns - before.get(thread, ns) for thread, ns in self._cpu_ns.items()}
        busiest = max(ran_ns, key=ran_ns.__getitem__)
        has_waited = min(late_ns, ran_ns[busiest]) >= _MOST_OF_INTERVAL * sys.getswitchinterval() * 1e9
        return busiest if has_waited else None
