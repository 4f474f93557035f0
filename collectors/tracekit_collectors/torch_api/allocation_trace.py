"""torch's profiler, cut down to what the allocators report: each allocation and release, with its address.

It has no callback on operators. It keeps only annotations, which include our markers, and backward's nodes,
and those place the allocations in the execution trace.
"""

from __future__ import annotations

import threading
from typing import Any

from tracekit_collectors.torch_api import inspection
from tracekit_collectors.torch_api.annotations import OpenAnnotations


class AllocationTrace:
    """Only the thread that made it may stop it, and no other profiler may run meanwhile."""

    def __init__(self) -> None:
        self.thread = threading.get_ident()
        inspection.start_allocation_profiler()
        self._annotations = OpenAnnotations()

    def stop(self) -> Any:
        """The result has `save(path)`."""
        try:
            self._annotations.close()
        finally:
            result = inspection.stop_allocation_profiler()
        return result

    def disarm(self) -> None:
        """In a forked child, such as a loader's worker, which would otherwise gather events for ever."""
        self._annotations.detach()
        if threading.get_ident() == self.thread:
            inspection.drop_profiler_state()
