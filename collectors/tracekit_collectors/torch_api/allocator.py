"""What CUDA's caching allocator tells of itself. No counter is reset: the script may report them too."""

from __future__ import annotations

import os
import re
from typing import Any

import torch

from tracekit_collectors.torch_api.devices import capturing_graph, gpus_in_use

_UNITS = {"bytes": 1, "KiB": 2**10, "MiB": 2**20, "GiB": 2**30}
_SIZE = r"(\d{1,20}(?:\.\d+)?) (bytes|[KMG]iB)"
# The allocators' messages are the only record of the moment at which they failed.
_FIGURES = {
    "asked_bytes": rf"(?:[Tt]ried to allocate|Requested *:) {_SIZE}",
    "capacity_bytes": rf"(?:total capac\w+ of|Device limit *:) {_SIZE}",
    "free_bytes": rf"(?:of which|Free \(according to CUDA\) *:) {_SIZE}",
    "allowed_bytes": rf"{_SIZE} allowed;",
    "used_bytes": rf"(?:Of the allocated memory|Currently allocated *:) {_SIZE}",
    "private_bytes": rf"{_SIZE} allocated in private pools",
    "unused_bytes": rf"{_SIZE} is reserved by PyTorch but unallocated",
}
_GPU = re.compile(r"\bGPU (\d{1,3}) has|on device (\d{1,3})")
_SETTINGS = ("PYTORCH_CUDA_ALLOC_CONF", "PYTORCH_HIP_ALLOC_CONF", "PYTORCH_ALLOC_CONF")
_EXPANDABLE = re.compile(r"expandable_segments *: *True")


def figures_in(message: str) -> dict[str, int]:
    """Only numbers are taken from it."""
    found = {name: re.search(pattern, message) for name, pattern in _FIGURES.items()}
    return {name: round(float(size[1]) * _UNITS[size[2]]) for name, size in found.items() if size}


def gpu_in(message: str) -> int:
    named = _GPU.search(message)
    return int(named[1] or named[2]) if named else next(iter(gpus_in_use()), 0)


def has_expandable_segments() -> bool:
    return any(_EXPANDABLE.search(os.environ.get(name, "")) for name in _SETTINGS)


class GpuGauge:
    """For the training thread, between two steps. It never waits for the GPU."""

    def __init__(self) -> None:
        self._limits: dict[int, int] = {}
        self._peaks: dict[int, int] = {}
        self._transients: dict[int, int] = {}  # what a step takes beyond what is left at its end

    def forget_limits(self) -> None:
        """NCCL, or another process, may have taken some of the device since."""
        self._limits.clear()

    def used_and_room(self) -> dict[int, tuple[int, int]]:
        """For each GPU that holds tensors. The room is what is left at the fullest moment of a step."""
        readings = {}
        for gpu in () if capturing_graph() else gpus_in_use():
            try:
                stats: dict[str, Any] = torch.cuda.memory_stats_as_nested_dict(gpu)
            except RuntimeError:  # A pluggable allocator, such as RMM, keeps no figures.
                continue
            allocated = stats["allocated_bytes"]["all"]
            used, peak = allocated["current"], allocated["peak"]
            if not used:
                continue
            if self._peaks.get(gpu, peak) != peak:  # An older peak may be that of a batch-size finder.
                self._transients[gpu] = peak - used
            self._peaks[gpu] = peak
            if gpu not in self._limits:
                self._limits[gpu] = _limit(gpu, stats["reserved_bytes"]["all"]["current"])
            readings[gpu] = used, max(self._limits[gpu] - used - self._transients.get(gpu, 0), 0)
        return readings


def _limit(gpu: int, reserved_bytes: int) -> int:
    free, total = torch.cuda.mem_get_info(gpu)
    return int(min(free + reserved_bytes, allowed_share(gpu) * total))


def allowed_share(gpu: int) -> float:
    """Of a GPU that has a context. The allocator may make it the current device, and leave it so."""
    with torch.cuda.device(gpu):
        return float(getattr(torch.cuda, "get_per_process_memory_fraction", lambda _: 1.0)(gpu))
