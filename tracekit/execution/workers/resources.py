"""The CPUs and the memory that this process may use."""

import math
import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

MUCH_TEXT_BYTES = 200 * 2**20  # takes longer to analyse than a worker takes to start
_COMPRESSED = (".gz", ".bz2", ".xz", ".zst")
_USUAL_EXPANSION = 20  # real traces shrink 10 to 35 times under gzip
_WORKER_BYTES = 150 * 2**20  # an interpreter with numpy and Arrow, and room to spare
_BYTES_PER_TEXT_BYTE = 0.6  # columns, and their analysis
_MOST_JOBS = 32  # beyond this, the file system and collecting the results set the pace


def text_bytes(file: os.PathLike[str]) -> int:
    """An estimate of the file's unpacked size."""
    compressed = os.fspath(file).lower().endswith(_COMPRESSED)
    try:
        return os.path.getsize(file) * (_USUAL_EXPANSION if compressed else 1)
    except OSError:
        return 0


def default_jobs(largest_text_bytes: int, root: Path = Path("/")) -> int:
    cpus = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    bytes_per_job = _WORKER_BYTES + _BYTES_PER_TEXT_BYTE * largest_text_bytes
    by_memory = (int(free / bytes_per_job) for free in _free_bytes(root))
    return max(1, min(cpus, _MOST_JOBS, *_cpu_quotas(root), *by_memory))


def _cpu_quotas(root: Path) -> Iterator[int]:
    """The CPUs that each control group allows: its quota of CPU time over its period."""
    for folder in _cgroups(root, "cpu"):
        words = _words(folder / "cpu.max") or [
            *_words(folder / "cpu.cfs_quota_us"),
            *_words(folder / "cpu.cfs_period_us"),
        ]
        if len(words) == 2 and all(word.isdigit() and int(word) for word in words):
            yield math.ceil(int(words[0]) / int(words[1]))


def _free_bytes(root: Path) -> Iterator[int]:
    if (available := _figure(root / "proc/meminfo", "MemAvailable:")) is not None:
        yield available * 1024
    for folder in _cgroups(root, "memory"):
        # The page cache counts as usage but gives way, so only anonymous memory is subtracted.
        used = _figure(folder / "memory.stat", "anon") or _figure(folder / "memory.stat", "total_rss") or 0
        for name in ("memory.max", "memory.high", "memory.limit_in_bytes"):
            yield from (int(word) - used for word in _words(folder / name) if word.isdigit())


def _cgroups(root: Path, controller: str) -> Iterator[Path]:
    """This process's control group and those above it, in version 1 or 2. Each may set a limit."""
    for line in _words(root / "proc/self/cgroup"):
        with suppress(ValueError):
            _, controllers, group = line.split(":", 2)
            if not controllers or controller in controllers.split(","):
                own = Path(group.lstrip("/"))
                mount = root / "sys/fs/cgroup" / (controller if controllers else "")
                yield from (mount / folder for folder in (own, *own.parents))


def _words(path: Path) -> list[str]:
    try:
        return path.read_text(errors="replace").split()
    except OSError:
        return []


def _figure(path: Path, label: str) -> int | None:
    words = _words(path)
    return int(words[words.index(label) + 1]) if label in words else None
