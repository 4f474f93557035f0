"""The CPUs and the memory that this process may use."""

import math
import os

from tracekit_collectors.runtime import control_groups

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


def default_jobs(largest_text_bytes: int) -> int:
    cpus = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    bytes_per_job = _WORKER_BYTES + _BYTES_PER_TEXT_BYTE * largest_text_bytes
    by_memory = (int(free / bytes_per_job) for free in control_groups.free_memory())
    by_quota = map(math.ceil, control_groups.cpu_quotas())
    return max(1, min(cpus, _MOST_JOBS, *by_quota, *by_memory))
