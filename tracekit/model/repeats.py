"""The iterations of a trace that marks none, found in the order of the training thread's calls.

A model's layers repeat too. But the outermost loop holds the rarest calls, and leaves no part of the model's
pass outside itself.
"""

import numpy as np

from tracekit.model.arrays import group, is_among, marked, name_passes, pick, sum_by
from tracekit.model.calls import OUTSIDE_THE_MODEL, Calls
from tracekit.model.columns import Array, Columns
from tracekit.model.nesting import enclosing
from tracekit.model.trace import Trace
from tracekit.model.vocabulary.warm_up import is_model_operator

_LEAST_REPEATS = 3
_LEAST_KINDS_OF_CALL = 5  # a loop of fewer is rather one over tensors, as in an optimizer
_MOST_TRIED = 16  # of the counts with which calls occur, the rarest first
# Calls that the loop never makes may hold this share of the work. More is another part of the program.
_MOST_FOREIGN_SHARE = 0.1
# What follows the loop may hold this share of one repeat's work. A model's head, after its layers, has more.
_MOST_TRAILING_SHARE = 0.25


class _Sequence(Columns):
    """Outermost operators, and launches outside any, in order."""

    name: Array  # for a launch, that of its kernel
    end: Array
    work_ns: Array  # of the kernels that it launched; without a GPU, its own time


def ends_of_repeats(trace: Trace, calls: Calls, launches: Array) -> Array | None:
    """When each repeat of the outermost loop ends; None if the trace is not mainly one loop."""
    sequence = _sequence(trace, calls, launches)
    if not len(sequence):
        return None
    code, first = group(sequence.name)
    counts = np.bincount(code)
    for count in np.unique(counts[counts >= _LEAST_REPEATS])[:_MOST_TRIED]:
        anchors = np.flatnonzero(code == np.argmax(counts == count))
        usual = _usual_repeat(code, anchors)
        if usual is None or len(np.unique(usual)) < _LEAST_KINDS_OF_CALL:
            continue
        bounds, loop_end = _bounds(code, anchors, usual)
        is_foreign = ~marked(code[anchors[0] : anchors[-1]], len(first))[code]
        if len(bounds) >= _LEAST_REPEATS and _is_outermost(trace, sequence, is_foreign, bounds, loop_end):
            return np.asarray(np.maximum.accumulate(sequence.end)[bounds - 1])
    return None


def _sequence(trace: Trace, calls: Calls, launches: Array) -> _Sequence:
    device, count = trace.device, len(calls.row)
    call_of_row = np.full(len(trace.host), -1)
    call_of_row[calls.row] = np.arange(count)
    launch = pick(call_of_row, launches)
    launched = np.flatnonzero(launch >= 0)
    is_outermost = (calls.by_path("operator") & (calls.outer_operator[calls.paths.parent] < 0))[calls.path]
    operator = enclosing(calls.parent, is_outermost, launch[launched])

    name = calls.name.copy()
    name[launch[launched]] = device.name[launched]
    caller = np.where(operator >= 0, operator, launch[launched])
    work_ns = sum_by(caller, (device.end - device.start)[launched], count)
    is_kept = (is_outermost | marked(caller, count)) & ~is_among(calls.scope, OUTSIDE_THE_MODEL)[calls.path]
    kept = np.flatnonzero(is_kept[: calls.training])
    return _Sequence(
        name=name[kept],
        end=calls.end[kept],
        work_ns=(work_ns if len(device) else calls.end - calls.start)[kept],
    )


def _usual_repeat(code: Array, anchors: Array) -> Array | None:
    """The calls from one anchor to the next, if most such stretches hold the same ones."""
    sums = np.append(0, np.cumsum(code.astype(np.int64) ** 2))
    kind, first = group(np.diff(anchors), np.diff(sums[anchors]))
    sizes = np.bincount(kind)
    if sizes.max() <= len(kind) / 2:
        return None
    example = first[sizes.argmax()]
    return code[anchors[example] : anchors[example + 1]]


def _bounds(code: Array, anchors: Array, usual: Array) -> tuple[Array, int]:
    """The position after each whole repeat, and that at which the calls stop following the loop.

    An anchor may lie anywhere in a repeat. If the trace opens as the loop goes on, a repeat begins there.
    Otherwise set-up came first, and a repeat ends where the last one does.
    """
    before, after = code[: anchors[0]], code[anchors[-1] :]
    followed = _common_start(after, usual)
    opens_with_loop = len(before) < len(usual) and _common_start(before[::-1], usual[::-1]) == len(before)
    from_anchor = len(usual) - len(before) if opens_with_loop else followed
    # Counted back from the next anchor, so that a repeat keeps any calls that only it makes.
    bounds = np.maximum(anchors[1:] - (len(usual) - from_anchor), anchors[:-1] + 1)
    if followed >= from_anchor:
        bounds = np.append(bounds, anchors[-1] + from_anchor)
    return bounds, int(anchors[-1] + followed)


def _common_start(one: Array, other: Array) -> int:
    count = min(len(one), len(other))
    return int(np.argmax(np.append(one[:count] != other[:count], True)))


def _is_outermost(trace: Trace, sequence: _Sequence, is_foreign: Array, bounds: Array, loop_end: int) -> bool:
    work_ns = sequence.work_ns
    repeat_ns = np.median(np.diff(np.cumsum(work_ns)[bounds - 1]))
    foreign_share = work_ns[is_foreign].sum() / max(work_ns.sum(), 1)
    return bool(
        foreign_share <= _MOST_FOREIGN_SHARE
        and work_ns[loop_end:].sum() <= _MOST_TRAILING_SHARE * repeat_ns
        and not name_passes(trace.names, sequence.name[is_foreign], is_model_operator).any()
    )
