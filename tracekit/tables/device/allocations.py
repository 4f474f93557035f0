"""The memory tables, from the allocations of each rank instead of a trace."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from tracekit.summary.allocations import DeviceMemory
from tracekit.tables.device.memory import MEMORY, MEMORY_AT_PEAK, MEMORY_PEAKS

ByRank = Mapping[int, Sequence[DeviceMemory]]


def _each(by_rank: ByRank) -> Iterator[tuple[dict[str, Any], DeviceMemory]]:
    for rank, devices in by_rank.items():
        for one in devices:
            yield {"rank": rank, "device": one.device, "window": 1}, one


def memory(by_rank: ByRank) -> pd.DataFrame:
    return MEMORY.frame(pd.concat([pd.DataFrame(keys | one.levels) for keys, one in _each(by_rank)]))


def memory_peaks(by_rank: ByRank) -> pd.DataFrame:
    rows = [
        keys
        | {
            "peak_bytes": one.peak.used_bytes,
            "absolute": True,
            "reserved_bytes": one.most_reserved_bytes,
            "capacity_bytes": np.nan,
            "step": None,
            "at_ns": one.peak.time_ns,
            "phase": "",
            "operator": one.peak_origin.operator,
        }
        for keys, one in _each(by_rank)
    ]
    return MEMORY_PEAKS.frame(rows).astype({"step": "Int64"})


def memory_at_peak(by_rank: ByRank) -> pd.DataFrame:
    rows = [
        keys
        | {
            "category": holder.origin.category.value,
            "line": str(holder.origin.line),
            "operator": holder.origin.operator,
            "phase": "",
            "blocks": holder.blocks,
            "size_bytes": holder.size_bytes,
            "share": holder.size_bytes / max(one.peak.used_bytes, 1),
        }
        for keys, one in _each(by_rank)
        for holder in one.peak.holders
    ]
    return MEMORY_AT_PEAK.frame(rows)
