"""The rows in which avoidable work is kept. Each names the cell of the account that holds it."""

import numpy as np

from tracekit.model.activity import Activity
from tracekit.model.arrays import group, sum_by
from tracekit.model.columns import Array, Columns
from tracekit.model.segments import Segments
from tracekit.model.terms import Term
from tracekit.summary.cells import Account

ON_DEVICE = -1  # stands for the owner of device work, which in a CPU trace is compute


class Reason(Term):
    """Why the work is avoidable."""

    RECOMPUTATION = 0
    REPEATED_REDUCTION = 1  # of gradients that a later microbatch adds to
    REPEATED_GATHER = 2  # of parameters that an earlier microbatch had gathered
    BARRIER = 3
    OBJECT_GATHER = 4
    UNFUSED_ATTENTION = 5  # written out by the model
    ATTENTION_FALLBACK = 6  # unfused inside `scaled_dot_product_attention`
    FLOAT32 = 7
    TF32 = 8
    MISALIGNED = 9
    LAYOUT = 10
    CPU_UPDATE = 11  # an optimizer's compute, much of which fusing it would remove
    FLOAT64 = 12
    SECOND_REDUCTION = 13  # by hand, of the gradients that DDP has reduced


class AvoidableRows(Columns):
    step: Array
    reason: Array
    cell: Array  # in the account; until the rows are summed, the piece of work or the segment
    owner: Array  # of host time, or ON_DEVICE
    line: Array  # the Site in the user's code, or NO_SITE
    detail: Array  # what a finding may quote, such as shapes; often ''
    time_ns: Array
    saved_ns: Array  # how much of that time the change would remove


def device_rows(
    activity: Activity,
    reason: Reason,
    rows: Array,
    saved_ns: Array | None = None,
    detail: Array | None = None,
    called_at: Array | None = None,
) -> AvoidableRows:
    """For some rows of `activity.work`. By default all their time is saved, and their launch has the line."""
    work = activity.work
    time_ns = work.end[rows] - work.start[rows]
    return AvoidableRows(
        step=activity.work_step[rows],
        reason=np.full(len(rows), reason, np.int8),
        cell=rows,
        owner=np.full(len(rows), ON_DEVICE, np.int8),
        line=activity.user_code.line_at(work.launch[rows] if called_at is None else called_at),
        detail=np.full(len(rows), "", object) if detail is None else detail,
        time_ns=time_ns,
        saved_ns=time_ns if saved_ns is None else saved_ns,
    )


def host_rows(
    activity: Activity, segments: Segments, reason: Reason, wanted: Array, called_at: Array | None = None
) -> AvoidableRows:
    """For the host time in the wanted segments, all of which is saved. `called_at` is given per segment."""
    rows = np.flatnonzero(wanted & segments.host_time)
    time_ns = segments.end[rows] - segments.start[rows]
    return AvoidableRows(
        step=segments.host_step[rows],
        reason=np.full(len(rows), reason, np.int8),
        cell=rows,
        owner=segments.owner[rows].astype(np.int8),
        line=activity.user_code.line_at((segments.start if called_at is None else called_at)[rows]),
        detail=np.full(len(rows), "", object),
        time_ns=time_ns,
        saved_ns=time_ns,
    )


def no_rows(activity: Activity) -> AvoidableRows:
    return device_rows(activity, Reason.RECOMPUTATION, np.zeros(0, np.int64))


def summed(rows: AvoidableRows, activity: Activity, account: Account) -> AvoidableRows:
    """One row for each combination of keys within the steps. Lines come as indices, and leave as Sites."""
    on_device = rows.owner == ON_DEVICE
    rows.cell[on_device] = account.work_cell[rows.cell[on_device]]
    rows.cell[~on_device] = account.cell_of_entry[account.host_entry[rows.cell[~on_device]]]
    rows = rows.take(rows.cell >= 0)
    codes, first = group(rows.cell, rows.reason, rows.line, rows.detail)
    result = rows.take(first)
    result.line = activity.user_code.site_of(result.line)
    result.time_ns = sum_by(codes, rows.time_ns, len(first))
    result.saved_ns = sum_by(codes, rows.saved_ns, len(first))
    return result
