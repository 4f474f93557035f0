"""What does each operator cost for each input shape, forward and backward?"""

import numpy as np
import pandas as pd

from tracekit.job.job import Each, Job
from tracekit.model.activity import Activity
from tracekit.model.arguments import per_args
from tracekit.model.arrays import per_name, pick
from tracekit.model.columns import Array
from tracekit.model.table import Table
from tracekit.summary.attribution import NO_OPERATOR, Attribution
from tracekit.summary.shapes import Inputs
from tracekit.tables.details import DEVICE_US_MEANING, averaged, counted
from tracekit.tables.sums import stacked, summed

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
        "backward_host_us": "Host time in the autograd nodes that they made.",
        "backward_device_us": "Device time of those nodes.",
        "total_us": "Device time, forward and backward.",
        "share": "Its share of all rows' `total_us`.",
    },
    "The counted steps hold neither operators nor device work.",
)
_SUMS = ["calls", "host_ns", "device_ns", "backward_host_ns", "backward_device_ns"]


def operator_rows(activity: Activity) -> pd.DataFrame:
    attribution, calls = Attribution(activity), activity.calls
    every_call = np.arange(len(calls.start))
    forward_operator = pick(attribution.operator, attribution.forward)  # for each call in backward
    has_forward = forward_operator >= 0

    def by_operator(step: Array, operator: Array, **values: Array | int) -> pd.DataFrame:
        name, args = pick(calls.name, operator), pick(attribution.args, operator, 0)
        return summed({"step": step, "name": name, "args": args}, **values)

    def host_ns(call: Array) -> Array:
        return attribution.host_ns(calls.start[call], calls.end[call])

    called = np.flatnonzero((attribution.operator == every_call) & ~has_forward)
    is_outermost_node = (attribution.node == every_call) & ~pick(has_forward, calls.parent, False)
    nodes = np.flatnonzero(is_outermost_node & has_forward)
    # An operator that a node runs again has a row of its own, so its time is taken out of the node's.
    recomputed = called[pick(has_forward, attribution.node[called], False)]
    recomputed_for = forward_operator[attribution.node[recomputed]]
    launched_by = pick(np.where(has_forward, forward_operator, attribution.operator), attribution.launch)
    in_backward = pick(has_forward, attribution.launch, False)
    rows = stacked(
        by_operator(attribution.host_step(called), called, calls=1, host_ns=host_ns(called)),
        by_operator(attribution.host_step(nodes), forward_operator[nodes], backward_host_ns=host_ns(nodes)),
        by_operator(attribution.host_step(recomputed), recomputed_for, backward_host_ns=-host_ns(recomputed)),
        by_operator(
            attribution.step,
            launched_by,
            device_ns=attribution.duration * ~in_backward,
            backward_device_ns=attribution.duration * in_backward,
        ),
    )
    args = rows.pop("args").to_numpy()
    return rows.assign(
        operator=per_name(activity.names, rows.pop("name").to_numpy(), lambda name: name or NO_OPERATOR),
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
