"""Times the steps that run without the profiler, so that the report can say what profiling cost."""

from __future__ import annotations

import time
from collections import deque
from functools import partial
from typing import Any, NamedTuple

from tracekit_collectors.protocol.status import Status
from tracekit_collectors.torch_api import torch_compat
from tracekit_collectors.torch_api.devices import GpuClock

# Enough for a steady median, and few enough to come from the same part of the job as the window.
MOST_TIMED = 20


class _Boundary(NamedTuple):
    host_seconds: float
    gpu_event: Any
    compilations: int


class StepTimer:
    """A host that runs ahead of its GPU takes a fraction of the step's time, so both are timed."""

    def __init__(self, status: Status) -> None:
        self._on_gpu = partial(status.attempt, "the steps' time on the GPU")
        self._clock = GpuClock()
        self._steps: deque[tuple[_Boundary, _Boundary]] = deque(maxlen=MOST_TIMED)
        self._began: _Boundary | None = None
        self._just_ended: _Boundary | None = None

    def __len__(self) -> int:
        return len(self._steps)

    def begin_step(self) -> None:
        self._began = self._just_ended or self._now()

    def end_step(self) -> None:
        """Keeps the step that was begun, unless torch.compile compiled in it."""
        began, self._began = self._began, None
        self._just_ended = None
        if began is not None:
            self._just_ended = self._now()
            if self._just_ended.compilations == began.compilations:
                self._steps.append((began, self._just_ended))

    def discard_running_step(self) -> None:
        self._began = self._just_ended = None

    def discard_last_step(self) -> None:
        if self._steps:
            self._steps.pop()

    def clear(self) -> None:
        self._steps.clear()

    def metadata(self) -> dict[str, list[float]]:
        """Members for the trace's `tracekit` key. Steps that the GPU has not finished have no device time."""
        on_host = [(end.host_seconds - start.host_seconds) * 1e6 for start, end in self._steps]
        on_gpu = [
            self._on_gpu(self._clock.elapsed_us, start.gpu_event, end.gpu_event) for start, end in self._steps
        ]
        members = {"unprofiled_step_us": [round(us, 1) for us in on_host]}
        if any(on_gpu):
            members["unprofiled_device_step_us"] = [round(us, 1) for us in on_gpu if us]
        return members

    def _now(self) -> _Boundary:
        return _Boundary(
            host_seconds=time.perf_counter(),
            gpu_event=self._on_gpu(self._clock.mark),
            compilations=torch_compat.compilations(),
        )
