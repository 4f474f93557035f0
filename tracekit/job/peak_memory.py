"""Each rank's peak memory, the room that it leaves, and the peak after a change."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from tracekit.job.job import File, Job
from tracekit.model.allocations import Limits, Parts
from tracekit.model.arguments import number_in
from tracekit.model.demand import Demand
from tracekit.model.terms import Mode
from tracekit.model.trace import GpuProperty
from tracekit.summary.allocations import DeviceMemory

# The allocator's fragments take about this share of what it could use. Where that is not known, the CUDA
# context and NCCL take about as much again of the capacity.
_OVERHEAD = 0.05


class Fit(NamedTuple):
    """Bytes, on the rank for which each is worst."""

    peak: float
    predicted: float
    free: float  # today; NaN if the capacity is unknown
    lacking: float  # after the change; negative if there is room, and NaN if the capacity is unknown

    @property
    def extra(self) -> float:
        return self.predicted - self.peak

    @property
    def overflows(self) -> bool:
        return self.extra > 0 and self.lacking > 0


def training_device(devices: Sequence[DeviceMemory]) -> DeviceMemory:
    """The fullest GPU, or else the CPU."""
    return max(devices, key=lambda one: (one.device != "cpu", one.peak.used_bytes))


def inspected_devices(job: Job) -> dict[int, DeviceMemory]:
    """By rank. All windows of a rank have the same inspected steps."""
    return {file.rank: training_device(file.summary.memory) for file in job.files if file.summary.memory}


def fit(job: Job, demand: Demand) -> Fit | None:
    """None if the traces cannot tell. Without inspected steps, only `extra_bytes` can be judged."""
    if devices := inspected_devices(job):
        rows = [
            (float(one.peak.used_bytes), _predicted(one.parts, demand, rank), one.limits)
            for rank, one in devices.items()
            if one.parts is not None
        ]
    elif demand == Demand(extra_bytes=demand.extra_bytes):
        counted = filter(None, map(_counted, job.files))
        rows = [(peak, peak + demand.extra_bytes, limits) for peak, limits in counted]
    else:
        return None
    if not rows:
        return None
    peak, predicted = np.array([row[:2] for row in rows], float).T
    capacity, usable, highest = np.array([row[2] for row in rows], float).T
    usable = (1 - _OVERHEAD) * np.where(np.isnan(usable), (1 - _OVERHEAD) * capacity, usable)
    # Other steps, or an evaluation, may have needed more than the inspected ones. They will again.
    free = usable - np.fmax(highest, peak)
    lacking = predicted - peak - free
    return Fit(peak.max(), predicted.max(), max(np.fmin.reduce(free), 0), np.fmax.reduce(lacking))


def _counted(file: File) -> tuple[float, Limits] | None:
    """A GPU's peak by the allocator's own count, as `tracekit collect` noted it or as the trace has it."""
    info = file.summary.info
    noted = info.collector.get("device_memory")
    if isinstance(noted, dict):
        peak, capacity = number_in("peak_bytes")(noted), number_in("capacity_bytes")(noted)
    elif file.summary.mode != Mode.CPU:
        peak = max(file.summary.step_peak_bytes.values(), default=math.nan)
        capacity = min(map(number_in(GpuProperty.MEMORY_BYTES), info.devices), default=math.nan)
    else:
        return None
    return None if math.isnan(peak) else (peak, Limits(capacity))


def _predicted(parts: Parts, demand: Demand, rank: int) -> float:
    scale = demand.activation_scale.get(rank, demand.batch_scale)
    recomputed = parts.recomputing if demand.recompute else parts.not_recomputing
    level = (
        parts.used
        + (scale - 1) * parts.activations
        + (demand.batch_scale - 1) * parts.other_of_batch
        + (demand.recompute is not None) * scale * recomputed
        + demand.keep_gathered * parts.keeping_gathered
        + demand.foreach * parts.updating_at_once
        + demand.begins_to_gather * parts.gathering
        + (demand.state_scale - 1) * parts.state
        + (demand.model_scale - 1) * (parts.model + parts.updates)
    )
    return float(level.max() + demand.extra_bytes)
