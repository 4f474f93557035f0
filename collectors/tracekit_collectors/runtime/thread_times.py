"""What Linux knows of this process's threads. Nothing here releases the GIL, so a look is of one moment."""

from __future__ import annotations

import ctypes
import functools
import os
import time
from typing import NamedTuple

_LONGEST_FILE = 512


class ThreadTimes(NamedTuple):
    cpu_ns: int
    delay_ns: int  # ready to run, but without a core
    wake_ups: int  # how often it was given a core

    def since(self, earlier: ThreadTimes) -> ThreadTimes:
        return ThreadTimes(*(now - before for now, before in zip(self, earlier)))  # noqa: B905


def cpu_ns(native_id: int) -> int:
    """0 for a thread that has ended. `pthread_getcpuclockid` would crash on one."""
    try:
        return time.clock_gettime_ns(~native_id << 3 | 6)
    except OSError:
        return 0


def thread_times(native_id: int) -> ThreadTimes | None:
    words = _read(native_id, "schedstat").split()
    return ThreadTimes(cpu_ns(native_id), int(words[1]), int(words[2])) if words else None


def is_runnable(native_id: int) -> bool:
    return _read(native_id, "stat").rpartition(b") ")[2].startswith(b"R")


@functools.cache
def _libc() -> ctypes.PyDLL:
    return ctypes.PyDLL(None)


def _read(native_id: int, name: str) -> bytes:
    libc, buffer = _libc(), ctypes.create_string_buffer(_LONGEST_FILE)
    file = libc.open(f"/proc/self/task/{native_id}/{name}".encode(), os.O_RDONLY | os.O_CLOEXEC)
    if file < 0:
        return b""
    libc.read(file, buffer, ctypes.c_size_t(_LONGEST_FILE))
    libc.close(file)
    return buffer.value
