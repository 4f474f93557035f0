"""One file's copies and fills, by direction."""

import numpy as np

from tracekit.model.activity import Activity
from tracekit.model.arguments import number_in, per_args
from tracekit.model.arrays import group, is_among, per_name, sum_by
from tracekit.model.columns import Array, Columns
from tracekit.model.nesting import flatten
from tracekit.model.terms import Owner, Phase, WorkKind
from tracekit.model.trace import Argument
from tracekit.model.vocabulary.comm_calls import MOVING_INPUTS
from tracekit.model.vocabulary.kernel_names import copy_direction

_DIRECTIONS = {
    "HtoD": "host_to_device",
    "DtoH": "device_to_host",
    "DtoD": "device_to_device",
    "PtoP": "peer_to_peer",
    "fill": "fill",
}


class CopyRows(Columns):
    step: Array
    direction: Array
    host_memory: Array  # `pageable`, `pinned` or ''
    line: Array  # the Site in the user's code that launched it, or NO_SITE
    calls: Array
    device_ns: Array
    exposed_ns: Array  # with no kernel running; time in several copies at once goes to one of them
    size_bytes: Array
    sized: Array  # how many of the calls have a recorded size
    sized_ns: Array  # and their time
    side_stream_ns: Array  # the time of those on another stream than the one that computes most
    launched_ns: Array  # the time of those whose launch was recorded
    offloading_ns: Array  # and of those among them that move the model's own tensors, and no batch


def _direction(name: str) -> str:
    return _DIRECTIONS.get(copy_direction(name), "other")


def _host_memory(name: str) -> str:
    return next((kind for kind in ("pageable", "pinned") if kind in name.lower()), "")


def _compute_queue(activity: Activity) -> int:
    work = activity.work
    queue, first = group(work.queue)
    compute_ns = sum_by(queue, (work.end - work.start) * (work.kind == WorkKind.COMPUTE), len(first))
    return int(work.queue[first[compute_ns.argmax()]]) if len(first) else -1


def copy_rows(activity: Activity) -> CopyRows:
    rows = np.flatnonzero((activity.work.kind == WorkKind.MEMORY) & (activity.work_step >= 0))
    work, step = activity.work.take(rows), activity.work_step[rows]
    # A batch is uploaded before backward, and FSDP moves one only under a span of its own.
    offloads = is_among(activity.work_phase[rows], (Phase.BACKWARD, Phase.OPTIMIZER))
    calls = activity.calls
    moves_parameters = (calls.scope == Owner.FSDP) & (calls.nearest_named(MOVING_INPUTS.match) < 0)
    offloads |= moves_parameters[activity.work_path[rows]]
    size = per_args(activity, activity.trace.device.args[work.row], number_in(Argument.BYTES), float)
    duration = work.end - work.start
    sized = ~np.isnan(size)

    pieces, copy = flatten(work.start, work.end)
    hidden = np.zeros(len(pieces), np.int64)
    if len(pieces):
        kernels = activity.busy(WorkKind.COMPUTE) | activity.busy(WorkKind.COMMUNICATION)
        hidden = kernels.covered(pieces.start, pieces.end)
    exposed = sum_by(copy, pieces.end - pieces.start - hidden, len(rows))

    line = activity.user_code.line_at(work.launch)
    codes, first = group(step, work.name, line)
    count = len(first)
    return CopyRows(
        step=step[first],
        direction=per_name(activity.names, work.name[first], _direction),
        host_memory=per_name(activity.names, work.name[first], _host_memory),
        line=activity.user_code.site_of(line[first]),
        calls=np.bincount(codes, minlength=count),
        device_ns=sum_by(codes, duration, count),
        exposed_ns=sum_by(codes, exposed, count),
        size_bytes=np.bincount(codes, weights=np.nan_to_num(size), minlength=count),
        sized=sum_by(codes, sized, count),
        sized_ns=sum_by(codes, duration * sized, count),
        side_stream_ns=sum_by(codes, duration * (work.queue != _compute_queue(activity)), count),
        launched_ns=sum_by(codes, duration * (work.call >= 0), count),
        offloading_ns=sum_by(codes, duration * offloads, count),
    )
