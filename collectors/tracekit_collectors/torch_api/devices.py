"""The job's accelerators, looked at without disturbing them.

Nothing here may rely on CUDA's current device. A script that moves its model to `cuda:3` and never calls
`set_device` leaves that at 0, and touching GPU 0 would create a context there for every rank.
"""

from __future__ import annotations

import time
from contextlib import suppress
from typing import Any

import torch

from tracekit_collectors.torch_api import torch_compat

# Longer than the queued work of most steps, and well inside the 30 s that torchrun allows after SIGTERM.
DRAIN_SECONDS = 2.0
_DRAIN_POLL_SECONDS = 0.005


def devices_in_use() -> list[str]:
    """The kinds that the job has initialised; we must not initialise one for it. ROCm counts as cuda."""
    modules = {name: getattr(torch, name, None) for name in ("cuda", "xpu", "mtia")}
    return [name for name, module in modules.items() if getattr(module, "is_initialized", bool)()]


def gpus_in_use() -> list[int]:
    """The CUDA devices on which this process already has a context."""
    if not torch.cuda.is_initialized():
        return []
    return [gpu for gpu in range(torch.cuda.device_count()) if torch_compat.has_cuda_context(gpu)]


def capturing_graph() -> bool:
    """Stopping the profiler synchronises the device, which would spoil a CUDA graph capture."""
    return bool(torch.cuda.is_initialized() and torch.cuda.is_current_stream_capturing())


def synchronize_gpus() -> None:
    for gpu in gpus_in_use():
        torch.cuda.synchronize(gpu)


def drain_gpus(seconds: float = DRAIN_SECONDS) -> None:
    """Waits for queued work, but not for ever: a job that is ending may have a collective that is stuck."""
    deadline = time.monotonic() + seconds
    with suppress(RuntimeError):
        for gpu in gpus_in_use():
            while not torch.cuda.current_stream(gpu).query() and time.monotonic() < deadline:
                time.sleep(_DRAIN_POLL_SECONDS)


def _training_gpu() -> int | None:
    """A stray context, such as pinning memory leaves on GPU 0, holds no tensors."""
    gpus = gpus_in_use()
    try:
        return max(gpus, key=torch.cuda.memory_reserved, default=None)
    except RuntimeError:  # A pluggable allocator, such as RMM, keeps no figures.
        return max(gpus)


def training_gpu_name() -> dict[str, str] | None:
    """What its vendor's library knows it by. An index would depend on CUDA_VISIBLE_DEVICES."""
    gpu = _training_gpu()
    properties: Any = None if gpu is None else torch.cuda.get_device_properties(gpu)
    if torch.version.hip and hasattr(properties, "pci_bus_id"):
        address = (
            f"{properties.pci_domain_id:04x}:{properties.pci_bus_id:02x}:{properties.pci_device_id:02x}.0"
        )
        return {"vendor": "amd", "id": address}
    uuid = None if torch.version.hip else getattr(properties, "uuid", None)
    return None if uuid is None else {"vendor": "nvidia", "id": f"GPU-{uuid}"}


class GpuClock:
    """Measures time on the GPU that trains, with CUDA events. It never waits for the GPU."""

    def __init__(self) -> None:
        self._gpu: int | None = None

    def mark(self) -> Any:
        """An event behind all work queued so far. None without a GPU, or during a graph capture."""
        if self._gpu is None:
            self._gpu = _training_gpu()
        if self._gpu is None or capturing_graph():
            return None
        event = torch.cuda.Event(enable_timing=True)
        event.record(torch.cuda.current_stream(self._gpu))
        return event

    def elapsed_us(self, start: Any, end: Any) -> float | None:
        """The time between two marks. None unless the GPU has passed both."""
        if start is None or end is None or capturing_graph():
            return None
        with suppress(RuntimeError), torch.cuda.device(self._gpu):
            if start.query() and end.query():
                return float(start.elapsed_time(end)) * 1000
        return None
