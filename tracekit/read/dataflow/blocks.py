"""Makes the blocks of a `Dataflow` from the allocators' events, and ties them to its operators.

The events and the execution trace share only spans: our markers, and backward's nodes. Between two of those,
the nth allocation of a size is the nth tensor of that size that an operator made.
"""

import re
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import msgspec
import numpy as np

from tracekit.errors import TracekitError
from tracekit.model.arrays import count_before, count_until, name_passes, pick
from tracekit.model.columns import Array
from tracekit.model.dataflow import GLOO_THREAD, Block, Dataflow, Memory
from tracekit.model.nesting import flatten
from tracekit.model.trace import HostCategory, MemoryEvents, Trace
from tracekit.read.formats import read_trace
from tracekit_collectors.protocol import dataflow as markers
from tracekit_collectors.protocol import memory as owners
from tracekit_collectors.protocol.memory import Block as Owned

# Other annotations are the script's own strings, which are not kept.
_KEPT_SPAN = re.compile(
    r"FSDP::(all_gather|all_gather_copy_out|post_backward_reduce)( \(.*\))?\Z|Optimizer\.step#"
    r"|FullyShardedDataParallel\._(pre_forward|pre_backward_hook|post_backward_hook|\w+_prefetch)\Z"
)
# CUDA's allocator rounds a size up to 512 bytes, and leaves a large block whole unless 1 MiB would remain.
_GPU_ROUNDING, _GPU_UNSPLIT = 512, 2**20
_NEVER = 2**62


class Order(NamedTuple):
    """Ids in the execution trace, which rise with time."""

    spans: dict[str, list[int]]  # by name
    operators: list[int]


class _Held(msgspec.Struct):
    moments: list[list[Owned]]
    living: list[Owned]
    limits: dict[str, dict[str, int]]


class _Notes(msgspec.Struct):
    held: _Held


def memory_of(flow: Dataflow, allocations: Path, notes: bytes, order: Order) -> list[Memory]:
    try:
        trace = read_trace(allocations)
    except TracekitError as error:
        raise ValueError(str(error)) from None
    held, spans = msgspec.json.decode(notes, type=_Notes).held, _Spans(trace, order)
    events = trace.memory.take(trace.memory.time < spans.named(markers.STEP_ENDED).max(initial=0))
    numbers = np.where(events.device_type > 0, events.device, -1)
    return [
        _Device(f"gpu{number}" if number >= 0 else "cpu", flow, events.take(numbers == number)).memory(
            spans, held
        )
        for number in np.unique(numbers[events.bytes > 0]).tolist()
    ]


class _Spans:
    def __init__(self, trace: Trace, order: Order) -> None:
        self._names, self._host = trace.names, trace.host.take(np.argsort(trace.host.start, kind="stable"))
        host, times, ids = self._host, [np.array([-1])], [np.array([-1])]
        is_node = host.category == HostCategory.OPERATOR
        is_shared = is_node | name_passes(
            trace.names, host.name, lambda name: name.startswith(markers.MARKER)
        )
        for name in np.unique(host.name[is_shared]).tolist():
            starts, same = host.start[host.name == name], order.spans.get(trace.names[name], [])
            if len(starts) == len(same):
                times.append(starts)
                ids.append(np.sort(same))
        self.training_thread = host.thread[is_shared & ~is_node][:1]
        # Each part of the time reaches from one shared span to the next.
        self.part_start = np.sort(np.concatenate(times))
        self.first_operator = np.searchsorted(order.operators, np.sort(np.concatenate(ids)))

    def named(self, name: str) -> Array:
        return np.asarray(self._host.start[name_passes(self._names, self._host.name, name.__eq__)])

    def innermost(self, wanted: "re.Pattern[str]", times: Array) -> list[str]:
        """The name of the innermost of the wanted spans at each time, or ''."""
        spans = self._host.take(name_passes(self._names, self._host.name, wanted.match))
        if not len(spans):
            return [""] * len(times)
        pieces, span = flatten(spans.start, spans.end)
        piece = count_until(pieces.start, times) - 1
        name = np.where(times < pick(pieces.end, piece), pick(spans.name[span], piece), -1)
        return [self._names[one] if one >= 0 else "" for one in name.tolist()]


class _Device:
    def __init__(self, name: str, flow: Dataflow, events: MemoryEvents) -> None:
        self._name, self._flow, self._events = name, flow, events
        self._blocks: list[Block] = []
        self._alive: dict[int, Block] = {}  # by address
        self._lost: list[tuple[Block, int]] = []  # released unseen, before this event

    def memory(self, spans: _Spans, held: _Held) -> Memory:
        events, on_gpu = self._events, self._name != "cpu"
        earlier_owners = self._pair(spans, held.moments)
        operator = self._operators(spans)
        living = [one for one in held.living if one.device == self._name]
        self._end_lost_blocks(operator, {one.address for one in living})
        for one in living:
            if (block := self._alive.get(one.address)) is None:
                self._blocks.append(block := Block(one.size_bytes))
                one = (
                    earlier_owners.get((one.address, one.size_bytes), one)
                    if one.owner == owners.OTHER
                    else one
                )
            if block.made < 0 or one.owner not in (owners.OTHER, owners.ACTIVATIONS):
                _own(block, one)
        return Memory(
            self._name,
            self._blocks,
            time_ns=events.time.tolist(),
            operator=operator.tolist(),
            used_bytes=events.allocated.clip(0).tolist() if on_gpu else [],
            reserved_bytes=events.reserved.clip(0).tolist() if on_gpu else [],
            **held.limits.get(self._name, {}),
        )

    def _pair(self, spans: _Spans, moments: list[list[Owned]]) -> dict[tuple[int, int], Owned]:
        """Gives each allocation its release and its owner. Returns the owners of older blocks."""
        events, alive, earlier = self._events, self._alive, {}
        noted: defaultdict[int, list[Owned]] = defaultdict(list)  # by the next event
        for event, owned in zip(count_before(events.time, spans.named(markers.HELD)), moments, strict=False):
            noted[int(event)] += (one for one in owned if one.device == self._name)
        is_ours = spans.innermost(re.compile(re.escape(markers.OURS)), events.time)
        span = spans.innermost(_KEPT_SPAN, events.time)
        if self._name == "cpu":  # Only gloo's threads inherit the profiler there.
            for event in np.flatnonzero(events.thread != spans.training_thread).tolist():
                span[event] = GLOO_THREAD
        # One more row lets the last moment come after all events.
        rows = zip([*events.address.tolist(), 0], [*events.bytes.tolist(), 0], strict=True)
        for event, (address, size) in enumerate(rows):
            for one in noted.get(event, ()):
                if one.address in alive:
                    _own(alive[one.address], one)
                else:
                    earlier[one.address, one.size_bytes] = one
            if size and (before := alive.pop(address, None)) is not None:
                before.freed = event
                if size > 0:
                    self._lost.append((before, event))
            if size > 0 and not is_ours[event]:
                alive[address] = Block(size, made=event, span=span[event])
                self._blocks.append(alive[address])
        return earlier

    def _operators(self, spans: _Spans) -> Array:
        """Gives the blocks their tensors, and returns each event's operator."""
        part = count_until(spans.part_start, self._events.time) - 1
        bounds = [*spans.first_operator.tolist(), len(self._flow.operators)]
        operator = spans.first_operator[part]
        by_part: defaultdict[int, list[Block]] = defaultdict(list)
        for block in self._blocks:
            by_part[int(part[block.made])].append(block)
        for number, blocks in by_part.items():
            for block, maker, tensor in self._matched(blocks, range(bounds[number], bounds[number + 1])):
                block.tensor, operator[block.made] = tensor, maker
        return np.asarray(np.maximum.accumulate(operator).clip(max=len(self._flow.operators) - 1))

    def _matched(self, blocks: list[Block], operators: range) -> Iterator[tuple[Block, int, int]]:
        made: defaultdict[int, list[tuple[int, int]]] = defaultdict(list)  # by size
        for number in operators:
            maker = self._flow.operators[number]
            # Its results are listed first, but are made last, as after autocast's copies.
            for index in (*maker.creates[maker.results :], *maker.creates[: maker.results]):
                tensor = self._flow.tensors[index]
                if (tensor.device == "cpu") == (self._name == "cpu"):
                    made[self._rounded(tensor.end * tensor.item_bytes)].append((number, index))
        sizes = sorted(made)
        allocated: defaultdict[int, list[Block]] = defaultdict(list)
        for block in blocks:
            at = bisect_right(sizes, block.size_bytes) - 1
            slack = _GPU_UNSPLIT if self._name != "cpu" and at >= 0 and sizes[at] > _GPU_UNSPLIT else 0
            if at >= 0 and block.size_bytes - sizes[at] <= slack:
                allocated[sizes[at]].append(block)
        for size, same in allocated.items():
            # A kernel's own scratch space is in no tensor, and is soon released.
            lasting = sorted(same, key=lambda one: one.made - (one.freed if one.freed >= 0 else _NEVER))
            kept = sorted(lasting[: len(made[size])], key=lambda one: one.made)
            yield from ((block, *pair) for block, pair in zip(kept, made[size], strict=False))

    def _rounded(self, size: int) -> int:
        return size if self._name == "cpu" else -(-size // _GPU_ROUNDING) * _GPU_ROUNDING

    def _end_lost_blocks(self, operator: Array, living: set[int]) -> None:
        """A release on another thread, such as gloo's, is not reported. The block ends with its last use."""
        flow, events = self._flow, len(operator)
        last_use: dict[int, int] = {}
        exchanged: set[int] = set()
        for number, one in enumerate(flow.operators):
            storages = flow.storages(one.inputs, one.other_reads, one.writes, one.creates)
            last_use.update(dict.fromkeys(storages, number))
            exchanged.update(storages if one.name.startswith("c10d::") else ())
        for address, block in list(self._alive.items()):
            if (
                address not in living
                and block.tensor >= 0
                and flow.tensors[block.tensor].storage in exchanged
            ):
                self._lost.append((self._alive.pop(address), events - 1))
        for block, latest in self._lost:
            used = last_use[flow.tensors[block.tensor].storage] if block.tensor >= 0 else _NEVER
            block.freed = min(max(int(np.searchsorted(operator, used, "right")), block.made + 1), latest)


def _own(block: Block, owned: Owned) -> None:
    block.owner, block.module, block.shape, block.dtype = owned.owner, owned.module, owned.shape, owned.dtype
