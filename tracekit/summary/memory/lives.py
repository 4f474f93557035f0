"""Each block of the inspected steps: when it lives, what it is for, and whether it grows with the batch."""

import re
from functools import cached_property

import numpy as np

from tracekit.model.allocations import Category
from tracekit.model.arrays import marked, max_by, pick, strings
from tracekit.model.columns import Array
from tracekit.model.dataflow import GLOO_THREAD, Dataflow, Memory, Operator, Place, Role
from tracekit.model.terms import Phase

CATEGORIES = list(Category)  # A category's code is its place here.
_BY_OWNER = {category.value: code for code, category in enumerate(CATEGORIES)}
_UNPACKS = re.compile(r"FSDP::all_gather_copy_out|FullyShardedDataParallel\._(pre_|\w+_prefetch)")
_EXCHANGES = re.compile(r"c10d::|_c10d_functional::|fsdp::")
_GATHERS = re.compile(r".*all_?gather")
_OVERWRITES = re.compile(r"aten::(copy_|_foreach_copy_|split_with_sizes_copy|cat|_chunk_cat)\Z")


class Flow:
    """What the operators tell of themselves and of their storages, whatever the device."""

    def __init__(self, flow: Dataflow) -> None:
        self.dataflow, operators = flow, flow.operators
        self.step: Array = np.array([one.step for one in operators])
        self.forward: Array = np.array([one.forward for one in operators])
        self.in_node: Array = np.array([bool(one.node) for one in operators])
        self.recomputes: Array = _recomputes(operators)
        self.differentiates: Array = self.in_node & ~self.recomputes
        last_node = np.zeros(self.step.max() + 1, int)
        last_node[self.step[self.in_node]] = np.flatnonzero(self.in_node)
        number, last = np.arange(len(operators)), last_node[self.step]
        self.follows_backward: Array = (last > 0) & (number > last)

        accumulating = [one for one in operators if one.role == Role.ACCUMULATES]
        self.accumulated = {at for one in accumulating for at in flow.storages(one.inputs)}
        # A parameter's first gradient is kept as it is. A later one is added to that, and is a temporary.
        kept = (one.inputs if one.name == "aten::detach" else one.creates for one in accumulating)
        self.gradients = set(flow.storages(tuple(flow.gradients), *kept))
        self.weights = {*flow.weights, *flow.parameters}
        self.exchanged, self.gathered = self._exchanged(_EXCHANGES), self._exchanged(_GATHERS)
        self.of_model = self._of_model()
        for one in operators:  # DeepSpeed puts each parameter together from the pieces that it has gathered.
            if one.name == "aten::cat" and self.gathered.issuperset(flow.storages(one.inputs)):
                self.gathered.update(flow.storages(one.creates))

    def place_of(self, number: int) -> Place:
        """Backward has its forward's place. So has recomputation on a GPU, whose Python is not followed."""
        flow, one = self.dataflow, self.dataflow.operators[number]
        if not self.recomputes[number] or one.place < 0 or (own := flow.places[one.place]).module < 0:
            return flow.place_of(one)
        # Below a library's module, the user's innermost line would be the call of `backward`.
        return self._first_places.get(own.module, own) if own.in_library else own

    @cached_property
    def _first_places(self) -> dict[int, Place]:
        """By module."""
        return {place.module: place for place in reversed(self.dataflow.places)}

    def _exchanged(self, pattern: "re.Pattern[str]") -> set[int]:
        flow = self.dataflow
        collectives = (
            one for one in flow.operators if _EXCHANGES.match(one.name) and pattern.match(one.name)
        )
        return {at for one in collectives for at in flow.storages(one.inputs, one.writes, one.creates)}

    def _of_model(self) -> set[int]:
        """The storages whose size follows from the model alone: all that is computed from nothing else."""
        flow, tensors = self.dataflow, self.dataflow.tensors
        found = {*self.weights, *flow.trained, *flow.optimizer_state, *self.gradients, *self.accumulated}
        like_weights: set[int] = set()
        of_batch: set[int] = set()
        for one in flow.operators:
            written = set(flow.storages(one.writes))
            read = {tensors[at].storage for at in one.inputs if tensors[at].shape}
            if _EXCHANGES.match(one.name):
                found.update([] if found.isdisjoint(read) else flow.storages(one.inputs, one.creates))
            elif read - written and read - written <= found:
                found.update(flow.storages(one.creates), written if _OVERWRITES.match(one.name) else ())
            elif one.creates:
                # Autocast copies a weight within the operator, and backward makes a gradient of its shape.
                source = flow.operators[one.forward] if one.forward >= 0 else one
                shapes = [sorted(tensors[at].shape) for at in source.inputs if tensors[at].storage in found]
                made = one.creates if one.node and not one.records else one.creates[one.results :]
                like_weights.update(tensors[at].storage for at in made if sorted(tensors[at].shape) in shapes)
                of_batch.update(flow.storages(one.creates) if read else ())
        # FSDP allocates unseen, so a gathered weight may bear the number of an activation that lay there.
        return (found - (of_batch - self.gradients - self.accumulated)) | like_weights


def _recomputes(operators: list[Operator]) -> Array:
    """In a backward node, all from the first to the last operator that autograd records."""
    bounds: dict[int, list[int]] = {}
    for number, one in enumerate(operators):
        if one.node and one.records:
            bounds.setdefault(one.node_run, [number, number])[1] = number
    found = np.zeros(len(operators), bool)
    for first, last in bounds.values():
        found[first : last + 1] = True
    return found


class Lives:
    """The arrays have one row per block. A block is alive from the event `made` until just before `freed`."""

    def __init__(self, flow: Flow, memory: Memory) -> None:
        self.flow, self.memory, blocks = flow, memory, memory.blocks
        self.events = len(memory.time_ns)
        self.event_operator: Array = np.array(memory.operator)
        self.size: Array = np.array([one.size_bytes for one in blocks], np.int64)
        self.made: Array = np.array([one.made for one in blocks], int)
        self.freed: Array = np.array([one.freed if one.freed >= 0 else self.events for one in blocks], int)
        self.operator: Array = pick(self.event_operator, self.made)
        tensors = flow.dataflow.tensors
        self.storage: Array = np.array(
            [tensors[one.tensor].storage if one.tensor >= 0 else -1 for one in blocks]
        )
        self.owner: Array = np.array([_BY_OWNER.get(one.owner, -1) for one in blocks], int)
        self.span: Array = strings([one.span for one in blocks])
        self.span[self._in_closure()] = ""
        self.phase: Array = np.select(
            [self.in_span(r"Optimizer\."), self.made_by(flow.in_node), self.made_by(~flow.follows_backward)],
            [Phase.OPTIMIZER, Phase.BACKWARD, Phase.FORWARD],
            Phase.OTHER,
        )
        self.category: Array = self._categories()
        in_a_pass = (self.phase <= Phase.BACKWARD) & (self.span == "") & ~self.among(flow.of_model)
        may_grow = self.is_a(Category.ACTIVATIONS, Category.TEMPORARIES, Category.COMMUNICATION)
        self.grows_with_batch: Array = np.where(
            self.owner >= 0, self.is_a(Category.ACTIVATIONS), in_a_pass & may_grow
        )

    def _in_closure(self) -> Array:
        """Lightning and L-BFGS run forward and backward inside `optimizer.step`, ahead of the update."""
        in_optimizer, in_node = self.in_span(r"Optimizer\."), self.made_by(self.flow.in_node)
        call = np.cumsum((self.span == "") & ~in_node)  # equal within a call: blocks are in order of making
        closure_end = max_by(call[in_optimizer & in_node], self.made[in_optimizer & in_node], len(call) + 1)
        return np.asarray(in_optimizer & (self.made <= closure_end[call]))

    def made_by(self, operators: Array) -> Array:
        return pick(operators, self.operator, False)

    def among(self, storages: set[int]) -> Array:
        return np.isin(self.storage, list(storages))

    def in_span(self, pattern: "str | re.Pattern[str]") -> Array:
        return np.isin(self.span, [name for name in set(self.span) if re.match(pattern, name)])

    def is_a(self, *categories: Category) -> Array:
        return np.asarray(
            marked(np.array(list(map(CATEGORIES.index, categories))), len(CATEGORIES))[self.category]
        )

    def first_event(self, operator: Array) -> Array:
        """The first one in or after each operator."""
        return np.searchsorted(self.event_operator, operator)

    def level(self, chosen: Array, made: Array | None = None, freed: Array | None = None) -> Array:
        """What the chosen blocks take after each event, with their own lives or with others."""
        made, freed = self.made if made is None else made, self.freed if freed is None else freed
        return self.steps(made[chosen], freed[chosen], self.size[chosen])

    def steps(self, first: Array, end: Array, size: Array) -> Array:
        """The sum, after each event, of sizes that each last from one event until just before another."""
        change = np.zeros(self.events + 1, np.int64)
        np.add.at(change, first.clip(0), size)
        np.subtract.at(change, np.maximum(end, first).clip(0), size)
        return np.cumsum(change)[:-1]

    def _categories(self) -> Array:
        flow = self.flow
        in_backward = np.append(np.flatnonzero(flow.differentiates[self.event_operator]), self.events + 1)
        is_saved = self.freed >= in_backward[np.searchsorted(in_backward, self.made)]
        computes_forward = (self.phase == Phase.FORWARD) | self.made_by(flow.recomputes)
        in_a_pass, of_model = self.phase <= Phase.BACKWARD, self.among(flow.of_model)
        last_step = self.first_event(np.searchsorted(flow.step, flow.step.max()))
        is_kept = (self.made < last_step) & (self.freed == self.events)
        rules = {
            Category.GATHERED: self.in_span(_UNPACKS)
            | (self.among(flow.gathered) & of_model & in_a_pass & (self.span == "")),
            Category.GRADIENTS: self.among(flow.gradients),
            Category.OTHER: is_kept,
            Category.ACTIVATIONS: computes_forward & is_saved & (self.span == ""),
            Category.COMMUNICATION: self.in_span(f"FSDP::|FullySharded|{GLOO_THREAD}")
            | self.among(flow.exchanged),
        }
        inferred = np.select(
            list(rules.values()), list(map(CATEGORIES.index, rules)), CATEGORIES.index(Category.TEMPORARIES)
        )
        return np.where(self.owner >= 0, self.owner, inferred)
