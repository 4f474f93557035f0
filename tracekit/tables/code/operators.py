"""What does each operator cost for each input shape, forward and backward?"""

import numpy as np
import pandas as pd

from tracekit.job.job import Each, Job
from tracekit.model.activity import Activity
from tracekit.model.arguments import per_args
from tracekit.model.arrays import per_name, pick
from tracekit.model.columns import Array
from tracekit.model.segments import label_segments
from tracekit.model.site_names import plain_name
from tracekit.model.table import Table
from tracekit.model.terms import Cause, WorkKind
from tracekit.summary.attribution import NO_OPERATOR, Attribution, Origins
from tracekit.summary.shapes import Inputs
from tracekit.tables.details import DEVICE_US_MEANING, averaged, counted, stacked, summed

OPERATORS = Table(
    "operators",
    "Operators by input shape, each with its backward. Means for one chosen rank and counted step.",
    {
        "operator": "The outermost operator. One in backward has a row only if its forward is unknown.",
        "shapes": "Of its tensor inputs; empty after `collect --no-shapes`.",
        "types": "Their element types.",
        "calls": "Calls per step, recomputation included.",
        "host_us": "Host time in them, less time blocked.",
        "device_us": DEVICE_US_MEANING,
        "backward_host_us": "Host time in their backward's operators, without the autograd engine's own.",
        "backward_device_us": "Device time of their backward.",
        "total_us": "Device time, forward and backward.",
        "share": "Its share of all rows' `total_us`.",
    },
    "The counted steps hold neither operators nor device work.",
)
_SUMS = ["calls", "host_ns", "device_ns", "backward_host_ns", "backward_device_ns"]


def operator_rows(activity: Activity) -> pd.DataFrame:
    """The account's work and host time by operator, with the further key of that operator's inputs."""
    attribution, segments = Attribution(activity), label_segments(activity)
    calls, work = activity.calls, activity.work

    def by_operator(origin: Origins, call: Array, step: Array, amount: str, ns: Array) -> pd.DataFrame:
        operator = pick(
            attribution.operator, np.where(origin.backward, pick(attribution.forward, call), call)
        )
        keys = {"step": step, "name": origin.operator, "args": pick(attribution.args, operator, 0)}
        rows = summed(keys, **{amount: ns * ~origin.backward, f"backward_{amount}": ns * origin.backward})
        return rows[rows[amount] + rows[f"backward_{amount}"] > 0]

    work_ns = (work.end - work.start) * (work.kind != WorkKind.COMMUNICATION)
    thread_ns = segments.length * (segments.host_time | (segments.host_cause == Cause.COMPUTE))
    origin, call = attribution.of_segments(segments), activity.thread.call[segments.piece]
    is_backward = (attribution.forward >= 0) & ~calls.communicates[calls.path]
    called = np.flatnonzero((attribution.operator == np.arange(len(calls.start))) & ~is_backward)
    keys = {
        "step": attribution.host_step(called),
        "name": calls.name[called],
        "args": attribution.args[called],
    }
    rows = stacked(
        summed(keys, calls=1),
        by_operator(attribution.of_work, work.call, activity.work_step, "device_ns", work_ns),
        by_operator(origin, call, segments.host_step, "host_ns", thread_ns * (origin.operator >= 0)),
    )
    args = rows.pop("args").to_numpy()
    return rows.assign(
        operator=per_name(
            activity.names, rows.pop("name").to_numpy(), lambda name: plain_name(name) or NO_OPERATOR
        ),
        shapes=per_args(activity, args, lambda one: Inputs.of(one).shapes_text(), object),
        types=per_args(activity, args, lambda one: Inputs.of(one).types_text(), object),
    )


def operators(job: Job, each: Each) -> pd.DataFrame:
    if not len(rows := counted(job, each, operator_rows)):
        return OPERATORS.frame()
    rows = averaged(job, rows, ["operator", "shapes", "types"], _SUMS)
    rows["total_ns"] = rows["device_ns"] + rows["backward_device_ns"]
    rows["share"] = rows["total_ns"] / max(rows["total_ns"].sum(), 1)
    return OPERATORS.frame(rows.sort_values(["total_ns", "host_ns"], ascending=False))
