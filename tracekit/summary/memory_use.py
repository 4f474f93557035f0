"""How much memory one file's tensors took."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from tracekit.model.activity import Activity
from tracekit.model.arguments import number_in
from tracekit.model.arrays import group, pick
from tracekit.model.columns import Array
from tracekit.model.terms import Mode
from tracekit.model.trace import GpuProperty, MemoryEvents, Trace


class MemoryUse(NamedTuple):
    """Bytes; NaN where unknown."""

    peak: float  # the most that tensors took
    capacity: float


def memory_use(trace: Trace) -> MemoryUse:
    """From what `tracekit collect` noted, else from recorded allocations."""
    noted = trace.info.collector.get("device_memory")
    if isinstance(noted, dict):
        return MemoryUse(number_in("peak_bytes")(noted), number_in("capacity_bytes")(noted))
    on_gpu = trace.memory.take((trace.memory.device_type > 0) & (trace.memory.allocated > 0))
    if not len(on_gpu):
        return MemoryUse(np.nan, np.nan)
    fullest = on_gpu.allocated.argmax()
    device = next((one for one in trace.info.devices if one.get("id") == on_gpu.device[fullest]), {})
    return MemoryUse(float(on_gpu.allocated[fullest]), number_in(GpuProperty.MEMORY_BYTES)(device))


@dataclass
class Pool:
    """The allocations and releases on one device."""

    device: str
    events: MemoryEvents
    level: Array  # bytes in use after each event
    absolute: bool  # whether `level` includes what was allocated before the recording
    chosen: Array  # the events in the chosen steps

    @property
    def peak(self) -> int:
        return int(self.chosen[np.argmax(self.level[self.chosen])])

    @property
    def reserved(self) -> Array:
        return np.where(self.events.reserved > 0, self.events.reserved, np.nan)


def pools(activity: Activity, steps: tuple[int, ...] | None) -> Iterator[Pool]:
    every, markers = activity.trace.memory, activity.markers
    codes, first = group(every.device_type, every.device)
    for code, row in enumerate(first.tolist()):
        events = every.take(codes == code)
        on_gpu = every.device_type[row] > 0
        has_totals = bool((events.allocated >= 0).all())
        chosen = np.arange(len(events))
        if steps is not None:
            step_number = pick(markers.number, markers.index_at(events.time))
            chosen = chosen[np.isin(step_number, steps)]
        if len(chosen):
            yield Pool(
                device=f"gpu{every.device[row]}" if on_gpu else "cpu",
                events=events,
                level=events.allocated if has_totals else np.cumsum(events.bytes),
                absolute=has_totals and on_gpu,
                chosen=chosen,
            )


def step_peak_bytes(activity: Activity) -> dict[int, int]:
    """The most in use on any device, by the trace's own step number; -1 is outside all steps.

    On a GPU, only absolute levels count. On a CPU, levels start at zero with the recording.
    """
    peaks: dict[int, int] = {}
    for pool in pools(activity, None):
        if pool.absolute or activity.mode == Mode.CPU:
            step_number = pick(activity.markers.number, activity.markers.index_at(pool.events.time))
            codes, first = group(step_number)
            highest = pool.level[first]
            np.maximum.at(highest, codes, pool.level)
            for step, peak in zip(step_number[first].tolist(), highest.tolist(), strict=True):
                peaks[step] = max(peaks.get(step, 0), peak)
    return peaks
