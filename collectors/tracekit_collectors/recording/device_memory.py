"""How much memory each device has, and how full it has been."""

from __future__ import annotations

import os
from typing import Any

import torch

from tracekit_collectors.protocol.memory import Block
from tracekit_collectors.recording.recorder import WindowProbe
from tracekit_collectors.runtime import host_memory
from tracekit_collectors.torch_api.allocator import allowed_share
from tracekit_collectors.torch_api.devices import gpus_in_use


class DeviceMemory(WindowProbe):
    """Reads the allocator's own counter, which it never resets: the script may be reporting it too."""

    def stop(self) -> dict[str, Any]:
        gpu = max(gpus_in_use(), key=torch.cuda.max_memory_allocated, default=None)
        if gpu is None:
            return {}
        memory = {
            "peak_bytes": torch.cuda.max_memory_allocated(gpu),
            "capacity_bytes": torch.cuda.get_device_properties(gpu).total_memory,
        }
        return {"device_memory": memory}


def limits_by_device(living: list[Block]) -> dict[str, dict[str, int]]:
    """`usable_bytes` is the part of the capacity that this rank's tensors could take."""
    on_cpu = sum(block.size_bytes for block in living if block.device == "cpu")
    return {"cpu": _cpu_limits(on_cpu), **{f"gpu{gpu}": _gpu_limits(gpu) for gpu in gpus_in_use()}}


def _gpu_limits(gpu: int) -> dict[str, int]:
    """The CUDA context, NCCL and other processes have what is neither free nor the allocator's."""
    try:
        free, capacity = torch.cuda.mem_get_info(gpu)
        allowed = int(allowed_share(gpu) * capacity)
        usable = min(free + torch.cuda.memory_reserved(gpu), allowed)
        highest = torch.cuda.max_memory_allocated(gpu)
    except (RuntimeError, AssertionError):  # A pluggable allocator, such as RMM, keeps no figures.
        return {}
    return {"capacity_bytes": capacity, "usable_bytes": usable, "highest_bytes": highest}


def _cpu_limits(in_tensors: int) -> dict[str, int]:
    """The ranks of a node share what it has free, and each has its own `ulimit`."""
    if (shared := host_memory.shared_room()) is None:
        return {}
    local = os.environ.get("LOCAL_WORLD_SIZE", "")
    room = shared // (max(int(local), 1) if local.isdecimal() else 1)
    _, own = host_memory.used_and_room()
    capacity = in_tensors + (room if own is None else min(room, own))
    return {"capacity_bytes": capacity, "usable_bytes": capacity}
