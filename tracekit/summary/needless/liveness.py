"""Which operators are needed? One pass from the last to the first, as in a compiler's liveness analysis.

A storage is needed if a needed operator reads it later, or if it outlives the steps. An operator is needed
if it has a visible effect, or writes to a needed storage. Any read counts for the whole storage, and a write
in place never ends a need, so views and partial writes can only make more work needed.
"""

from collections import defaultdict

from tracekit.model.dataflow import Dataflow, Effect, Operator, Role, Tensor

_CLEARS = ("aten::zero_", "aten::_foreach_zero_")


class Liveness:
    def __init__(self, flow: Dataflow) -> None:
        self.stray = _unread_stray_gradients(flow)
        self.needed = [False] * len(flow.operators)
        self.needed_results: set[int] = set()  # the storages that were needed when they were created
        self.kept = {*flow.alive, *flow.exposed}  # storages that anything may read

        created = {storage for one in flow.operators for storage in flow.storages(one.creates)}
        older = {tensor.storage for tensor in flow.tensors} - created
        # torch may hold an older storage out of Python's sight. A gradient is known to be alive or not.
        wanted = self.kept | older.difference(flow.storages(tuple(flow.gradients)))
        cleared: defaultdict[int, set[Tensor]] = defaultdict(set)  # zeroed before they are next read
        unseen_follows = False  # Work that we cannot see may read all that comes before it.
        for index in reversed(range(len(flow.operators))):
            operator = flow.operators[index]
            if operator.effect == Effect.VIEW or self.serves_stray(flow, operator):
                continue
            written = [flow.tensors[tensor] for tensor in operator.writes]
            if operator.name in _CLEARS and operator.effect == Effect.PURE:
                self.needed[index] = True
                for tensor in written:
                    if tensor.storage not in flow.exposed:
                        cleared[tensor.storage].add(tensor)
                continue
            if (
                operator.role == Role.ACCUMULATES
                and written
                and all(one in cleared[one.storage] for one in written)
            ):
                continue
            if operator.effect == Effect.UNSEEN:
                unseen_follows = True
                cleared.clear()
            results = flow.storages(operator.creates)
            self.needed_results.update(results if unseen_follows else wanted.intersection(results))
            changes_wanted = any(tensor.storage in wanted for tensor in written)
            is_visible = operator.effect >= Effect.VISIBLE or unseen_follows or operator.differentiated
            if is_visible or changes_wanted or not wanted.isdisjoint(results):
                self.needed[index] = True
                for storage in flow.storages(operator.inputs, operator.other_reads, operator.writes):
                    wanted.add(storage)
                    if operator.role != Role.ACCUMULATES:
                        cleared.pop(storage, None)

    def serves_stray(self, flow: Dataflow, operator: Operator) -> bool:
        """Whether it only keeps, or copies for DDP, a gradient that nothing reads."""
        if operator.role == Role.NONE or operator.effect >= Effect.VISIBLE:
            return False
        tensors = (*operator.inputs, *operator.writes, *operator.creates)
        return any(region(flow.tensors[tensor]) in self.stray for tensor in tensors)


def region(tensor: Tensor) -> tuple[int, int, int]:
    return tensor.storage, tensor.offset, tensor.elements


def _unread_stray_gradients(flow: Dataflow) -> set[tuple[int, int, int]]:
    """The regions of the gradients that only autograd and DDP touch, of parameters that nothing writes.

    They pile up for ever, or go through DDP's all-reduce, and so would count as needed.
    """
    written = {storage for one in flow.operators for storage in flow.storages(one.writes)}
    if any(operator.effect == Effect.UNSEEN for operator in flow.operators):
        return set()
    out_of_sight = written.union(flow.exposed)
    by_storage: defaultdict[int, set[Tensor]] = defaultdict(set)
    parameter_of = {}
    for parameter, gradient in flow.stray_gradients:
        tensor = flow.tensors[gradient]
        by_storage[tensor.storage].add(tensor)
        parameter_of[tensor] = flow.tensors[parameter].storage
    used = {parameter_of[one] for storage in flow.exposed for one in by_storage.get(storage, ())}
    for operator in flow.operators:
        if operator.role == Role.NONE and operator.effect != Effect.VIEW and operator.name not in _CLEARS:
            for read in (flow.tensors[tensor] for tensor in (*operator.inputs, *operator.other_reads)):
                used.update(
                    parameter_of[one] for one in by_storage.get(read.storage, ()) if one.overlaps(read)
                )
    used |= out_of_sight
    return {region(one) for one, parameter in parameter_of.items() if parameter not in used}
