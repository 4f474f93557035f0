"""Ends a window before it takes too much of the job's memory, as it would if its step never ended.

The profiler's buffers are the small part. Stopping it turns each entry into objects many times the size, so
the limit is held against that later peak. torch does not say how much it has gathered, so this is estimated
from the growth of the heap.
"""

from __future__ import annotations

import ctypes
import os
import sys
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial

from tracekit_collectors.runtime import control_groups, host_memory, signals
from tracekit_collectors.runtime.threads import start_thread
from tracekit_collectors.torch_api.patching import shielded

LIMIT_VARIABLE = "TRACEKIT_WINDOW_LIMIT_MB"
# By default the ranks of a node, which all export at once, share this much of its free memory.
SHARE_OF_FREE_MEMORY = 0.25
SHARE_OF_OWN_ROOM = 0.75  # under a `ulimit`, which the rank shares with nobody
USUAL_RANKS_PER_NODE = 8
LARGEST_DEFAULT_MB = 16 * 1024  # Exporting more would stall the job for minutes.
# The peak of an export over the size of the buffers. With torch 2.13 it was 8 to 10 for operators, and 66 for
# Python calls, of which a window with stacks may consist.
EXPORT_FACTOR = 12
EXPORT_FACTOR_WITH_STACKS = 70
# A loop of tiny operators gathered 190 MB per second. Faster growth is the job's own, such as a checkpoint's.
FASTEST_MB_PER_SECOND = 500
SHORTEST_POLL_SECONDS = 0.005
LONGEST_POLL_SECONDS = 0.25
WARM_UP_POLL_SECONDS = 0.02
# Reading the heap's size locks it, for longer if it is fragmented. We rest for this multiple of that time.
REST_FACTOR = 100
# torch alone takes 100 MB of the heap. Less means that another allocator, such as jemalloc, is in use.
LEAST_HEAP_MB = 32

_MB = 2**20
_libc = ctypes.CDLL(None) if sys.platform == "linux" else None


class _HeapFigures(ctypes.Structure):
    """glibc's `struct mallinfo2`."""

    _fields_ = [
        (name, ctypes.c_size_t)
        for name in "arena ordblks smblks hblks hblkhd usmblks fsmblks uordblks fordblks keepcost".split()  # noqa: SIM905
    ]


def limit_mb(world_size: int | None) -> int:
    text = os.environ.get(LIMIT_VARIABLE, "")
    if text.isdecimal():
        return int(text)
    local = os.environ.get("LOCAL_WORLD_SIZE", "")
    ranks = int(local) if local.isdecimal() else min(world_size or 1, USUAL_RANKS_PER_NODE)
    shares = [SHARE_OF_FREE_MEMORY * free / _MB / max(ranks, 1) for free in control_groups.free_memory()]
    with suppress(OSError, AttributeError):  # Only Linux tells what a `ulimit` has left.
        if (room := host_memory.used_and_room()[1]) is not None:
            shares.append(SHARE_OF_OWN_ROOM * room / _MB)
    return int(min([LARGEST_DEFAULT_MB, *shares]))


def _used_mb() -> float:
    """The heap in use. Resident memory would hide growth into freed blocks. Zero outside Linux."""
    read_heap = getattr(_libc, "mallinfo2", None)
    if read_heap is not None:
        read_heap.restype = _HeapFigures
        heap = read_heap()
        if (used := (heap.uordblks + heap.hblkhd) / _MB) > LEAST_HEAP_MB:
            return float(used)
    with suppress(OSError), open("/proc/self/statm") as file:
        _, resident, shared = map(int, file.read().split()[:3])
        return (resident - shared) * os.sysconf("SC_PAGE_SIZE") / _MB
    return 0.0


def return_freed_memory() -> None:
    """glibc keeps the many small blocks of an export for the life of the process, unless it is asked."""
    if hasattr(_libc, "malloc_trim"):
        _libc.malloc_trim(0)  # type: ignore[union-attr]


class MemoryWatch:
    """Built as a window's warm-up begins. Until `end`, it keeps calling `on_full` while the window is full.

    That is called on the main thread, between two bytecodes, since no other thread may stop its profiler.
    """

    def __init__(self, limit: int, on_full: Callable[[], None]) -> None:
        self.limit_mb = limit
        self.full = False
        self._on_full = on_full
        self._over = threading.Event()
        self._highest_mb = _used_mb()
        self._watch(self._highest_mb, room_mb=None)

    def recording_begins(self, *, stacks: bool) -> None:
        """What the job took for a while in the warm-up, as for activations on the CPU, it may take again."""
        self.end()
        self._over = threading.Event()
        now = _used_mb()
        usual_mb = min(max(self._highest_mb, now), now + self.limit_mb)
        self._watch(usual_mb, self.limit_mb / (EXPORT_FACTOR_WITH_STACKS if stacks else EXPORT_FACTOR))

    def end(self) -> None:
        self._over.set()

    def _watch(self, usual_mb: float, room_mb: float | None) -> None:
        arguments = (self._over, usual_mb, room_mb, _used_mb(), signals.on_main_thread())
        start_thread("memory", self._poll, *arguments)

    def _poll(
        self, over: threading.Event, usual_mb: float, room_mb: float | None, last_mb: float, can_call: bool
    ) -> None:
        tell = partial(shielded, lambda: None if over.is_set() else self._on_full())
        gradual_mb, last_at, rest = 0.0, time.monotonic(), SHORTEST_POLL_SECONDS
        while not over.wait(min(rest, LONGEST_POLL_SECONDS)):
            began = time.thread_time()
            used_mb, now = _used_mb(), time.monotonic()
            gradual_mb += min(max(used_mb - last_mb, 0), FASTEST_MB_PER_SECOND * (now - last_at))
            last_mb, last_at = used_mb, now
            self._highest_mb = max(self._highest_mb, used_mb)
            grown_mb = used_mb - usual_mb
            left_mb = None if room_mb is None else room_mb - min(gradual_mb, grown_mb)
            if grown_mb > self.limit_mb or (left_mb is not None and left_mb < 0):
                self.full = True
            if self.full and can_call:
                signals.call_on_main_thread(tell)
            safe = WARM_UP_POLL_SECONDS if left_mb is None else left_mb / FASTEST_MB_PER_SECOND
            rest = max(safe, SHORTEST_POLL_SECONDS, REST_FACTOR * (time.thread_time() - began))
