"""The recorders that every rank runs. `recorder` describes the two kinds."""

from __future__ import annotations

from tracekit_collectors.cpu_use import CpuUse
from tracekit_collectors.debug_modes import DebugModes
from tracekit_collectors.device_memory import DeviceMemory
from tracekit_collectors.monitor import Monitor
from tracekit_collectors.profiler_cost import ProfilerCost
from tracekit_collectors.recorder import StepObserver, WindowProbe
from tracekit_collectors.sampler import StackSampler

WINDOW_PROBES: list[type[WindowProbe]] = [ProfilerCost, DebugModes, DeviceMemory, CpuUse, StackSampler]

STEP_OBSERVERS: list[type[StepObserver]] = [Monitor]
