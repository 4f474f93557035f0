"""Reads torch's execution trace, and folds each operator's inner calls into it.

The trace lists a node when it ends, so children come before their parent. It knows a storage only by its
address. Its JSON is not always valid, so each node is decoded by itself.
"""

import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import msgspec

from tracekit.model.dataflow import Effect
from tracekit.read.dataflow.schemas import schema_of
from tracekit_collectors.protocol.dataflow import NO_MEMORY

_HEAD = re.compile(rb'\s*\{\s*"id": (\d+), "name": "(.*?)", "ctrl_deps": (\d+),', re.DOTALL)
_NODE_END = re.compile(rb"\s*\},?\s*\Z")
ASYNCHRONOUS_SPANS = ("gloo:", "nccl:", "record_param_comms")
_NO_PARENT = 0
_LONGEST_LIST = 4096  # The observer leaves out the rest of a longer one.
_UNDEFINED = "Tensor(nullptr"
_NO_STORAGE = 0  # the address of a sparse or vmapped tensor
_PYTHON_DISPATCH = ("PythonSubclass", "PythonDispatchMode")
_EXPOSES = "aten::resolve_conj"  # what `tolist` and `numpy` call, where it is outermost
_MAKES_NEW_VALUES = re.compile(r"aten::(empty|new_empty|lift_fresh|resize_)")


class View(NamedTuple):
    address: int
    offset: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    dtype: str
    item_bytes: int
    device: str
    identity: int  # the address of the tensor itself


@dataclass(slots=True)
class Node:
    id: int
    parent: int
    name: str
    thread: int = 0
    is_operator: bool = False
    sequences: list[int] = field(default_factory=list)  # autograd's numbers
    values: list[Any] = field(default_factory=list)  # its arguments, with None for each tensor
    inputs: list[View] = field(default_factory=list)
    outputs: list[View] = field(default_factory=list)
    other_reads: dict[int, View] = field(default_factory=dict)  # by address, as `creates` is
    writes: list[View] = field(default_factory=list)
    creates: dict[int, View] = field(default_factory=dict)
    effect: Effect = Effect.PURE
    tells_values: bool = False  # whether it returns to Python something other than tensors
    has_wrappers: bool = False  # tensors such as DTensor, whose memory only the inner calls show


class _Arguments(msgspec.Struct):
    values: list[Any]
    shapes: list[Any]
    types: list[str]
    strides: list[Any]


class _Attribute(msgspec.Struct):
    name: str
    value: Any


class _Body(msgspec.Struct):
    inputs: _Arguments
    outputs: _Arguments
    attrs: list[_Attribute]


_decode = msgspec.json.Decoder(_Body).decode


def outermost_nodes(path: Path) -> tuple[list[Node], dict[str, list[int]]]:
    """The outermost operators, and the spans outside operators, in the order in which they began.

    With them come the ids of all spans, by name.
    """
    reader = _Reader()
    spans: defaultdict[str, list[int]] = defaultdict(list)
    waiting: defaultdict[int, list[Node]] = defaultdict(list)  # by parent
    ended: dict[int, int] = {}  # The nodes are written in the order in which they end.
    for text in _node_texts(path):
        node = reader.node(text)
        ended[node.id] = len(ended)
        inner = waiting.pop(node.id, [])
        if node.is_operator:
            _fold(node, inner)
            inner = []
        else:
            spans[node.name].append(node.id)
        waiting[node.parent] += [*inner, node]
    outermost = sorted((node for nodes in waiting.values() for node in nodes), key=lambda node: node.id)
    _mend_parents(outermost, ended)
    return outermost, spans


def _mend_parents(nodes: list[Node], ended: dict[int, int]) -> None:
    """An operator that raises, as checkpointing makes the last one of a layer do, is never written, and
    leaves the observer's stack one too deep. Later nodes then name a parent that has ended, or that one.
    """
    open_spans: defaultdict[int, list[int]] = defaultdict(list)  # by thread
    for node in nodes:
        around = open_spans[node.thread]
        while around and ended[around[-1]] < ended[node.id]:
            around.pop()
        if ended.get(node.parent, -1) < ended[node.id]:
            node.parent = around[-1] if around else _NO_PARENT
        if not node.is_operator and not node.name.startswith(ASYNCHRONOUS_SPANS):
            around.append(node.id)


def _node_texts(path: Path) -> Iterator[bytes]:
    with path.open("rb") as file:
        lines: list[bytes] = []
        for line in file:
            if line.strip() == b"{":
                lines = []
            lines.append(line)
            if _NODE_END.match(line) and _HEAD.match(text := b"".join(lines)):
                yield text.rstrip(b", \n")
                lines = []


class _Reader:
    def __init__(self) -> None:
        self._null = -1  # the address of tensors without memory

    def node(self, text: bytes) -> Node:
        head = _HEAD.match(text)
        assert head is not None
        node = Node(int(head[1]), int(head[3]), head[2].decode(errors="replace"))
        try:
            body = _decode(b"{" + text[head.end() :])
        except (msgspec.DecodeError, UnicodeDecodeError):
            node.effect = Effect.UNSEEN
            return node
        attributes = {attribute.name: attribute.value for attribute in body.attrs}
        node.thread, node.is_operator = attributes["tid"], bool(attributes.get("op_schema"))
        node.sequences = [attributes["seq_id"]] if attributes["seq_id"] >= 0 else []
        if node.name == NO_MEMORY:
            self._null = body.inputs.values[0][1]
        arguments = self._tensors(node, body.inputs)
        node.inputs = [view for views in arguments for view in views]
        node.outputs = [view for views in self._tensors(node, body.outputs) for view in views]
        given = zip(body.inputs.values, body.inputs.types, strict=True)
        node.values = [None if "Tensor(" in kind else value for value, kind in given]
        if node.is_operator:
            returns_tensors = any("Tensor(" in kind for kind in body.outputs.types)
            _apply_schema(node, attributes["op_schema"], arguments, returns_tensors=returns_tensors)
        return node

    def _tensors(self, node: Node, given: _Arguments) -> list[list[View]]:
        """For each argument, the tensors in it."""
        arguments = zip(given.values, given.shapes, given.strides, given.types, strict=True)
        return [
            list(self._views(node, value, shape, strides, iter(re.findall(r"Tensor\(([^)]*)", kind))))
            if "Tensor(" in kind and not kind.startswith(_UNDEFINED)
            else []
            for value, shape, strides, kind in arguments
        ]

    def _views(
        self, node: Node, value: Any, shape: Any, strides: Any, dtypes: Iterator[str]
    ) -> Iterator[View]:
        if not isinstance(value, list):
            return
        if not (len(value) == 6 and isinstance(value[0], int) and isinstance(value[5], str)):
            if len(value) >= _LONGEST_LIST:
                node.effect = Effect.UNSEEN
            for inner in zip(value, shape, strides, strict=False):
                yield from self._views(node, *inner, dtypes)
            return
        identity, address, offset, elements, item_bytes, device = value
        dtype = next(dtypes, "")
        if address == _NO_STORAGE:
            if not dtype.startswith("nullptr"):
                node.effect = max(node.effect, Effect.VISIBLE)
        elif address == self._null:
            node.has_wrappers |= elements > 0
        else:
            yield View(address, offset, tuple(shape), tuple(strides), dtype, item_bytes, device, identity)


def _apply_schema(node: Node, text: str, arguments: list[list[View]], *, returns_tensors: bool) -> None:
    schema = schema_of(node.name, text)
    named = dict(zip(schema.names, node.values, strict=False))
    node.writes = [view for at, views in enumerate(arguments) if at in schema.written for view in views]
    effect = Effect.PURE
    if "nested" in node.name:  # The observer drops the operators on a nested tensor.
        effect = Effect.UNSEEN
    elif not node.name.startswith(("aten::", "prim", "profiler::")) or node.name == "aten::set_":
        effect, node.writes = Effect.VISIBLE, [*node.inputs, *node.outputs]
    elif "running_mean" in named and (named.get("training") or named.get("use_input_stats")):
        statistics = [arguments[schema.names.index(name)] for name in ("running_mean", "running_var")]
        node.writes += [view for views in statistics for view in views]  # The schema does not admit to this.
    elif schema.is_random or named.get("dropout_p") or named.get("dropout"):
        effect = Effect.VARYING
    node.effect = max(node.effect, effect)
    node.tells_values = schema.tells_values and not (returns_tensors or schema.written)
    if not schema.reads:
        node.values += [(view.shape, view.strides, view.dtype) for view in node.inputs]
        node.inputs = []


def _fold(node: Node, inner: list[Node]) -> None:
    given = {view.address for view in node.inputs}
    node.has_wrappers |= any(child.has_wrappers or child.name in _PYTHON_DISPATCH for child in inner)
    for child in inner:
        node.sequences += child.sequences
        node.effect = max(node.effect, child.effect)
        for view in (*child.inputs, *child.other_reads.values()):
            if view.address not in node.creates and view.address not in given:
                node.other_reads.setdefault(view.address, view)
        if node.has_wrappers:
            node.values.append((child.name, child.values) if child.is_operator and child.inputs else None)
        node.writes += [view for view in child.writes if view.address not in node.creates]
        node.creates |= {address: view for address, view in child.creates.items() if address not in given}
    for view in node.outputs:
        # What looks new may be the inside of a tensor that we cannot see into.
        may_be_inside = node.has_wrappers or node.effect >= Effect.VISIBLE
        if may_be_inside and view.address not in node.creates:
            node.writes += [view] if node.effect >= Effect.VISIBLE else []
        elif view.address not in given or node.name == "aten::lift_fresh":
            node.creates[view.address] = view
    # A kernel allocates its result unseen, so the calls that fill it seem to use an older storage.
    node.other_reads = {at: view for at, view in node.other_reads.items() if at not in node.creates}
    node.writes = [view for view in node.writes if view.address not in node.creates]


def effect_when_outermost(node: Node) -> Effect:
    if node.tells_values or node.name == _EXPOSES:
        return max(node.effect, Effect.VISIBLE)
    if _MAKES_NEW_VALUES.match(node.name):
        return max(node.effect, Effect.VARYING)
    if node.effect <= Effect.VARYING and not (node.writes or node.creates):
        return Effect.VIEW
    return node.effect
