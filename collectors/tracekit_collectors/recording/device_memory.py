"""Records how full the GPU has been, which tells whether activation checkpointing is needed."""

from __future__ import annotations

from typing import Any

import torch

from tracekit_collectors.recording.recorder import WindowProbe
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
