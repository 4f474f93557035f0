"""Measures what the profiler adds to each call, in the job's own process and with its own options.

After a window's last step, while the profiler still records, a tiny layer is timed with recording on and off.
That leaves about a millisecond of calls in the trace, under one span outside all steps.
"""

from __future__ import annotations

import statistics
import time
from collections.abc import Callable
from typing import Any

import torch

from tracekit_collectors.recording.recorder import Rank, WindowProbe
from tracekit_collectors.torch_api import torch_compat

# The median of several short turns is not moved by a turn in which the thread lost its core.
_TURNS = 7
_FRAMES_PER_TURN = 30


class ProfilerCost(WindowProbe):
    def __init__(self, rank: Rank) -> None:
        self._rank = rank

    def stop(self) -> dict[str, Any]:
        window = self._rank.window
        # The script's own profiler has stopped by now, and a window that is cut short may be in any call.
        if window is None or window.open_step is not None or not torch_compat.profiler_is_recording():
            return {}
        with torch_compat.outside_modes():
            close_span = torch_compat.open_span("tracekit::profiler_cost")
            try:
                cost = {"added_ns": _added_to_operators_ns()}
                if self._rank.options.stacks:
                    cost["frame_ns"] = _frame_ns()
            finally:
                close_span()
        return {"profiler_cost": cost}


def _added_to_operators_ns() -> int:
    """For all turns together. How many calls these make depends on torch, so the analysis counts them."""
    batch, weight, bias = (torch.zeros([2] * rank, dtype=torch.float32, device="cpu") for rank in (3, 2, 1))
    functions = torch.nn.functional

    def layer() -> None:
        hidden = functions.linear(batch, weight, bias).relu()
        functions.layer_norm(hidden, (2,)).softmax(-1).mean()

    added_ns = []
    for _ in range(_TURNS):
        with torch_compat.operators_unrecorded():
            layer()
            plain_ns = _time_ns(layer)
        added_ns.append(_time_ns(layer) - plain_ns)
    return max(round(_TURNS * statistics.median(added_ns)), 0)


def _frame_ns() -> int:
    """An empty function takes next to nothing unless it is recorded."""

    def empty() -> None:
        pass

    def calls() -> None:
        for _ in range(_FRAMES_PER_TURN):
            empty()

    return round(statistics.median(_time_ns(calls) for _ in range(_TURNS)) / _FRAMES_PER_TURN)


def _time_ns(function: Callable[[], None]) -> int:
    began = time.perf_counter_ns()
    function()
    return time.perf_counter_ns() - began
