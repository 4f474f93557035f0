"""Makes a `Dataflow` of a rank's execution trace and notes. No number or string of the job's is kept."""

import re
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

import msgspec

from tracekit.model.dataflow import NODE_PREFIX, Dataflow, Effect, Operator, Role, Tensor
from tracekit.read.dataflow.blocks import Order, memory_of
from tracekit.read.dataflow.nodes import (
    ASYNCHRONOUS_SPANS,
    Node,
    View,
    effect_when_outermost,
    outermost_nodes,
)
from tracekit_collectors.protocol import dataflow as markers

ACCUMULATE_GRAD = "torch::autograd::AccumulateGrad"
_BUILT_IN_NODE = re.compile(r".*Backward(Backward)?\d+\Z|torch::autograd::|struct torch::autograd::")
_REDUCER = re.compile(r"torch(::|\.)distributed(::|\.ddp\.)reducer::")
_KEEPS_GRADIENT = re.compile(r"aten::(detach|add_?|clone|copy_|new_empty_strided|mul|div_?)\Z")
_DDP_WITHOUT_A_SPAN = (
    "c10d::allreduce_",
    "aten::div_",
)  # The second averages a gradient that is in its bucket.
_AUTOCAST_TYPES = ("c10::BFloat16", "c10::Half")
_SCALAR_TYPES = ("double", "long int", "long", "long long", "bool", "c10::complex<double>")
_FLOAT = re.compile(r"\d\.\d|\de-\d")
# A native call's arguments may be temporaries, which no variable holds. They come from the latest operators.
_RECENT_OPERATORS = 16
_TELLS_ITS_INPUT = ("aten::is_nonzero",)  # as in `if mask.all():`
_MOST_TOLD = 8
_STORAGE_LISTS = {
    markers.ALIVE: "alive",
    markers.PRIVATE: "private",
    markers.PRIVATE_INPUTS: "private_inputs",
    markers.EXPOSED: "exposed",
    markers.PARAMETERS: "parameters",
    markers.TRAINED: "trained",
    markers.OPTIMIZER_STATE: "optimizer_state",
    markers.WEIGHTS: "weights",
}


class _Context(NamedTuple):
    """What the spans around an operator say about it."""

    node: str = ""
    node_run: int = -1
    forward: int = -1
    role: Role = Role.NONE
    opaque: bool = False  # in a custom autograd function or TorchScript, which may run any kernel


def converted(operators: Path, notes: Path, allocations: Path) -> Dataflow:
    noted = notes.read_bytes()
    dataflow = msgspec.json.decode(noted, type=Dataflow)
    converter = _Converter(dataflow)
    nodes, spans = outermost_nodes(operators)
    began: list[int] = []  # each operator's node
    for node in nodes:
        converter.add(node)
        began += [node.id] * (len(dataflow.operators) - len(began))
    if converter.step != markers.STEPS or not dataflow.private:
        raise ValueError("its execution trace is cut short")
    if allocations.exists() and began:
        dataflow.memory = memory_of(dataflow, allocations, noted, Order(spans, began))
    return dataflow


class _Storages:
    """Numbers the allocations, and the distinct views of them."""

    def __init__(self, tensors: list[Tensor]) -> None:
        self._tensors = tensors
        self._index: dict[Tensor, int] = {}
        self._at: dict[int, int] = {}  # by address
        self._count = 0
        self._dtype: dict[int, str] = {}  # of what was created, by address
        # The identity and the type of each result without dimensions, likewise.
        self._scalars: defaultdict[int, set[tuple[int, str]]] = defaultdict(set)

    def create(self, view: View) -> int:
        self._at.pop(view.address, None)
        self._scalars.pop(view.address, None)
        self._dtype[view.address] = view.dtype
        return self.tensor(view)

    def storage(self, view: View) -> int:
        if view.address not in self._at:
            self._at[view.address], self._count = self._count, self._count + 1
        return self._at[view.address]

    def tensor(self, view: View) -> int:
        tensor = Tensor(self.storage(view), *view[1:-1])
        if tensor not in self._index:
            self._index[tensor] = len(self._tensors)
            self._tensors.append(tensor)
        return self._index[tensor]

    def tensors(self, views: Iterable[View]) -> tuple[int, ...]:
        return tuple(map(self.tensor, views))

    def returned(self, views: Iterable[View]) -> None:
        for view in views:
            if not view.shape:
                self._scalars[view.address].add((view.identity, view.dtype))

    def may_be_a_number(self, view: View) -> bool:
        """torch wraps a Python number in a tensor, unseen, and often where a freed tensor was."""
        wrapped = not view.shape and view.device == "cpu" and view.dtype in _SCALAR_TYPES
        return wrapped and (view.identity, view.dtype) not in self._scalars.get(view.address, ())

    def is_a_number(self, view: View) -> bool:
        return self.may_be_a_number(view) and self._dtype.get(view.address) != view.dtype


class _Converter:
    def __init__(self, dataflow: Dataflow) -> None:
        self.step = 0
        self._flow = dataflow
        self._storages = _Storages(dataflow.tensors)
        self._contexts: dict[int, _Context] = {}  # by span
        self._made_by: dict[int, int] = {}  # the operator that took each of autograd's numbers
        self._arguments: dict[str, int] = {}
        self._thread = -1
        self._place, self._numbers, self._numbers_used = -1, markers.UNKNOWN_NUMBERS, 0
        self._told: tuple[int, ...] = ()  # the operators that gave Python a value since the last place

    def add(self, node: Node) -> None:
        if node.name.startswith(markers.MARKER):
            self._marker(node)
        elif self.step >= markers.STEPS:
            return
        elif node.is_operator:
            self._operator(node, self._contexts.get(node.parent, _Context()))
        else:
            self._span(node, self._contexts.get(node.parent, _Context()))

    def _marker(self, node: Node) -> None:
        flow, storages, name = self._flow, self._storages, node.name
        self._thread = node.thread
        if name == markers.AT:
            self._place, self._numbers, self._numbers_used = node.values[0], node.values[1], 0
            self._told = ()
        elif name == markers.STEP_ENDED:
            self.step += 1
        elif name == markers.BATCH:
            batch = flow.batches[node.values[0]]
            batch.operator, batch.storage = len(flow.operators), storages.storage(node.inputs[0])
        elif name == markers.UNSEEN or node.effect == Effect.UNSEEN:
            self._outside(Effect.UNSEEN, ())
        elif name == markers.FOREIGN_CALL:
            self._outside(Effect.VISIBLE, (*storages.tensors(node.inputs), *self._recent_results()))
        elif name == markers.COMPILED_CALL:
            self._outside(Effect.VISIBLE, tuple(storages.tensors(node.inputs)))
        elif name == markers.GRADIENTS:
            flow.gradients += storages.tensors(node.inputs)
        elif name == markers.STRAY_GRADIENTS and len(node.inputs) == len(node.values):
            tensors = storages.tensors(node.inputs)
            flow.stray_gradients += zip(tensors[::2], tensors[1::2], strict=True)
        elif name in _STORAGE_LISTS:
            getattr(flow, _STORAGE_LISTS[name]).extend(set(map(storages.storage, node.inputs)))

    def _recent_results(self) -> list[int]:
        recent = self._flow.operators[-_RECENT_OPERATORS:]
        return [tensor for one in recent if one.name for tensor in one.creates[: one.results] or one.inputs]

    def _outside(self, effect: Effect, tensors: tuple[int, ...]) -> None:
        step = min(self.step, markers.STEPS - 1)
        self._flow.operators.append(Operator("", effect, step, self._place, inputs=tensors, writes=tensors))

    def _span(self, span: Node, outer: _Context) -> None:
        context, name = outer, span.name
        if span.effect == Effect.UNSEEN:
            self._outside(Effect.UNSEEN, ())
        if name.startswith(NODE_PREFIX):
            node = name.removeprefix(NODE_PREFIX)
            context = _Context(node, span.id, opaque=not _BUILT_IN_NODE.match(node))
        elif name == outer.node:
            role = Role.ACCUMULATES if name.endswith(ACCUMULATE_GRAD) else Role.NONE
            forward = self._made_by.get(span.sequences[0], -1) if span.sequences else -1
            if forward >= 0:
                self._flow.operators[forward].differentiated = True
            # The sums that follow the function, within the node, are the same forward's.
            self._contexts[span.parent] = outer._replace(forward=forward)
            context = outer._replace(forward=forward, role=role)
            if outer.opaque:
                self._outside(Effect.VISIBLE, self._storages.tensors(span.inputs))
        elif _REDUCER.match(name):
            context = outer._replace(role=Role.REDUCES)
        elif span.inputs and not name.startswith(ASYNCHRONOUS_SPANS):
            context = outer._replace(opaque=True)
            self._outside(Effect.VISIBLE, self._storages.tensors(span.inputs))
        self._contexts[span.id] = context

    def _operator(self, node: Node, context: _Context) -> None:
        flow, storages = self._flow, self._storages
        if node.name.startswith("profiler::"):
            return
        ours = bool(context.node) or node.thread == self._thread
        effect = effect_when_outermost(node)
        compiled = self._place >= 0 and flow.places[self._place].compiled
        if effect != Effect.VIEW and (context.opaque or compiled or not ours):
            effect = max(effect, Effect.VISIBLE)

        if effect == Effect.VISIBLE and node.tells_values:  # as in `x * float(loss)`
            if node.name in _TELLS_ITS_INPUT and ours and len(self._told) < _MOST_TOLD:
                self._told += (len(flow.operators),)
            else:
                self._numbers = markers.UNKNOWN_NUMBERS
        is_number = effect == Effect.VARYING and self._wraps_a_number(node)
        if is_number:
            effect, node.inputs = Effect.PURE, []

        given, inner = node.inputs, list(node.other_reads.values())
        if node.has_wrappers:
            given, inner = given + inner, []
        elif effect < Effect.VISIBLE:
            # Beyond its arguments, it can reach only autocast's cached weights. The rest are temporaries that
            # a kernel allocated unseen, where a freed tensor was.
            inner = [view for view in inner if view.dtype in _AUTOCAST_TYPES]
            node.writes = [view for view in node.writes if any(view.address == one.address for one in given)]
        numbers = [view for view in given if storages.may_be_a_number(view) and view not in node.writes]
        operator = Operator(
            name=node.name if ours else "",
            effect=effect,
            step=self.step,
            place=self._place,
            inputs=storages.tensors(view for view in given if view not in numbers),
            other_reads=storages.tensors(view for view in inner + numbers if not storages.is_a_number(view)),
            writes=storages.tensors(dict.fromkeys(node.writes)),
            arguments=self._argument_code(node, has_numbers=is_number or bool(numbers))
            if ours and not context.node
            else -1,
            node=context.node,
            node_run=context.node_run,
            forward=context.forward,
            records=bool(node.sequences),
            role=_role(node, context),
            told=self._told if is_number or numbers or _FLOAT.search(repr(node.values)) else (),
        )
        results = dict.fromkeys(view.address for view in node.outputs if view.address in node.creates)
        created = [*results, *(address for address in node.creates if address not in results)]
        operator.creates = tuple(storages.create(node.creates[address]) for address in created)
        operator.results = len(created) if node.has_wrappers else len(results)
        storages.returned(node.outputs)
        if ours and not context.node:
            self._made_by.update(dict.fromkeys(node.sequences, len(flow.operators)))
        flow.operators.append(operator)

    def _wraps_a_number(self, node: Node) -> bool:
        """`torch.tensor(10000.0)` at a line of the user's."""
        is_scalar = node.name == "aten::lift_fresh" and not any(view.shape for view in node.inputs)
        return is_scalar and self._place >= 0 and not self._flow.places[self._place].in_library

    def _argument_code(self, node: Node, *, has_numbers: bool) -> int:
        """The trace rounds a float to six places, so that is known no better than a wrapped number."""
        text = repr(node.values)
        if has_numbers or _FLOAT.search(text):
            if self._numbers == markers.UNKNOWN_NUMBERS:
                return -1
            self._numbers_used += 1
            text += f" {self._numbers} {self._numbers_used}"
        return self._arguments.setdefault(text, len(self._arguments))


def _role(node: Node, context: _Context) -> Role:
    if context.node.endswith(ACCUMULATE_GRAD) and node.name in _DDP_WITHOUT_A_SPAN:
        is_a_hooks = context.role == Role.ACCUMULATES
        return Role.NONE if is_a_hooks else Role.REDUCES
    return context.role if _KEEPS_GRADIENT.match(node.name) else Role.NONE
