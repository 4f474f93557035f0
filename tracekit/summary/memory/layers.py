"""The calls of a model's repeated layers, which are what is checkpointed and what FSDP gathers."""

from collections import Counter

import numpy as np

from tracekit.model.arrays import max_by, min_by, pick, starts_of_runs
from tracekit.model.columns import Array
from tracekit.summary.memory.lives import Flow


class Layers:
    """The arrays have one row per call in a forward pass, and hold operators."""

    def __init__(self, flow: Flow) -> None:
        dataflow = flow.dataflow
        of_module = _layer_of_each(dataflow.modules)
        module = pick(
            np.array([one.module for one in dataflow.places], int),
            np.array([one.place for one in dataflow.operators]),
        )
        layer = _without_gaps(np.where(flow.in_node, -1, pick(of_module, module)), flow)
        begins = starts_of_runs(layer) & (layer >= 0)
        count, number = int(begins.sum()), np.arange(len(layer))
        self.call_of: Array = np.where(layer >= 0, np.cumsum(begins) - 1, -1)  # for each operator
        self.layer: Array = layer[begins]
        self.first: Array = np.flatnonzero(begins)
        self.last: Array = max_by(self.call_of[layer >= 0], number[layer >= 0], count)
        call = pick(self.call_of, flow.forward)
        self.backward_last: Array = max_by(call[call >= 0], number[call >= 0], count)  # -1 without one
        self.backward_first: Array = np.minimum(
            min_by(call[call >= 0], number[call >= 0], count), self.backward_last
        )

        self.first_reader: dict[int, int] = {}  # by storage: the first call that is given it from outside
        self.results: set[int] = set()  # the storages that a call makes, and that are read after it
        self._weights: list[dict[int, int]] = [{} for _ in range(count)]  # each call's, with their bytes
        self._follow(flow)

    def __len__(self) -> int:
        return len(self.first)

    def weight_bytes(self, among: set[int]) -> Array:
        return np.array(
            [sum(size for at, size in own.items() if at in among) for own in self._weights], np.int64
        )

    @property
    def all_weight_bytes(self) -> int:
        return sum({at: size for own in self._weights for at, size in own.items()}.values())

    def _follow(self, flow: Flow) -> None:
        dataflow, maker = flow.dataflow, dict[int, int]()
        for one, call in zip(dataflow.operators, self.call_of.tolist(), strict=True):
            if one.node or not one.name:
                continue
            for tensor in map(dataflow.tensors.__getitem__, one.inputs):
                if maker.get(tensor.storage, -1) != call:
                    self.results.add(tensor.storage)
                    if call >= 0 and tensor.storage in flow.weights:
                        self._weights[call][tensor.storage] = tensor.elements * tensor.item_bytes
                    elif call >= 0:
                        self.first_reader.setdefault(tensor.storage, call)
            maker.update(dict.fromkeys(dataflow.storages(one.creates), call))


def _without_gaps(layer: Array, flow: Flow) -> Array:
    """A layer may call a module that belongs elsewhere, such as a rotary embedding that all layers share."""
    number = np.arange(len(layer))
    is_known = (layer >= 0) | flow.in_node
    before = np.maximum.accumulate(np.where(is_known, number, 0))
    after = np.minimum.accumulate(np.where(is_known, number, len(layer) - 1)[::-1])[::-1]
    return np.where(
        (layer[before] == layer[after]) & (flow.step[before] == flow.step[after]), layer[before], -1
    )


def _layer_of_each(modules: list[tuple[str, str]]) -> Array:
    """A layer is an outermost module with modules in it, and with a numbered sibling of its class."""
    parents = {name.rsplit(".", depth)[0] for name, _ in modules for depth in range(1, name.count(".") + 1)}
    numbered = {
        name: (name.rpartition(".")[0], kind)
        for name, kind in modules
        if name in parents and name.rpartition(".")[2].isdigit()
    }
    siblings = Counter(numbered.values())
    layers = {name: code for code, name in enumerate(numbered) if siblings[numbered[name]] > 1}

    def layer_of(name: str) -> int:
        outermost_first = (name.rsplit(".", depth)[0] for depth in range(name.count("."), -1, -1))
        return next((layers[one] for one in outermost_first if one in layers), -1)

    return np.array([layer_of(name) for name, _ in modules], int)
