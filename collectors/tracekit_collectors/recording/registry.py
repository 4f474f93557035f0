"""The recorders that every rank runs. `recorder` describes the two kinds."""

from __future__ import annotations

from tracekit_collectors.recording.cpu_use import CpuUse
from tracekit_collectors.recording.debug_modes import DebugModes
from tracekit_collectors.recording.device_memory import DeviceMemory
from tracekit_collectors.recording.frameworks import FrameworkSettings
from tracekit_collectors.recording.loader_workers import LoaderWorkers
from tracekit_collectors.recording.monitor import Monitor
from tracekit_collectors.recording.profiler_cost import ProfilerCost
from tracekit_collectors.recording.recorder import StepObserver, WindowProbe
from tracekit_collectors.recording.sampler import StackSampler

WINDOW_PROBES: list[type[WindowProbe]] = [
    FrameworkSettings,
    ProfilerCost,
    DebugModes,
    DeviceMemory,
    LoaderWorkers,
    CpuUse,
    StackSampler,
]

STEP_OBSERVERS: list[type[StepObserver]] = [Monitor]
