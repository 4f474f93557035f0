"""A linear layer that is run on all positions, of which only some are read: logits, as a rule.

The demand is followed back through operators that treat each row by itself, up to the layer and no further.
The layers before it mix positions, or cannot be told to skip any.
"""

from collections import defaultdict

from tracekit.model.dataflow import Dataflow, Effect, Operator, Tensor
from tracekit.summary.needless.causes import common_module, parting_lines
from tracekit.summary.needless.liveness import Liveness
from tracekit.summary.needless.waste import PRODUCTS, Waste, Wastes, Why, is_judged, time_share

_KEEP_ROWS = {"to", "contiguous", "clone", "reshape", "div", "mul", "tanh", "log_softmax", "softmax"}
_REDUCE_ROWS = {"gather", "logsumexp", "argmax"}
_PICK_ROWS = {"index", "index_select"}
_MOST_READ = 0.75  # Dropping the last position for a causal loss, and the like, is not worth a change.


def unread_rows(flow: Dataflow, live: Liveness) -> Wastes:
    readers = defaultdict(list)  # by storage, in the forward pass
    for index, operator in enumerate(flow.operators):
        if live.needed[index] and not (operator.node and operator.effect == Effect.PURE):
            for storage in set(flow.storages(operator.inputs, operator.other_reads, operator.writes)):
                readers[storage].append(index)
    demand = _Demand(flow, live, readers)
    found: Wastes = {}
    for index, operator in enumerate(flow.operators):
        if operator.name in PRODUCTS and is_judged(operator) and not operator.node and live.needed[index]:
            found |= _of_product(flow, demand, index)
    by_storage = {flow.storages(flow.operators[index].creates)[0]: waste for index, waste in found.items()}
    for index, operator in enumerate(flow.operators):
        if operator.forward >= 0 and is_judged(operator):
            forward = flow.operators[operator.forward]
            picks = forward.effect == Effect.VIEW and forward.inputs
            waste = by_storage.get(flow.storages(forward.inputs)[0]) if picks else found.get(operator.forward)
            if waste is not None:
                found[index] = waste
    return found


def _of_product(flow: Dataflow, demand: "_Demand", index: int) -> Wastes:
    operator = flow.operators[index]
    if operator.results != 1 or len(flow.tensors[operator.creates[0]].shape) < 2:
        return {}
    result = flow.tensors[operator.creates[0]]
    followers: list[int] = []
    share, picker = demand.of(operator, followers)
    if not 0 < share <= _MOST_READ or picker is None:
        return {}
    rows = result.elements // result.shape[-1]
    lines = parting_lines(flow.place_of(operator).stack, flow.place_of(picker).stack)
    detail = f"{share:.0%} of the rows of {common_module(flow, [index]) or operator.name}"
    waste = Waste(Why.UNREAD_ROWS, 1 - share, lines, detail)
    return dict.fromkeys(followers, waste) | {
        index: waste._replace(share=time_share(flow, operator, rows, 1 - share))
    }


class _Demand:
    def __init__(self, flow: Dataflow, live: Liveness, readers: dict[int, list[int]]) -> None:
        self._flow, self._live, self._readers = flow, live, readers
        self._last_unseen = max(
            (at for at, one in enumerate(flow.operators) if one.effect == Effect.UNSEEN), default=-1
        )

    def of(self, maker: Operator, followers: list[int], depth: int = 0) -> tuple[float, Operator | None]:
        """The share of the result's rows that is read, and an operator that reads only some.

        The operators that are run on all rows on the way are added to `followers`.
        """
        flow = self._flow
        made = flow.tensors[maker.creates[0]]
        if made.storage in self._live.kept or self._last_unseen >= 0 or depth > len(_KEEP_ROWS):
            return 1, None
        shares: dict[tuple[Tensor, int], float] = {}
        picker = None
        for index in self._readers.get(made.storage, ()):
            reader = flow.operators[index]
            views = [flow.tensors[one] for one in reader.inputs if flow.tensors[one].storage == made.storage]
            if not views or made.storage in flow.storages(reader.other_reads):
                return 1, None
            name = reader.name.removeprefix("aten::")
            is_plain = (
                reader.effect == Effect.PURE
                and reader.results == 1
                and flow.tensors[reader.inputs[0]] == views[0]
            )
            for view in views:
                has_rows = (
                    view.shape[-1:] == made.shape[-1:] or maker.name.removeprefix("aten::") in _REDUCE_ROWS
                )
                if not has_rows:
                    return 1, None
                share, key = view.elements / made.elements, (view, -1)
                if (
                    is_plain
                    and name in _PICK_ROWS
                    and _picks_whole_rows(view, flow.tensors[reader.creates[0]])
                ):
                    share, key = flow.tensors[reader.creates[0]].elements / made.elements, (view, index)
                elif is_plain and _goes_by_row(name, reader):
                    wanted, further = self.of(reader, followers, depth + 1)
                    if wanted < 1:
                        share, key, picker = share * wanted, (view, index), picker or further
                        followers.append(index)
                shares[key] = share
                picker = picker or (reader if share < 1 else None)
        return min(sum(shares.values()), 1), picker


def _goes_by_row(name: str, reader: Operator) -> bool:
    return name in _REDUCE_ROWS or (name in _KEEP_ROWS and len(reader.inputs) == 1)


def _picks_whole_rows(source: Tensor, result: Tensor) -> bool:
    return len(result.shape) > 1 and result.shape[-1] == source.shape[-1]
