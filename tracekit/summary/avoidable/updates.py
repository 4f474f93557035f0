"""The optimizer's compute in a CPU trace."""

import numpy as np

from tracekit.model.activity import Activity
from tracekit.model.terms import Mode, Owner, WorkKind
from tracekit.summary.avoidable.rows import AvoidableRows, Reason, device_rows

# Adam's terms read and write 18 arrays of the parameters' size, two of them newly allocated. Fused, it is 7.
FUSED_SPEEDUP = 3


def update_rows(activity: Activity) -> list[AvoidableRows]:
    """Only what runs inside the optimizer's step. Its phase also holds whatever follows backward."""
    if activity.mode != Mode.CPU:
        return []
    work = activity.work
    updates = (activity.calls.scope == Owner.OPTIMIZER)[activity.work_path]
    rows = np.flatnonzero(updates & (work.kind == WorkKind.COMPUTE))
    saved_ns = (work.end[rows] - work.start[rows]) * (1 - 1 / FUSED_SPEEDUP)
    return [device_rows(activity, Reason.CPU_UPDATE, rows, saved_ns)]
