"""Which of the user's code launches the device time?"""

from typing import Any

import numpy as np
import pandas as pd

from tracekit.job.job import Each, Job
from tracekit.model.activity import Activity
from tracekit.model.arguments import per_args
from tracekit.model.arrays import per_name, pick
from tracekit.model.columns import Array
from tracekit.model.table import Table
from tracekit.model.trace import Argument
from tracekit.model.vocabulary.frames import frame_site, is_library, is_users, without_install_folder
from tracekit.summary.attribution import Attribution
from tracekit.tables.details import averaged, counted
from tracekit.tables.sums import summed

SOURCE_LINES = Table(
    "source_lines",
    "Device time by place in the program, communication aside. Means for one chosen rank and counted step.",
    {
        "source": "The innermost frame outside torch. Most releases give its function's first line.",
        "operator": "The operator called there, which tells that function's lines apart.",
        "device_us": "Device time launched there, outside backward.",
        "backward_us": "Device time of its backward.",
        "total_us": "Both together.",
        "share": "Its share of all device time, with a source or without.",
    },
    "The traces hold no Python frames around operators. Record them with `tracekit collect --stacks`.",
)


def _is_outside_torch(frame: str) -> bool:
    return is_users(frame_site(frame)) or is_library(frame_site(frame))


def _from_frames(activity: Activity, attribution: Attribution) -> tuple[Array, Array]:
    every = activity.trace.frames
    frame, call = attribution.frames_of_work(
        np.flatnonzero(per_name(activity.names, every.name, _is_outside_torch, bool))
    )
    return per_name(activity.names, pick(every.name, frame), str), call


def _from_call_stacks(activity: Activity, attribution: Attribution) -> tuple[Array, Array]:
    """Old files give each operator its stack as an argument, the innermost frame first."""

    def innermost_of(args: dict[str, Any]) -> str:
        return without_install_folder(
            next(filter(_is_outside_torch, str(args.get(Argument.CALL_STACK)).split(";")), "")
        )

    source = per_args(activity, attribution.args, innermost_of, object)
    forward = pick(attribution.forward, attribution.launch)
    call = np.where(forward >= 0, forward, attribution.launch)
    return pick(source, pick(attribution.nearest(source != ""), call), ""), call


def source_rows(activity: Activity) -> pd.DataFrame:
    attribution = Attribution(activity)
    source, call = (_from_frames if len(activity.trace.frames) else _from_call_stacks)(activity, attribution)
    return summed(
        {"step": attribution.step, "source": source, "operator": attribution.operator_names(call)},
        device_ns=attribution.duration * ~attribution.in_backward,
        backward_ns=attribution.duration * attribution.in_backward,
    )


def source_lines(job: Job, each: Each) -> pd.DataFrame:
    if not len(rows := counted(job, each, source_rows)):
        return SOURCE_LINES.frame()
    rows = averaged(job, rows, ["source", "operator"], ["device_ns", "backward_ns"])
    rows["total_ns"] = rows["device_ns"] + rows["backward_ns"]
    rows["share"] = rows["total_ns"] / max(rows["total_ns"].sum(), 1)
    return SOURCE_LINES.frame(rows[rows["source"] != ""].sort_values("total_ns", ascending=False))
