"""Operators that compute what has been computed before, found by value numbering.

Each storage has a number for its contents. Equal operators on equal contents give equal contents. Whatever
we cannot vouch for gets a number of its own, and so equals nothing.
"""

from collections import defaultdict
from collections.abc import Hashable
from itertools import count

from tracekit.model.dataflow import Dataflow, Effect, Operator, Tensor
from tracekit.summary.needless.causes import causing_lines, common_module
from tracekit.summary.needless.liveness import Liveness
from tracekit.summary.needless.waste import Waste, Wastes, Why, is_judged


def repeated(flow: Dataflow, live: Liveness) -> Wastes:
    alike = _equal_operators(flow)
    reusable = _reusable(flow, {index for same in alike if len(same) > 1 for index in same})
    has_backward = {index for index, operator in enumerate(flow.operators) if operator.differentiated}
    found: dict[int, Why] = {}
    original_of: dict[int, int] = {}
    for same in alike:
        own = [one for one in same if is_judged(flow.operators[one]) and live.needed[one] and one in reusable]
        if not own:
            continue
        if flow.operators[same[-1]].step > 0 and has_backward.isdisjoint(own):
            found |= dict.fromkeys(own, Why.SAME_EVERY_STEP)
        else:
            kept = next((one for one in own if one in has_backward), own[0])
            original_of |= dict.fromkeys(own, kept)
            found |= dict.fromkeys(set(own) - {kept}, Why.SAME_IN_STEP)
    # In a loop, one call runs both an original and its repeats, and is their cause all the same.
    in_loops = {
        original
        for index, original in original_of.items()
        if index != original
        and flow.place_of(flow.operators[index]).stack == flow.place_of(flow.operators[original]).stack
    }
    lines = causing_lines(flow, found, neutral=in_loops)
    groups = defaultdict(list)
    for index, why in found.items():
        groups[why, lines[index][:1]].append(index)
    wastes = {
        index: Waste(why, lines=lines[index], detail=module)
        for (why, _), group in groups.items()
        if _is_the_users_to_change(flow, group)
        for module in [common_module(flow, group)]
        for index in group
    }
    return wastes | _shared_backward(flow, wastes, original_of)


def _shared_backward(flow: Dataflow, wastes: Wastes, original_of: dict[int, int]) -> Wastes:
    """A repeat's backward goes with it, if the same backward pass also runs through the original."""
    passes: dict[int, int] = {}  # by operator of the backward pass
    number = 0
    for index, operator in enumerate(flow.operators):
        if operator.forward >= 0 and is_judged(operator):
            passes[index] = number
        elif operator.name and not operator.node:
            number += 1
    ran = {(flow.operators[index].forward, number) for index, number in passes.items()}
    return {
        index: wastes[forward]
        for index, number in passes.items()
        if (forward := flow.operators[index].forward) in wastes and (original_of.get(forward), number) in ran
    }


def _is_the_users_to_change(flow: Dataflow, group: list[int]) -> bool:
    """A library's model builds its own masks and tables. The user can only call a whole layer less often."""
    operators = [flow.operators[index] for index in group]
    reads = {storage for operator in operators for storage in flow.storages(operator.inputs)}
    return not (reads.isdisjoint(flow.parameters) and all(flow.place_of(one).in_library for one in operators))


def _reusable(flow: Dataflow, candidates: set[int]) -> set[int]:
    """Those whose results could be kept: no other operator changes them, as it does an accumulator of zeros.

    A change to state that was there before, such as a running mean, is never the same twice.
    """
    changed = set(flow.exposed)
    for index, operator in enumerate(flow.operators):
        if index not in candidates:
            changed.update(flow.storages(operator.writes))
    return {
        index
        for index in candidates
        if changed.isdisjoint(flow.storages(flow.operators[index].creates, flow.operators[index].writes))
        and len(
            {flow.tensors[one].device for one in flow.operators[index].inputs + flow.operators[index].creates}
        )
        <= 1
    }


def _equal_operators(flow: Dataflow) -> list[list[int]]:
    contents = _Contents(flow)
    by_key: dict[Hashable, tuple[int, list[int]]] = {}
    told: dict[int, Hashable] = {}  # what each visible operator was given
    step = 0
    for index, operator in enumerate(flow.operators):
        if operator.step != step:  # An optimizer that has not stepped here may do so in any other step.
            step = operator.step
            contents.forget(flow.trained)
            # The next batch may come, unseen, to the address of one that was freed.
            contents.forget(list(set(flow.private_inputs).difference(flow.private)))
        if operator.effect == Effect.UNSEEN:
            contents.forget_all()
        if operator.effect == Effect.VIEW:
            continue
        number = contents.new_number()
        if operator.effect == Effect.VISIBLE and len(operator.inputs) == 1:
            told[index] = _key(flow, operator, contents)
        if operator.effect == Effect.PURE and operator.arguments >= 0:
            key = (_key(flow, operator, contents), *(told.get(one, number) for one in operator.told))
            number, same = by_key.setdefault(key, (number, []))
            same.append(index)
        contents.written_by(operator, number)
    return [same for _, same in by_key.values()]


def _key(flow: Dataflow, operator: Operator, contents: "_Contents") -> Hashable:
    inputs = [flow.tensors[tensor] for tensor in operator.inputs]
    results = [flow.tensors[tensor] for tensor in operator.creates[: operator.results]]
    layouts = tuple((one.offset, one.shape, one.strides, one.dtype, one.device) for one in inputs + results)
    return operator.name, operator.arguments, layouts, tuple(map(contents.of, inputs))


class _Contents:
    def __init__(self, flow: Dataflow) -> None:
        self._flow = flow
        self.new_number = count().__next__
        self._exposed = set(flow.exposed)
        private = (*flow.private, *flow.private_inputs)
        self._known: dict[int, Hashable] = {storage: self.new_number() for storage in private}
        self._created: dict[int, Tensor] = {}

    def of(self, tensor: Tensor) -> Hashable:
        made = self._created.get(tensor.storage, tensor)
        # What does not fit the allocation is a tensor that came, unseen, to a freed address.
        fits = made.dtype == tensor.dtype and tensor.end <= made.end
        if not fits or tensor.storage in self._exposed or tensor.storage not in self._known:
            return self.new_number()
        return self._known[tensor.storage]

    def written_by(self, operator: Operator, number: int) -> None:
        for position, index in enumerate((*operator.writes, *operator.creates)):
            tensor = self._flow.tensors[index]
            if position >= len(operator.writes):
                self._created[tensor.storage] = tensor
            elif tensor.storage not in self._known:
                continue
            self._known[tensor.storage] = (number, position)

    def forget(self, storages: list[int]) -> None:
        self._known.update((one, self.new_number()) for one in storages if one in self._known)

    def forget_all(self) -> None:
        self.forget(list(self._known))
