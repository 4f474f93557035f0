"""Reduces a device's allocations to its peak, its level over time, and the last time that it ran out."""

from collections import Counter
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from tracekit.model.allocations import Allocations, Category, Failure, Limits, Origin, Parts, Source
from tracekit.model.arrays import previous
from tracekit.model.columns import Array

_PARTS = 1000  # about the width of a chart in pixels


class Holder(NamedTuple):
    origin: Origin
    blocks: int  # 0 for the rest that the allocator counts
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
    levels: dict[str, Array]  # `at_ns`, `allocated_bytes`, `reserved_bytes`, and `column_of` some categories
    ran_out: RanOut | None
    is_expandable: bool
    private_unused_bytes: int
    source: Source = Source.SNAPSHOT
    absolute: bool = True
    peak_step: int = -1
    limits: Limits = field(default_factory=Limits)
    parts: Parts | None = None  # only from inspected steps


def column_of(category: Category) -> str:
    return f"{category.value.replace(' ', '_')}_bytes"


def device_memory(events: Allocations, parts: int = _PARTS) -> DeviceMemory:
    used, reserved = _used(events), np.cumsum(events.reserved_change_bytes)
    chosen = np.arange(events.earlier - 1, len(used)) if events.chosen is None else events.chosen
    peak = int(chosen[used[chosen].argmax()])
    ran_out = None
    for failure in events.failures:
        later = int((events.change_bytes[failure.event :] > 0).sum())
        # cuDNN asks for the workspace of its fastest algorithm, and takes the next one if that fails.
        if not (later and "conv" in failure.origin.operator.lower()):
            ran_out = RanOut(failure, state_after(events, failure.event), later)
    rows = chosen[_extremes(used[chosen], parts)]
    return DeviceMemory(
        device=events.device,
        peak=state_after(events, peak),
        peak_origin=events.origins[events.origin[peak]] if peak >= events.earlier else Origin(),
        most_reserved_bytes=int(reserved[chosen].max()),
        has_history=len(used) > events.earlier,
        levels={
            "at_ns": events.time_ns[rows],
            "allocated_bytes": used[rows],
            "reserved_bytes": reserved[rows],
            **_category_levels(events, rows, used[rows]),
        },
        ran_out=ran_out,
        is_expandable=events.is_expandable,
        private_unused_bytes=events.private_unused_bytes,
        source=events.source,
        absolute=events.absolute,
        peak_step=-1 if events.step is None else int(events.step[peak]),
        limits=events.limits,
    )


def state_after(events: Allocations, event: int) -> State:
    used, holders = int(_used(events)[event]), _holders(events, event)
    if (rest := used - sum(holder.size_bytes for holder in holders)) > 0:
        holders.append(Holder(events.rest, 0, rest))
    holders.sort(key=lambda holder: -holder.size_bytes)
    reserved = int(events.reserved_change_bytes[: event + 1].sum())
    return State(float(events.time_ns[event]), used, reserved, holders)


def _used(events: Allocations) -> Array:
    return np.cumsum(events.change_bytes) if events.counted_bytes is None else events.counted_bytes


def _holders(events: Allocations, event: int) -> list[Holder]:
    """A block is alive if the last event at its address was an allocation."""
    newest_first = np.flatnonzero(events.change_bytes[: event + 1])[::-1]
    last = newest_first[np.unique(events.address[newest_first], return_index=True)[1]]
    alive = last[events.change_bytes[last] > 0]
    blocks = np.bincount(events.origin[alive])
    sizes = np.bincount(events.origin[alive], events.change_bytes[alive])
    return [Holder(events.origins[at], int(blocks[at]), int(sizes[at])) for at in np.flatnonzero(blocks)]


def _category_levels(events: Allocations, rows: Array, used: Array) -> dict[str, Array]:
    """After some events, in order. A block lasts until the next event at its address."""
    changes = np.flatnonzero(events.change_bytes)
    by_address = changes[np.argsort(events.address[changes], kind="stable")][::-1]
    is_followed = events.address[by_address] == previous(events.address[by_address])
    is_followed[:1] = False
    end = np.where(is_followed, previous(by_address), len(events.address))
    is_block = events.change_bytes[by_address] > 0
    made, end = by_address[is_block], end[is_block]
    categories = list(Category)
    category = np.array([categories.index(one.category) for one in events.origins])[events.origin[made]]
    change = np.zeros((len(categories), len(rows) + 1), np.int64)
    np.add.at(change, (category, np.searchsorted(rows, made)), events.change_bytes[made])
    np.subtract.at(change, (category, np.searchsorted(rows, end)), events.change_bytes[made])
    levels = np.cumsum(change, axis=1)[:, :-1]
    levels[categories.index(events.rest.category)] += (used - levels.sum(axis=0)).clip(0)
    return {column_of(one): level for one, level in zip(categories, levels, strict=True) if level.any()}


def _extremes(level: Array, count: int) -> Array:
    """The first and the last row, and the highest and the lowest of each part."""
    parts = np.array_split(np.arange(len(level)), min(count, len(level)))
    rows = [part[[level[part].argmax(), level[part].argmin()]] for part in parts]
    return np.unique(np.concatenate([*rows, [0, len(level) - 1]]))
