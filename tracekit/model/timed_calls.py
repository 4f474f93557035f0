"""Finds the inspected operators in the timed steps.

Both have the same operators in the same order. The nth call of an operator from one kind of backward node,
or from none, is the same call in each step.
"""

from collections import defaultdict

import numpy as np

from tracekit.model.arrays import count_until, group, pick
from tracekit.model.calls import Calls
from tracekit.model.columns import Array
from tracekit.model.dataflow import NODE_PREFIX, Dataflow, Effect
from tracekit.model.intervals import Intervals
from tracekit.model.step_bounds import Markers

# A loop may run a little longer in one step. With counts further apart than this, the steps are not alike.
_MOST_UNEQUAL = 1.5


class PlacedCalls(Intervals):
    place: Array  # in `Dataflow.places`
    is_python: Array  # whether it is no operator, but the time between two of one place


class TimedCalls:
    """The timed steps' outermost operators that compute, each with its inspected `operator` or -1.

    `places` holds the calls outside backward whose place is known, views included.
    """

    def __init__(self, calls: Calls, markers: Markers, flow: Dataflow) -> None:
        self.flow, names = flow, calls.names
        inspected = defaultdict(list)
        for index, known_one in enumerate(flow.operators):
            if known_one.step == 0 and known_one.name:
                inspected[known_one.name, known_one.node and NODE_PREFIX + known_one.node].append(index)
        known = {name for name, _ in inspected}
        is_operator = calls.named(lambda name: name in known or name.startswith("aten::"))
        is_outermost = is_operator & (calls.paths.nearest_name(is_operator)[calls.paths.parent] < 0)
        call = np.flatnonzero(is_outermost[calls.path[: calls.training]])
        step = markers.index_at(calls.start[call])
        call, step = call[step >= 0], step[step >= 0]
        name, node = (
            calls.name[call],
            calls.nearest_named(lambda name: name.startswith(NODE_PREFIX))[calls.path[call]],
        )

        operator, is_exact = np.full(len(call), -1), np.zeros(len(call), bool)
        code, first = group(step, name, node)
        in_groups = np.split(np.argsort(code, kind="stable"), np.cumsum(np.bincount(code))[:-1])
        for one, own in zip(first.tolist(), in_groups, strict=False):
            same = inspected.get((names[name[one]], names[node[one]] if node[one] >= 0 else ""), [])
            if 1 / _MOST_UNEQUAL <= len(same) / len(own) <= _MOST_UNEQUAL:
                operator[own] = np.array(same)[np.arange(len(own)) * len(same) // len(own)]
                is_exact[own] = len(same) == len(own)

        place = pick(np.array([one.place for one in flow.operators], np.int64), operator)
        self.places = _places(calls.start[call], calls.end[call], np.where(is_exact & (node < 0), place, -1))

        is_view = np.array([one.effect == Effect.VIEW for one in flow.operators], bool)
        computes = ~pick(is_view, operator, False)
        self.operator: Array = operator[computes]
        self.start: Array = calls.start[call[computes]]
        self.end: Array = calls.end[call[computes]]

    def operator_at(self, times: Array) -> Array:
        """The inspected operator that was running at each time, or -1."""
        latest = count_until(self.start, times) - 1
        return np.where(times < pick(self.end, latest, 0), pick(self.operator, latest), -1)

    def operators_around(self, times: Array) -> tuple[Array, Array]:
        """The inspected operators before and after each time; the same one twice where it was running."""
        latest = count_until(self.start, times) - 1
        following = np.where(times < pick(self.end, latest, 0), latest, latest + 1)
        return pick(self.operator, latest), np.append(self.operator, -1)[following]


def _places(start: Array, end: Array, place: Array) -> PlacedCalls:
    """Each call is followed by the Python up to the next, which has a place if both have the same."""
    cuts = np.column_stack([start, end]).ravel()
    between = np.where(place == np.append(place[1:], -1), place, -1)
    places = np.column_stack([place, between]).ravel()[:-1]
    calls = PlacedCalls(cuts[:-1], cuts[1:], places, is_python=np.arange(len(places)) % 2 == 1)
    return calls.take(places >= 0)
