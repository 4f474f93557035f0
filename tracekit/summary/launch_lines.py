"""The lines of the user's code that launched one file's device work."""

from dataclasses import dataclass

import numpy as np

from tracekit.model.activity import Activity
from tracekit.model.arrays import group, max_by, pick, sum_by
from tracekit.model.columns import Array, Columns
from tracekit.model.terms import Mode, Owner, Phase, WorkKind
from tracekit.summary.attribution import Attribution


@dataclass
class KernelLines(Columns):
    """Kernels and copies whose line is known."""

    step: Array
    key: Array  # in the file's KernelKeys
    phase: Array
    trains: Array  # whether it is part of a backward pass or of the optimizer's step
    line: Array  # of Sites
    time_ns: Array


def kernel_lines(activity: Activity, key: Array) -> KernelLines:
    """`key` is that of each piece of work. Backward work goes to the line of its forward call."""
    work, code = activity.work, activity.user_code
    line = np.full(len(work), -1)
    if len(code.lines):
        forward = pick(Attribution(activity).forward, work.call)
        call = np.where(forward >= 0, forward, work.call)
        line = code.line_at(pick(activity.calls.start, call))
    known = np.flatnonzero((line >= 0) & (activity.work_step >= 0) & (work.kind != WorkKind.COMMUNICATION))
    step, phase = activity.work_step[known], activity.work_phase[known]
    trains = (phase == Phase.BACKWARD) | (activity.calls.scope == Owner.OPTIMIZER)[activity.work_path[known]]
    row, first = group(step, key[known], phase, trains, line[known])
    return KernelLines(
        step=step[first],
        key=key[known][first],
        phase=phase[first],
        trains=trains[first],
        line=code.site_of(line[known][first]),
        time_ns=sum_by(row, (work.end - work.start)[known], len(first)),
    )


def collective_lines(activity: Activity, rows: Array) -> Array:
    """The Site of each of these rows of `activity.work`."""
    code, waits = activity.user_code, activity.host_waits
    line = code.line_at(activity.work.launch[rows])
    if activity.mode == Mode.CPU:
        # gloo's launch is too short for a sample, but a wait for it that costs anything is not.
        awaited = waits.work >= 0
        wait_ends = max_by(waits.work[awaited], waits.end[awaited] - 1, len(activity.work))
        waiting_line = code.line_at(wait_ends[rows])
        line = np.where(waiting_line >= 0, waiting_line, line)
    return code.site_of(line)
