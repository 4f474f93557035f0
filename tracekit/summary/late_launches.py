"""For which kernels one file's GPU stood idle, because the host had not yet launched them."""

import numpy as np

from tracekit.model.activity import Activity
from tracekit.model.arrays import count_until, group, pick, sum_by
from tracekit.model.columns import Array, Columns
from tracekit.model.segments import Segments
from tracekit.model.terms import Mode, Owner

# A compiled graph's own time comes first, then that of the span around the kernel, and then the launch.
_PIECES_BEFORE_LAUNCH = 2


class LateLaunches(Columns):
    step: Array
    key: Array  # in the file's KernelKeys
    runs: Array  # those before which the GPU stood idle
    exposed_ns: Array  # that idle time, as far as the host spent it in the calls that launch it


def late_launches(activity: Activity, segments: Segments, key: Array) -> LateLaunches:
    """`key` is that of each piece of work."""
    work = activity.work
    in_dispatch = segments.exposed & (segments.owner == Owner.OPERATOR) & (activity.mode == Mode.GPU)
    idle = np.flatnonzero(in_dispatch)
    next_work = count_until(work.start, segments.start[idle])
    launching_piece = pick(activity.thread.index_at(work.launch), next_work)
    just_before = segments.piece[idle] >= launching_piece - _PIECES_BEFORE_LAUNCH
    idle_before = sum_by(next_work[just_before], segments.length[idle[just_before]], len(work) + 1)[:-1]

    late = np.flatnonzero(idle_before)
    step = activity.work_step[late]
    row, first = group(step, key[late])
    return LateLaunches(
        step=step[first],
        key=key[late][first],
        runs=np.bincount(row, minlength=len(first)),
        exposed_ns=sum_by(row, idle_before[late], len(first)),
    )
