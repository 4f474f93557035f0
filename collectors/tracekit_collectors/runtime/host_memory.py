"""How much of the host's memory a process takes, and how much more it may. It needs Linux."""

from __future__ import annotations

import re
from pathlib import Path

from tracekit_collectors.runtime import control_groups

_FIGURE = re.compile(rb"^(RssAnon|RssShmem|VmSize|VmData|Private_Dirty):\s+(\d+) kB", re.MULTILINE)


def _figures(pid: int, file: str) -> dict[bytes, int]:
    with open(f"/proc/{pid or 'self'}/{file}", "rb", buffering=0) as opened:
        return {name: 1024 * int(count) for name, count in _FIGURE.findall(opened.read(1 << 14))}


def used_and_room(pid: int = 0) -> tuple[int, int | None]:
    """Its resident bytes that are no file's, and what `ulimit` leaves it. Raises OSError if it is gone."""
    figures = _figures(pid, "status")
    import resource  # Windows has none, and does not get this far.

    kinds = {b"VmSize": resource.RLIMIT_AS, b"VmData": resource.RLIMIT_DATA}
    limits = {name: resource.prlimit(pid, kind)[0] for name, kind in kinds.items() if name in figures}
    rooms = [max(limit - figures[name], 0) for name, limit in limits.items() if limit >= 0]
    return figures.get(b"RssAnon", 0) + figures.get(b"RssShmem", 0), min(rooms, default=None)


def private_bytes(pid: int) -> int:
    """What a forked process has added to its parent's, copies included. It takes milliseconds per GB."""
    return _figures(pid, "smaps_rollup").get(b"Private_Dirty", 0)


def shared_room() -> int | None:
    return min(control_groups.free_memory(), default=None)


def oom_kills() -> int:
    """How many processes the kernel has killed for memory: in our control group, or else on the machine."""
    names = ("memory.events", "memory.oom_control")
    files = [folder / name for folder in control_groups.folders("memory") for name in names]
    counts = (control_groups.figures(file).get("oom_kill") for file in (*files, Path("/proc/vmstat")))
    return int(next(filter(None, counts), 0))
