"""Records which of torch's debugging aids are on. Each slows training, and is easily left on by mistake."""

from __future__ import annotations

import os
from typing import Any

import torch

from tracekit_collectors.recording import settings
from tracekit_collectors.recording.recorder import Rank, WindowProbe
from tracekit_collectors.torch_api import torch_compat


class DebugModes(WindowProbe):
    def __init__(self, rank: Rank) -> None:
        self._anomaly_detection = torch.is_anomaly_enabled()

    def stop(self) -> dict[str, Any]:
        modes = {
            "anomaly_detection": self._anomaly_detection or torch.is_anomaly_enabled(),
            "launch_blocking": os.environ.get("CUDA_LAUNCH_BLOCKING") == "1",
            "distributed_detail": _checks_every_collective(),
            "find_unused_parameters": any(map(_searches_in_vain, list(settings.ddp_models))),
        }
        return {"debug_modes": [name for name, is_on in modes.items() if is_on]}


def _checks_every_collective() -> bool:
    distributed = torch.distributed
    return bool(distributed.is_available() and distributed.get_debug_level() == distributed.DebugLevel.DETAIL)


def _searches_in_vain(model: Any) -> bool:
    """With `static_graph`, DDP searches only in its first step."""
    searches = model.find_unused_parameters and not model.static_graph
    return bool(searches and torch_compat.unused_parameter_bytes(model) == 0)
