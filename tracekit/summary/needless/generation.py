"""Generation without a cache: each pass is given all the tokens of the one before, and one more."""

from itertools import pairwise

from tracekit.model.dataflow import Batch, Dataflow
from tracekit.summary.needless.causes import parting_lines
from tracekit.summary.needless.positions import power_of_length
from tracekit.summary.needless.waste import Waste, Wastes, Why, is_judged, time_share

_FEWEST_PASSES = 3


def uncached_generation(flow: Dataflow) -> Wastes:
    passes = [one for one in flow.batches if one.extends and one.operator < len(flow.operators)]
    passes = [one for one in passes if flow.operators[one.operator].step == 0]
    if len(passes) < _FEWEST_PASSES:
        return {}
    found = {}
    lines = _calling_lines(flow, passes)
    # The last pass of a sequence is taken to have as many operators as the others.
    usual = min(
        (after.operator - one.operator for one, after in pairwise(passes) if after.length > one.length),
        default=0,
    )
    for one in passes:
        for index in range(one.operator, min(one.operator + usual, len(flow.operators))):
            operator = flow.operators[index]
            power = power_of_length(flow, operator, one.rows, one.length)
            if power and is_judged(operator) and not operator.node:
                share = time_share(flow, operator, one.rows * one.length, 1 - 1 / one.length)
                found[index] = Waste(Why.NO_CACHE, share, lines, f"{len(passes)} passes")
    return found


def _calling_lines(flow: Dataflow, passes: list[Batch]) -> tuple[int, ...]:
    """Where the loop calls the model: the stack parts there from that of the code between two passes."""
    first = flow.place_of(flow.operators[passes[0].operator])
    between = (flow.place_of(one) for one in flow.operators[passes[0].operator : passes[1].operator])
    outside = next((place for place in between if place.module < 0), first)
    return parting_lines(first.stack, outside.stack)[:1]
