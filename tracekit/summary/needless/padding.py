"""Work on positions that a mask, `padding_idx` or `ignore_index` rules out."""

from bisect import bisect_right
from collections import defaultdict
from dataclasses import dataclass

from tracekit.model.dataflow import Batch, Dataflow, Effect
from tracekit.summary.needless.positions import power_of_length
from tracekit.summary.needless.waste import Waste, Wastes, Why, time_share

_BY_TRUST = ("mask", "padding_idx", "ignore_index", "tokens")
_COMPARISONS = ("aten::ne", "aten::eq", "aten::gt", "aten::lt", "aten::ge")
_LEAST_PADDING = 0.05  # of the positions. Real rows can end in the same token, or begin with token 0.
_NEAREST_BATCHES = 4  # An operator belongs to one of the batches just before it, or to the next.


@dataclass(frozen=True)
class Padding:
    """Means over the batches of one shape."""

    source: str  # what rules the positions out: one of `_BY_TRUST`
    rows: int
    length: int
    longest: float
    real: float  # the mean length of a row
    longest_squared: float
    real_squared: float

    def kept(self, power: int) -> tuple[float, float]:
        """The share of the work that is left with padding to the longest row, and with none."""
        longest, real = (self.longest, self.real) if power == 1 else (self.longest_squared, self.real_squared)
        return longest / self.length**power, real / self.length**power


def padded_work(flow: Dataflow) -> tuple[Wastes, Wastes, list[Padding]]:
    """What padding to the longest row would save, what packing would save beyond that, and the batches."""
    paddings = _paddings(flow)
    batches = [one for one in flow.batches if one.kind != "positions" and one.length > 1]
    starts = [batch.operator for batch in batches]
    lines = {shape: _causing_lines(flow, shape) for shape in paddings}
    updated = {*flow.trained, *flow.optimizer_state}
    to_longest, to_none = {}, {}
    for index, operator in enumerate(flow.operators if paddings else ()):
        computes = operator.effect != Effect.VIEW and operator.name.startswith("aten::")
        if operator.step or not computes or operator.role or _is_update(flow, index, updated):
            continue
        after = bisect_right(starts, operator.forward if operator.forward >= 0 else index)
        near = [*reversed(batches[max(after - _NEAREST_BATCHES, 0) : after]), *batches[after : after + 1]]
        for shape in ((batch.rows, batch.length) for batch in near):
            if power := power_of_length(flow, operator, *shape):
                if shape in paddings:
                    longest, real = paddings[shape].kept(power)
                    rows = shape[0] * shape[1]
                    to_longest[index] = Waste(
                        Why.PADDING, time_share(flow, operator, rows, 1 - longest), lines[shape]
                    )
                    to_none[index] = Waste(
                        Why.UNEVEN_ROWS, time_share(flow, operator, rows, longest - real), lines[shape]
                    )
                break
    return to_longest, to_none, list(paddings.values())


def _is_update(flow: Dataflow, index: int, updated: set[int]) -> bool:
    """A weight can have a batch's shape by chance. Outside any module, work on one is the optimizer's."""
    operator = flow.operators[index]
    outside = not operator.node and not operator.records and flow.place_of(operator).module < 0
    is_flat = all(len(flow.tensors[one].shape) <= 2 for one in (*operator.inputs, *operator.creates))
    return outside and (is_flat or not updated.isdisjoint(flow.storages(operator.inputs)))


def _paddings(flow: Dataflow) -> dict[tuple[int, int], Padding]:
    compared = {
        flow.tensors[operator.inputs[0]].shape
        for operator in flow.operators
        if operator.name in _COMPARISONS
        and operator.inputs
        and "int" in flow.tensors[operator.inputs[0]].dtype
    }
    by_shape: defaultdict[tuple[int, int], defaultdict[str, list[Batch]]] = defaultdict(
        lambda: defaultdict(list)
    )
    for batch in flow.batches:
        shape = (batch.rows, batch.length)
        # A run of one token is padding only if the model looks for it.
        if batch.real and batch.rows * batch.length and (batch.kind != "tokens" or shape in compared):
            by_shape[shape][batch.kind].append(batch)
    found = {}
    for shape, by_kind in by_shape.items():
        candidates = (_mean(kind, by_kind[kind]) for kind in _BY_TRUST if kind in by_kind)
        padding = next((one for one in candidates if one.real < (1 - _LEAST_PADDING) * one.length), None)
        if padding is not None:
            found[shape] = padding
    return found


def _mean(source: str, batches: list[Batch]) -> Padding:
    rows, count = batches[0].rows, len(batches)
    return Padding(
        source=source,
        rows=rows,
        length=batches[0].length,
        longest=sum(one.longest for one in batches) / count,
        real=sum(one.real for one in batches) / count / rows,
        longest_squared=sum(one.longest**2 for one in batches) / count,
        real_squared=sum(one.squares for one in batches) / count / rows,
    )


def _causing_lines(flow: Dataflow, shape: tuple[int, int]) -> tuple[int, ...]:
    """The tokenizer's line, the line that gave the rows their length, and the one that takes the batch."""
    batches = [one for one in flow.batches if (one.rows, one.length) == shape and one.kind != "positions"]
    batch = next((one for one in batches if one.kind in ("tokens", "padding_idx")), batches[0])
    origin: tuple[int, ...] = ()
    storage = batch.storage
    for operator in reversed(flow.operators[: batch.operator]):
        if operator.effect != Effect.VIEW and storage in flow.storages(operator.creates):
            origin = flow.place_of(operator).stack[-1:]
            sources = [flow.tensors[one] for one in operator.inputs if shape[1] in flow.tensors[one].shape]
            if not sources:
                break
            storage = sources[0].storage
    taker = flow.place_of(flow.operators[min(batch.operator, len(flow.operators) - 1)]).stack[-1:]
    pads = sorted(flow.setup_lines.get("pads", []), key=lambda line: _distance(flow, line, origin))
    return tuple(dict.fromkeys((*flow.setup_lines.get("fixed_length", [])[:2], *pads[:1], *origin, *taker)))


def _distance(flow: Dataflow, line: int, origin: tuple[int, ...]) -> tuple[bool, int]:
    site, other = flow.site(line), flow.site(origin[0] if origin else line)
    return site.file != other.file, abs(site.line - other.line)
