"""When one file's device ran each pipeline stage's forward and backward of each microbatch."""

import re

import numpy as np

from tracekit.model.activity import Activity
from tracekit.model.arrays import (
    codes_of,
    count_before,
    group,
    is_among,
    max_by,
    min_by,
    position_in,
    strings,
)
from tracekit.model.columns import Array, Columns
from tracekit.model.messages import SMALLEST_PASS_SHARE
from tracekit.model.terms import Phase, WorkKind
from tracekit.model.vocabulary.frameworks import MICROBATCH_SPANS
from tracekit.model.vocabulary.roles import POINT_TO_POINT
from tracekit.summary.collectives import CollectiveRows

_SMALLEST_ACTIVATION = 64  # bytes; a smaller message holds a loss or a shape


class MicrobatchRows(Columns):
    step: Array
    stage: Array  # -1 where the trace does not name it
    microbatch: Array
    action: Array  # F, B, or I and W for a split backward
    start: Array
    end: Array


def microbatch_rows(activity: Activity, collectives: CollectiveRows) -> MicrobatchRows:
    compute = np.flatnonzero((activity.work.kind == WorkKind.COMPUTE) & (activity.work_step >= 0))
    for pattern in MICROBATCH_SPANS:
        span_name = activity.calls.nearest_named(pattern.match)[activity.work_path[compute]]
        annotated = span_name >= 0
        if annotated.any():
            return _from_annotations(activity, compute[annotated], span_name[annotated], pattern)
    return _from_sends(activity, compute, collectives)


def _from_annotations(
    activity: Activity, compute: Array, span_name: Array, pattern: re.Pattern[str]
) -> MicrobatchRows:
    """`compute` are rows of work, and `span_name` names the annotation under which each was launched."""
    step = activity.work_step[compute]
    pass_of_row, first = group(step, span_name)
    matches = [pattern.match(activity.names[name]) for name in span_name[first]]
    passes = [match.groupdict() for match in matches if match]
    return MicrobatchRows(
        step=step[first],
        stage=np.array([int(one.get("stage", -1)) for one in passes]),
        microbatch=np.array([int(one["microbatch"]) for one in passes]),
        action=strings([one["action"] for one in passes]),
        start=min_by(pass_of_row, activity.work.start[compute], len(first)),
        end=max_by(pass_of_row, activity.work.end[compute], len(first)),
    )


def _from_sends(activity: Activity, compute: Array, collectives: CollectiveRows) -> MicrobatchRows:
    """Without annotations: a stage runs at most one forward and one backward between two messages."""
    work = activity.work
    in_a_pass = is_among(activity.work_phase[compute], (Phase.FORWARD, Phase.BACKWARD))
    compute = compute[in_a_pass & _is_pipelined(activity, collectives)]
    step, phase = activity.work_step[compute], activity.work_phase[compute]
    posted = np.sort(collectives.launch[np.isin(collectives.kind, POINT_TO_POINT)])
    messages_before = count_before(posted, work.launch[compute])
    pass_of_row, first = group(step, messages_before, phase)
    step, phase = step[first], phase[first]

    busy_ns = np.bincount(pass_of_row, work.end[compute] - work.start[compute], len(first))
    real = busy_ns > SMALLEST_PASS_SHARE * max_by(phase, busy_ns, len(Phase))[phase]
    return MicrobatchRows(
        step=step[real],
        stage=np.full(real.sum(), -1),
        microbatch=position_in(codes_of(step[real], phase[real])),
        action=np.where(phase[real] == Phase.FORWARD, "F", "B").astype(object),
        start=min_by(pass_of_row, work.start[compute], len(first))[real],
        end=max_by(pass_of_row, work.end[compute], len(first))[real],
    )


def _is_pipelined(activity: Activity, collectives: CollectiveRows) -> bool:
    """A stage passes activations one way and gradients back.

    A ring only ever does both at once, and a loss that is sent to one rank is tiny and gets no answer.
    """
    tiny = (collectives.bytes >= 0) & (collectives.bytes < _SMALLEST_ACTIVATION)
    is_message = np.isin(collectives.kind, POINT_TO_POINT) & ~tiny & (collectives.step >= 0)
    kinds = set(collectives.kind[is_message])
    if kinds <= {"send_recv"}:
        return False
    is_inference = not (activity.work_phase == Phase.BACKWARD).any()
    several_per_step = is_message.sum() > len(activity.markers)
    return len(kinds) > 1 or bool(is_inference and several_per_step)
