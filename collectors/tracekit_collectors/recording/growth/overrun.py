"""Recognises an exception that says that memory ran out, and describes that moment in numbers."""

from __future__ import annotations

import math
import mmap
import re
from collections import Counter
from contextlib import suppress
from typing import Any

from tracekit_collectors.protocol.memory_log import HOST, WORKERS
from tracekit_collectors.recording.owners import living_blocks
from tracekit_collectors.runtime import host_memory
from tracekit_collectors.torch_api import allocator

RESERVE_BYTES = 32 << 20

_ON_GPU = re.compile(
    r"(CUDA|HIP) (error: |driver error: )?out of memory|would exceed allowed memory|_STATUS_ALLOC_FAILED"
    r"|Cuda failure (2 )?'out of memory'"
)
_ON_HOST = re.compile(r"can't allocate memory|not enough memory|std::bad_alloc|Cannot allocate memory")
_FROM_WORKER = re.compile(r"Caught (\w+) in DataLoader worker process")
_ARRAY = re.compile(r"Unable to allocate (\d{1,4}\.?\d*) ([KMGTP])iB for an array")

_reserve: list[mmap.mmap] = []


def keep_reserve() -> None:
    """Addresses that are never touched. Under a `ulimit`, they are the room in which to describe the end."""
    if not _reserve:
        with suppress(OSError, AttributeError):
            _reserve.append(mmap.mmap(-1, RESERVE_BYTES, flags=mmap.MAP_PRIVATE))


def release_reserve() -> None:
    _reserve.clear()


def message_of(error: BaseException) -> str:
    """`str(error)` would run the job's own code."""
    return next((argument for argument in error.args if isinstance(argument, str)), "")


def place_of(error: BaseException) -> str:
    """Where memory ran out; empty if the exception says something else."""
    message = message_of(error)
    if from_worker := _FROM_WORKER.match(message):
        last_line = message.rstrip().rpartition("\n")[2]
        return WORKERS if from_worker[1].endswith("MemoryError") or _ON_HOST.search(last_line) else ""
    if isinstance(error, MemoryError):
        return HOST
    if not isinstance(error, (RuntimeError, OSError)):
        return ""
    first_line = message.partition("\n")[0]
    is_nccls = type(error).__name__ == "DistBackendError"  # Its cause comes last.
    if type(error).__name__ == "OutOfMemoryError" or _ON_GPU.search(message if is_nccls else first_line):
        return f"gpu{allocator.gpu_in(message)}"
    return HOST if _ON_HOST.search(first_line) else ""


def described(error: BaseException) -> dict[str, Any]:
    """Its traceback still keeps the tensors of the frames that it left."""
    place, message = place_of(error), message_of(error)
    figures: dict[str, Any] = {**_asked_by_numpy(error, message), **allocator.figures_in(message)}
    if place == WORKERS:
        return {"place": place, **figures}
    if place == HOST:
        with suppress(OSError):
            used, room = host_memory.used_and_room()
            room = None if room is None else max(room - RESERVE_BYTES, 0)
            rooms = [one for one in (room, host_memory.shared_room()) if one is not None]
            free = min(rooms, default=None)
            figures.update(used_bytes=used, free_bytes=free, is_ulimit=room is not None and free == room)
    else:
        figures["is_expandable"] = allocator.has_expandable_segments()
    owners: Counter[str] = Counter()
    for block in living_blocks():
        if block.device == ("cpu" if place == HOST else place):
            owners[block.owner] += block.size_bytes
    return {"place": place, **figures, "owners": owners}


def _asked_by_numpy(error: BaseException, message: str) -> dict[str, int]:
    if type(error).__module__.startswith("numpy.") and len(error.args) == 2:
        shape, dtype = error.args
        return {"asked_bytes": math.prod(shape) * dtype.itemsize}
    size = _ARRAY.search(message)
    return {"asked_bytes": round(float(size[1]) * 1024 ** (1 + "KMGTP".index(size[2])))} if size else {}
