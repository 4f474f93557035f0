"""The job's accelerators, looked at without disturbing them."""

from __future__ import annotations

import time
from contextlib import suppress

import torch

DRAIN_SECONDS = 2.0


def devices_in_use() -> list[str]:
    """Those that the job has initialised; we must not initialise one for it. ROCm counts as cuda."""
    modules = {name: getattr(torch, name, None) for name in ("cuda", "xpu", "mtia")}
    return [name for name, module in modules.items() if getattr(module, "is_initialized", bool)()]


def capturing_graph() -> bool:
    """Stopping the profiler synchronises the device, which would spoil a CUDA graph capture."""
    return bool(torch.cuda.is_initialized() and torch.cuda.is_current_stream_capturing())


def drain_device() -> None:
    """Waits a little for queued work. A job that is ending may have a collective that never will."""
    deadline = time.monotonic() + DRAIN_SECONDS
    with suppress(RuntimeError):
        while "cuda" in devices_in_use() and time.monotonic() < deadline:
            if torch.cuda.current_stream().query():
                return
            time.sleep(0.005)
