"""What Linux's control groups, as of a container or a SLURM job, allow this process."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path


def folders(controller: str) -> Iterator[Path]:
    """This process's control group and those above it, in version 1 or 2."""
    for line in words(Path("/proc/self/cgroup")):
        controllers, _, group = line.partition(":")[2].partition(":")
        if group and (not controllers or controller in controllers.split(",")):
            own = Path(group.lstrip("/"))
            mount = Path("/sys/fs/cgroup", controller if controllers else "")
            yield from (mount / folder for folder in (own, *own.parents))


def figures(path: Path) -> dict[str, str]:
    """From a file with a name and a number on each line."""
    found = words(path)
    return dict(zip(found[::2], found[1::2]))  # noqa: B905


def cpu_quotas() -> Iterator[float]:
    """The cores' worth of CPU time that each control group allows."""
    for folder in folders("cpu"):
        version_1 = words(folder / "cpu.cfs_quota_us") + words(folder / "cpu.cfs_period_us")
        with suppress(ValueError, ZeroDivisionError):  # There is no quota.
            quota, period = map(int, words(folder / "cpu.max") or version_1)
            if quota > 0:
                yield quota / period


def free_memory() -> Iterator[int]:
    """The bytes that the machine, and each group with a limit, has left. The file cache counts as free."""
    machine = words(Path("/proc/meminfo"))
    if "MemAvailable:" in machine:
        yield int(machine[machine.index("MemAvailable:") + 1]) * 1024
    for folder in folders("memory"):
        use = figures(folder / "memory.stat")
        taken = sum(int(use.get(name, 0)) for name in ("anon", "shmem", "total_rss", "total_shmem"))
        for name in ("memory.max", "memory.high", "memory.limit_in_bytes"):
            yield from (max(int(limit) - taken, 0) for limit in words(folder / name) if limit.isdigit())


def words(path: Path) -> list[str]:
    try:
        return path.read_text(errors="replace").split()
    except OSError:
        return []
