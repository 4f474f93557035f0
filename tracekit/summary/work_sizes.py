"""How much each piece of work was given to do, as far as its operator's recorded inputs tell."""

from collections.abc import Callable

import numpy as np

from tracekit.model.arrays import group, marked, pick
from tracekit.model.columns import Array
from tracekit.model.nesting import enclosing
from tracekit.model.terms import WorkKind
from tracekit.model.vocabulary.host_time import makes_many_views, only_makes_a_view
from tracekit.summary.attribution import Attribution
from tracekit.summary.flop_counts import count
from tracekit.summary.shapes import Inputs


def work_sizes(attribution: Attribution) -> dict[str, Array]:
    """`kernels`, `runs`, `size`, `flops` and `bytes`, as `Cells` describes them, for each piece of work."""
    calls, work = attribution.calls, attribution.activity.work
    call = np.where(work.kind != WorkKind.COMMUNICATION, work.call, -1)
    innermost = enclosing(calls.parent, calls.by_path("operator")[calls.path], call)
    # A piece of work without an operator counts as a run of its own.
    first_pieces = group(np.where(innermost >= 0, innermost, -1 - np.arange(len(work))))[1]
    runs = marked(first_pieces, len(work)) & (work.kind != WorkKind.COMMUNICATION)

    def measured(call: Array, measure: Callable[[str, Inputs], float]) -> Array:
        """Worked out once for each distinct operator and set of arguments."""
        name, arguments = pick(calls.name, call), pick(attribution.args, call)
        code, first = group(name, arguments)
        names, args = attribution.activity.names, attribution.activity.trace.args
        distinct = zip(name[first].tolist(), arguments[first].tolist(), strict=True)
        sizes = [measure(names[one], Inputs.of(args[inputs])) if one >= 0 else 0 for one, inputs in distinct]
        return np.asarray(np.array(sizes, float)[code])

    def shared_out(call: Array, measure: Callable[[str, Inputs], float]) -> Array:
        """Among the pieces of each call, by their durations."""
        duration = work.end - work.start
        call_ns = np.bincount(call + 1, duration)[call + 1]
        return np.asarray(measured(call, measure) * duration / np.maximum(call_ns, 1))

    return {
        "kernels": marked(group(work.row)[1], len(work)),
        "runs": runs,
        "size": measured(innermost, _size) * runs,
        "flops": shared_out(attribution.product, _flops),
        "bytes": shared_out(pick(attribution.operator, call), _bytes),
    }


def _flops(operator: str, inputs: Inputs) -> float:
    counted = count(operator, inputs)
    return counted.flops if counted else 0


def _size(operator: str, inputs: Inputs) -> float:
    return _flops(operator, inputs) or sum(inputs.elements())


def _bytes(operator: str, inputs: Inputs) -> float:
    return 0 if only_makes_a_view(operator) or makes_many_views(operator) else inputs.bytes()
