"""Attention that is computed as separate operators: a batched product, a softmax, a batched product.

Between the two products every operator reads and writes the whole matrix of scores, which a fused kernel
never stores. Those operators and their gradients are the avoidable work. The products stay.
"""

import numpy as np

from tracekit.model.activity import Activity
from tracekit.model.arguments import per_args
from tracekit.model.arrays import count_until, marked, pick
from tracekit.model.columns import Array
from tracekit.model.terms import Mode, WorkKind
from tracekit.model.vocabulary import slow_math
from tracekit.summary.attribution import Attribution
from tracekit.summary.avoidable.rows import AvoidableRows, Reason, device_rows
from tracekit.summary.shapes import Inputs

# The share of that work which fusing saves. A GPU is limited there by memory traffic, which goes away. A
# CPU's fused kernel still computes the exponentials; `ddp-eager-attention` in the benchmarks checks it.
_SAVED_ON_GPU = 1.0
_SAVED_ON_CPU = 0.8


def attention_rows(activity: Activity) -> list[AvoidableRows]:
    calls, work = activity.calls, activity.work
    scores, softmax, values = _attention_calls(activity)
    if not len(softmax):
        return []
    opens, closes = calls.end[scores], calls.start[values]

    # A gradient belongs where its forward call was.
    forward = pick(Attribution(activity).forward, work.call)
    called_at = np.where(forward >= 0, calls.start[forward], work.launch)
    attention = count_until(opens, called_at) - 1
    inside = (called_at < pick(closes, attention)) & (work.kind != WorkKind.COMMUNICATION)

    saved_share = _SAVED_ON_GPU
    if activity.mode == Mode.CPU:
        saved_share = _SAVED_ON_CPU
        # The CPU's fused kernel has no dropout.
        draws = (calls.nearest_named(slow_math.RANDOM_MASK.match) >= 0)[activity.work_path]
        inside &= ~marked(attention[inside & draws], len(softmax))[attention]

    inputs = activity.trace.host.args[calls.row[softmax]]
    shapes = per_args(activity, inputs, lambda args: Inputs.of(args).shapes_text().partition(" ")[0], object)
    falls_back = (calls.nearest_named(slow_math.ATTENTION_FALLBACK.match) >= 0)[calls.path[softmax]]
    found = []
    for reason, of_reason in (
        (Reason.ATTENTION_FALLBACK, falls_back),
        (Reason.UNFUSED_ATTENTION, ~falls_back),
    ):
        rows = np.flatnonzero(inside & of_reason[attention])
        saved_ns = saved_share * (work.end[rows] - work.start[rows])
        detail = shapes[attention[rows]]
        found.append(device_rows(activity, reason, rows, saved_ns, detail, called_at=called_at[rows]))
    return found


def _attention_calls(activity: Activity) -> tuple[Array, Array, Array]:
    """The first product, the softmax and the second product of each attention, with no product between."""
    calls = activity.calls
    is_batched = calls.named(slow_math.BATCHED_PRODUCT.match)
    is_softmax = calls.named(slow_math.SOFTMAX.match) & calls.by_path("operator")
    if not (is_batched.any() and is_softmax.any()):
        none = np.zeros(0, np.int64)
        return none, none, none
    is_landmark = is_batched | is_softmax | calls.named(slow_math.OTHER_PRODUCT.match)
    is_landmark &= calls.paths.nearest_name(is_landmark)[calls.paths.parent] < 0  # not inside another
    landmarks = np.flatnonzero(is_landmark[calls.path[: calls.training]])
    path = calls.path[landmarks]
    first = np.flatnonzero(is_batched[path[:-2]] & is_softmax[path[1:-1]] & is_batched[path[2:]])
    return landmarks[first], landmarks[first + 1], landmarks[first + 2]
