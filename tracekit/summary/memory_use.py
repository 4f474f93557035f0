"""How full one file's GPU was at its fullest."""

from typing import NamedTuple

import numpy as np

from tracekit.model.arguments import number_in
from tracekit.model.trace import GpuProperty, Trace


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
