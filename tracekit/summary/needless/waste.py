"""The verdict on one operator of the first inspected step."""

from typing import NamedTuple

from tracekit.model.dataflow import Dataflow, Effect, Operator
from tracekit.model.terms import Term

PRODUCTS = frozenset({"aten::linear", "aten::addmm", "aten::mm", "aten::matmul"})

# A product reads its weights however few its rows. That takes as long as computing about this many rows.
_ROWS_PER_WEIGHT_READ = {"cpu": 24, "cuda": 200}


class Why(Term):
    UNREAD_RESULT = 0
    UNREAD_ROWS = 1
    STRAY_GRADIENTS = 2  # of parameters that no optimizer holds
    DISCARDED_BACKWARD = 3  # through a part of the graph whose gradients are cleared unread
    DISCARDED_GRADIENTS = 4  # of weights alone: the backward pass has to go through their layers
    SAME_IN_STEP = 5
    SAME_EVERY_STEP = 6
    NO_CACHE = 7  # generation that runs each earlier position again
    PADDING = 8  # beyond the batch's longest row
    UNEVEN_ROWS = 9  # the padding that is left, which only packing removes
    INPUT_GRADIENT = 10  # through frozen layers, to an input whose gradient nothing reads


KINDS = {
    "unused_compute": (
        Why.UNREAD_RESULT,
        Why.UNREAD_ROWS,
        Why.STRAY_GRADIENTS,
        Why.DISCARDED_BACKWARD,
        Why.DISCARDED_GRADIENTS,
        Why.INPUT_GRADIENT,
    ),
    "repeated_compute": (Why.SAME_IN_STEP, Why.SAME_EVERY_STEP, Why.NO_CACHE),
    "padding": (Why.PADDING, Why.UNEVEN_ROWS),
}


class Waste(NamedTuple):
    why: Why
    share: float = 1.0  # of the operator's time
    lines: tuple[int, ...] = ()  # those that cause it, the likeliest first
    detail: str = ""  # what a finding may quote


Wastes = dict[int, Waste]  # by operator


def is_judged(operator: Operator) -> bool:
    """Forward code inside a backward node is recomputation, which has a finding of its own."""
    recomputes = bool(operator.node) and operator.records
    return operator.step == 0 and operator.effect in (Effect.PURE, Effect.VARYING) and not recomputes


def time_share(flow: Dataflow, operator: Operator, rows: int, share_of_rows: float) -> float:
    """How much of its time the operator saves with that share fewer of its rows."""
    if operator.name not in PRODUCTS or not operator.inputs:
        return share_of_rows
    device = flow.tensors[operator.inputs[0]].device.partition(":")[0]
    return share_of_rows * rows / (rows + _ROWS_PER_WEIGHT_READ.get(device, _ROWS_PER_WEIGHT_READ["cuda"]))
