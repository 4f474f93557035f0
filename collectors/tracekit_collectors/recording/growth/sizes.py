"""Estimates the bytes that an object keeps alive, its autograd graph included. Nothing counts twice."""

from __future__ import annotations

import gc
import statistics
import sys
import time
from collections import Counter
from collections.abc import Container, Iterable
from heapq import heappop, heappush
from types import CodeType, FunctionType, MethodDescriptorType, ModuleType
from typing import Any

import torch

from tracekit_collectors.protocol.memory_log import HOST
from tracekit_collectors.recording.growth.variables import CONTAINERS, is_array, length, some_items
from tracekit_collectors.recording.owners import device_name
from tracekit_collectors.torch_api import autograd_graph, inspection

SAMPLED_ITEMS, SAMPLED_INNER_ITEMS = 24, 8
LEAST_SAMPLED = 3  # once the time is up
SECONDS = 0.25
DEEPEST = 8
MOST_NODES = 10_000  # of one graph
# Roughly what torch and Python keep on the host for each, apart from any data.
NODE_BYTES = TENSOR_BYTES = 600

# Further keys of a `Size`, beside the places.
NODES, TENSORS, SAVED_ON_HOST = "nodes", "tensors", "saved on host"
Size = Counter[str]

_PLAIN = (str, bytes, bytearray, int, float)
_SHARED = (type, ModuleType, CodeType, torch.nn.Module, torch.optim.Optimizer)


class Sizer:
    def __init__(self, counted_elsewhere: Container[int], parameters: Iterable[Any]) -> None:
        """`counted_elsewhere` has the ids of objects at which to stop."""
        self._uses: Counter[Any] = Counter()  # of each weight, in the graphs of the object being measured
        self._elsewhere = counted_elsewhere
        self._objects: dict[int, Any] = {}
        self._nodes: set[Any] = set()
        self._storages: set[int] = set()
        self._deadline = time.perf_counter() + SECONDS
        for parameter in parameters:
            self._storage(parameter)

    def size_and_passes(self, value: Any) -> tuple[Size, int]:
        """Each forward pass adds an edge to each weight, which tells how many passes its graphs span."""
        self._uses.clear()
        size = self._size(value, 0)
        return size, statistics.median_low(self._uses.values() or [0])

    def _size(self, value: Any, depth: int) -> Size:
        kind = type(value)  # isinstance would wake lazy proxies.
        is_known = id(value) in self._objects or (depth and id(value) in self._elsewhere)
        if is_known or depth > DEEPEST or value is None or issubclass(kind, _SHARED):
            return Counter()
        self._objects[id(value)] = value
        if kind in _PLAIN:
            return _own_size(value)
        if issubclass(kind, torch.Tensor):
            return self._storage(value) + self._graph(value) + Counter({HOST: TENSOR_BYTES, TENSORS: 1})
        if is_array(kind):
            return self._size(value.base, depth + 1) + _own_size(value)
        if kind is FunctionType:
            return self._items([value.__closure__, value.__defaults__], depth)
        if issubclass(kind, CONTAINERS):
            return self._items(value, depth) + _own_size(value)
        return self._items(gc.get_referents(value), depth) + _own_size(value)

    def _items(self, container: Any, depth: int) -> Size:
        """Those outside the sample count as its mean, less its largest, which may hold what all share."""
        sizes: list[Size] = []
        for item in some_items(container, SAMPLED_INNER_ITEMS if depth > 1 else SAMPLED_ITEMS):
            if len(sizes) >= LEAST_SAMPLED and time.perf_counter() > self._deadline:
                break
            sizes.append(self._size(item, depth + 1))
        total: Size = Counter()
        for size in sizes:
            total.update(size)
        unseen = length(container) - len(sizes)
        if unseen > 0 and len(sizes) > 1:
            for key in total:
                total[key] += unseen * (total[key] - max(size[key] for size in sizes)) // (len(sizes) - 1)
        return total

    def _storage(self, tensor: Any) -> Size:
        size: Size = Counter()
        for part in inspection.plain_parts(tensor):
            if (address := inspection.address_of(part)) not in self._storages:
                self._storages.add(address)
                place = HOST if part.device.type == "cpu" else device_name(part.device)
                size[place] += part.untyped_storage().nbytes()
        return size

    def _graph(self, tensor: Any) -> Size:
        size: Size = Counter()
        uses: Counter[Any] = Counter()
        root = node = graph_of(tensor)
        if root is None or root in self._nodes:
            return size
        self._nodes.add(root)
        waiting = [(0, 0, root)]  # a heap, with the newest node first
        while waiting and size[NODES] < MOST_NODES:
            node = heappop(waiting)[-1]
            size[NODES] += 1
            for saved in autograd_graph.saved_tensors(node):
                size.update(self._storage(saved))
            for child, _ in node.next_functions:
                if autograd_graph.is_leaf_node(child):
                    uses[child] += 1
                elif child is not None and child not in self._nodes:
                    self._nodes.add(child)
                    heappush(waiting, (-autograd_graph.sequence_number(child), id(child), child))
        size[SAVED_ON_HOST] = size[HOST]
        size[HOST] += NODE_BYTES * size[NODES]
        scale = 1.0
        if waiting and statistics.median_low(uses.values() or [0]) > 1:
            # A chain too long to follow is taken to reach back to the start of the job.
            newest, oldest = map(autograd_graph.sequence_number, (root, node))
            scale = max(newest / max(newest - oldest, MOST_NODES), 1)
        self._uses.update({weight: round(count * scale) for weight, count in uses.items()})
        return Counter({key: round(count * scale) for key, count in size.items()})


def _own_size(value: Any) -> Size:
    """A `__sizeof__` that is written in Python may do anything, and take any time."""
    is_built_in = isinstance(type(value).__sizeof__, MethodDescriptorType)
    return Counter({HOST: sys.getsizeof(value) if is_built_in else type(value).__basicsize__})


def graph_of(value: Any) -> Any:
    """The root of a tensor's graph; None for anything else."""
    try:
        return value.grad_fn if issubclass(type(value), torch.Tensor) else None
    except RuntimeError:  # a view whose base was changed in a way that autograd forbids
        return None
