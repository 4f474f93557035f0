"""Reduces a device's allocations to its peak, its level over time, and the last time that it ran out."""

from collections import Counter
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from tracekit.model.allocations import Allocations, Category, Failure, Origin
from tracekit.model.columns import Array

_PARTS = 1000  # about the width of a chart in pixels


class Holder(NamedTuple):
    origin: Origin
    blocks: int
    size_bytes: int


@dataclass(frozen=True)
class State:
    """The memory right after one event."""

    time_ns: float
    used_bytes: int
    reserved_bytes: int
    holders: list[Holder]  # the largest first

    @property
    def unused_bytes(self) -> int:
        return max(self.reserved_bytes - self.used_bytes, 0)

    @property
    def by_category(self) -> Counter[Category]:
        sizes: Counter[Category] = Counter()
        for holder in self.holders:
            sizes[holder.origin.category] += holder.size_bytes
        return sizes


@dataclass(frozen=True)
class RanOut:
    failure: Failure
    state: State
    later_allocations: int


@dataclass(frozen=True)
class DeviceMemory:
    device: str
    peak: State
    peak_origin: Origin  # of the allocation that made the peak
    most_reserved_bytes: int
    has_history: bool  # Without it, the peak is only the state at the end.
    levels: dict[str, Array]  # `at_ns`, `allocated_bytes` and `reserved_bytes`
    ran_out: RanOut | None
    is_expandable: bool
    private_unused_bytes: int


def device_memory(events: Allocations) -> DeviceMemory:
    used, reserved = np.cumsum(events.change_bytes), np.cumsum(events.reserved_change_bytes)
    start = events.earlier - 1
    peak = start + int(used[start:].argmax())

    def state(event: int) -> State:
        return State(
            float(events.time_ns[event]), int(used[event]), int(reserved[event]), _holders(events, event)
        )

    ran_out = None
    for failure in events.failures:
        later = int((events.change_bytes[failure.event :] > 0).sum())
        # cuDNN asks for the workspace of its fastest algorithm, and takes the next one if that fails.
        if not (later and "conv" in failure.origin.operator.lower()):
            ran_out = RanOut(failure, state(failure.event), later)
    rows = start + _extremes(used[start:])
    return DeviceMemory(
        device=events.device,
        peak=state(peak),
        peak_origin=events.origins[events.origin[peak]] if peak > start else Origin(),
        most_reserved_bytes=int(reserved[start:].max()),
        has_history=len(used) > events.earlier,
        levels={
            "at_ns": events.time_ns[rows],
            "allocated_bytes": used[rows],
            "reserved_bytes": reserved[rows],
        },
        ran_out=ran_out,
        is_expandable=events.is_expandable,
        private_unused_bytes=events.private_unused_bytes,
    )


def _holders(events: Allocations, event: int) -> list[Holder]:
    """A block is alive if the last event at its address was an allocation."""
    newest_first = np.flatnonzero(events.change_bytes[: event + 1])[::-1]
    last = newest_first[np.unique(events.address[newest_first], return_index=True)[1]]
    alive = last[events.change_bytes[last] > 0]
    blocks = np.bincount(events.origin[alive])
    sizes = np.bincount(events.origin[alive], events.change_bytes[alive])
    holders = [Holder(events.origins[at], int(blocks[at]), int(sizes[at])) for at in np.flatnonzero(blocks)]
    return sorted(holders, key=lambda holder: -holder.size_bytes)


def _extremes(level: Array) -> Array:
    """The first and the last row, and the highest and the lowest of each part."""
    parts = np.array_split(np.arange(len(level)), min(_PARTS, len(level)))
    rows = [part[[level[part].argmax(), level[part].argmin()]] for part in parts]
    return np.unique(np.concatenate([*rows, [0, len(level) - 1]]))
