"""How much memory is in use, when does it peak, and who holds it then?"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from tracekit.job.job import Each, Job
from tracekit.model.allocations import Category
from tracekit.model.table import Table
from tracekit.summary.allocations import DeviceMemory, State, column_of
from tracekit.summary.memory.traced import traced_memory

# The inspected steps know the owners, so a trace's own peak is shown only if it is clearly the higher.
_CLEARLY_HIGHER = 1.05
_NEEDS = (
    "The traces hold no allocations. `tracekit collect` records them in its inspected steps, and with "
    "`--memory` in the timed ones."
)
_DEVICE = "`cpu`, or `gpu` and its number."
_AT = "Host time since the start of the rank's trace, or of the inspected step, which is slower than others."
_RESERVED = "Held by the caching allocator, in use or not; empty on a CPU."
_CATEGORIES = {column_of(one): f"The part of the category `{one.value}`." for one in Category}

MEMORY = Table(
    "memory",
    "Tensor memory over time: in the timed steps if they have allocations, else in an inspected one. A long "
    "recording is cut into parts, each with its highest and lowest level.",
    {
        "rank": "The rank.",
        "window": "The profiling window.",
        "device": _DEVICE,
        "at_us": _AT,
        "allocated_bytes": "In use; see `absolute` in the `memory_peaks` table.",
        "reserved_bytes": _RESERVED,
        **_CATEGORIES,
    },
    _NEEDS,
)
MEMORY_PEAKS = Table(
    "memory_peaks",
    "The most tensor memory in use on each rank and device, and what it is for.",
    {
        "rank": "The rank.",
        "device": _DEVICE,
        "peak_bytes": "In use at the peak.",
        "absolute": "Whether that includes allocations before profiling. Not in a CPU's trace or an old one.",
        "reserved_bytes": f"The most at any time. {_RESERVED}",
        "capacity_bytes": "The GPU's memory, or the rank's share of the host's; empty if unknown.",
        "window": "The profiling window of the peak, or the one before the inspected steps.",
        "step": "The step that the host was in; empty outside all.",
        "at_us": _AT,
        "phase": "The phase that the host was in.",
        "operator": "The outermost operator that made the last allocation.",
        "line": "Its line.",
        "source": "`inspected steps`, `trace` or `snapshot`.",
        **_CATEGORIES,
        "unused_bytes": "Reserved but unused at the peak; empty on a CPU.",
        "highest_bytes": "The most in use on a GPU since the job began, by the allocator's own count.",
    },
    _NEEDS,
)
MEMORY_AT_PEAK = Table(
    "memory_at_peak",
    "What is alive at each peak, the largest first.",
    {
        "rank": "The rank.",
        "device": _DEVICE,
        "category": "What the memory is for, such as `activations`.",
        "line": "The line that allocated it; for backward, that of the forward call. Empty if it is older "
        "than the recording.",
        "operator": "The outermost operator, or backward's node. One in brackets stands for all the rest.",
        "phase": "The phase that allocated it, or `previous step`.",
        "blocks": "Allocations; empty for the rest.",
        "size_bytes": "Their size.",
        "share": "Their share of the peak.",
        "module": "The module that made or owns it. In inspected steps, `*` stands for any number.",
        "shape": "Of each tensor. Only from inspected steps.",
        "dtype": "Its type, likewise.",
    },
    _NEEDS,
)


class Recorded(NamedTuple):
    rank: int
    window: int
    memory: DeviceMemory

    @property
    def keys(self) -> dict[str, Any]:
        return {"rank": self.rank, "window": self.window, "device": self.memory.device}


def of_snapshots(by_rank: Mapping[int, Sequence[DeviceMemory]]) -> list[Recorded]:
    return [Recorded(rank, 1, one) for rank, devices in by_rank.items() for one in devices]


def of_inspected_steps(job: Job) -> list[Recorded]:
    """They follow the last window, and are the same in all."""
    last = {file.rank: file for file in map(job.files.__getitem__, job.shown_files) if file.summary.memory}
    return [Recorded(rank, file.window, one) for rank, file in last.items() for one in file.summary.memory]


def of_traces(job: Job, each: Each) -> list[Recorded]:
    if "memory" not in job.features:
        return []
    found = []
    for ahead in sorted({file.numbers_ahead for file in job.files}):  # each trace goes by its own numbers
        files = [job.files[index] for index in job.shown_files if job.files[index].numbers_ahead == ahead]
        steps = job.chosen_steps and tuple(sorted(number + ahead for number in job.chosen_steps))
        for file, devices in zip(files, each(files, traced_memory, steps), strict=True):
            found += [Recorded(file.rank, file.window, _renumbered(one, ahead)) for one in devices]
    return found


def _renumbered(memory: DeviceMemory, ahead: int) -> DeviceMemory:
    return replace(memory, peak_step=memory.peak_step - ahead) if memory.peak_step >= 0 else memory


def fullest(job: Job, each: Each) -> list[Recorded]:
    """One for each rank and device. Where steps are chosen, their own allocations count, if there are any."""
    traced = of_traces(job, each)
    inspected = [] if traced and job.chosen_steps else of_inspected_steps(job)
    weighed = [(float(one.memory.peak.used_bytes), one) for one in reversed(traced)]
    weighed += [(_CLEARLY_HIGHER * one.memory.peak.used_bytes, one) for one in inspected]
    best = {(one.rank, one.memory.device): one for _, one in sorted(weighed, key=lambda pair: pair[0])}
    return sorted(best.values(), key=lambda one: (one.rank, one.memory.device == "cpu", one.memory.device))


def memory(records: Iterable[Recorded]) -> pd.DataFrame:
    parts = [
        pd.DataFrame(one.keys | dict.fromkeys(_CATEGORIES, 0) | one.memory.levels).assign(
            reserved_bytes=lambda rows: rows["reserved_bytes"].where(rows["reserved_bytes"] > 0)
        )
        for one in records
    ]
    return MEMORY.frame(pd.concat(parts) if parts else None)


def memory_peaks(records: Iterable[Recorded]) -> pd.DataFrame:
    rows = [one.keys | _peak(one.memory) for one in records]
    return MEMORY_PEAKS.frame(rows).astype({"step": "Int64"}) if rows else MEMORY_PEAKS.frame()


def _peak(memory: DeviceMemory) -> dict[str, Any]:
    peak, origin, held = memory.peak, memory.peak_origin, memory.peak.by_category
    return {
        "peak_bytes": peak.used_bytes,
        "absolute": memory.absolute,
        "reserved_bytes": memory.most_reserved_bytes or np.nan,
        "capacity_bytes": memory.limits.capacity_bytes,
        "step": memory.peak_step if memory.peak_step >= 0 else None,
        "at_ns": peak.time_ns,
        "phase": origin.phase,
        "operator": origin.operator,
        "line": str(origin.line),
        "source": memory.source.value,
        **{column_of(category): held[category] for category in Category},
        "unused_bytes": peak.unused_bytes if peak.reserved_bytes else np.nan,
        "highest_bytes": memory.limits.highest_bytes,
    }


def memory_at_peak(records: Iterable[Recorded]) -> pd.DataFrame:
    return holders([(one.keys, one.memory.peak) for one in records])


def holders(states: Iterable[tuple[dict[str, Any], State]]) -> pd.DataFrame:
    """The table `memory_at_peak` for any moments, each with its rank and device."""
    rows = [
        keys
        | origin._asdict()
        | {
            "category": origin.category.value,
            "line": str(origin.line),
            "blocks": blocks or None,
            "size_bytes": size_bytes,
            "share": size_bytes / max(state.used_bytes, 1),
        }
        for keys, state in states
        for origin, blocks, size_bytes in state.holders
    ]
    return MEMORY_AT_PEAK.frame(rows).astype({"blocks": "Int64"}) if rows else MEMORY_AT_PEAK.frame()
