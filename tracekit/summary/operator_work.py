"""How much work one file's operators were given in each step, as far as their recorded inputs tell."""

from dataclasses import dataclass
from math import prod

import numpy as np

from tracekit.model.activity import Activity
from tracekit.model.arrays import group, is_among, per_name, pick, sum_by
from tracekit.model.columns import Array, Columns
from tracekit.model.nesting import enclosing
from tracekit.model.terms import Phase, WorkKind
from tracekit.summary.flop_counts import count
from tracekit.summary.shapes import Inputs


@dataclass
class OperatorWork(Columns):
    """One row for each step, operator and phase. Loading data and saving checkpoints are left out."""

    step: Array
    name: Array  # the innermost operator; for a kernel without one, the kernel
    phase: Array
    calls: Array
    size: Array  # of all the calls: FLOPs where there is a formula, else input elements; 0 without shapes
    device_ns: Array


def operator_work(activity: Activity) -> OperatorWork:
    calls, work = activity.calls, activity.work
    trains = ~is_among(activity.work_phase, (Phase.DATA, Phase.CHECKPOINT))
    piece = np.flatnonzero((work.kind != WorkKind.COMMUNICATION) & (activity.work_step >= 0) & trains)
    operator_call = enclosing(calls.parent, calls.by_path("operator")[calls.path], work.call[piece])

    # A piece of work without an operator counts as a call of its own.
    call_of_piece, first = group(np.where(operator_call >= 0, operator_call, -1 - piece))
    call_ns = sum_by(call_of_piece, (work.end - work.start)[piece], len(first))
    piece, operator_call = piece[first], operator_call[first]
    name = np.where(operator_call >= 0, pick(calls.name, operator_call), work.name[piece])
    arguments = pick(activity.trace.host.args, pick(calls.row, operator_call))

    step, phase = activity.work_step[piece], activity.work_phase[piece]
    row, first = group(step, name, phase)
    return OperatorWork(
        step=step[first],
        name=per_name(activity.names, name[first], str),
        phase=phase[first],
        calls=np.bincount(row, minlength=len(first)),
        size=np.bincount(row, _sizes(activity, name, arguments), len(first)),
        device_ns=sum_by(row, call_ns, len(first)),
    )


def _sizes(activity: Activity, name: Array, arguments: Array) -> Array:
    """The size of each call, worked out once for each distinct operator and set of arguments."""
    code, first = group(name, arguments)
    sizes = [
        _size(activity.names[one_name], Inputs.of(activity.trace.args[one])) if one >= 0 else 0
        for one_name, one in zip(name[first].tolist(), arguments[first].tolist(), strict=True)
    ]
    return np.asarray(np.array(sizes, float)[code])


def _size(operator: str, inputs: Inputs) -> float:
    if not inputs.dims:
        return 0
    if counted := count(operator, inputs):
        return counted.flops
    elements = 0.0
    for index in range(len(inputs.dims)):
        try:
            elements += prod(map(float, inputs.shape(index)))
        except ValueError:  # a scalar, or a list of tensors
            continue
    return elements if np.isfinite(elements) else 0
