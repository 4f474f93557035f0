"""How much device time does each `record_function` stand for?"""

import numpy as np
import pandas as pd

from tracekit.job.job import Each, Job
from tracekit.model.activity import Activity
from tracekit.model.arrays import per_name, pick
from tracekit.model.columns import Array
from tracekit.model.table import Table
from tracekit.model.terms import WorkKind
from tracekit.model.trace import HostCategory
from tracekit.summary.attribution import Attribution
from tracekit.tables.details import DEVICE_US_MEANING, averaged, counted, stacked, summed

ANNOTATIONS = Table(
    "annotations",
    "Annotations, each with all inside it. Means for one chosen rank and counted step.",
    {
        "annotation": "The name given to `record_function`.",
        "calls": "Calls per step.",
        "host_us": "Host time in them, less time blocked.",
        "device_us": DEVICE_US_MEANING,
        "communication_us": "The same for communication, hidden or not.",
        "backward_device_us": "Device time of the backward of its operators, where that runs outside it.",
    },
    "The counted steps hold no annotations. Mark code with `torch.profiler.record_function`.",
)
_SUMS = ["calls", "host_ns", "device_ns", "communication_ns", "backward_device_ns"]


def _annotations(activity: Activity, attribution: Attribution) -> Array:
    """Whether each call is an annotation, and the outermost of its name."""
    calls = activity.calls
    wanted = activity.trace.host.category[calls.row] == HostCategory.ANNOTATION
    # Old files record annotations as operators.
    wanted |= (calls.by_path("annotation") | calls.named(lambda name: "#" in name))[calls.path]
    wanted &= ~calls.by_path("communicates")[calls.path]
    # Spans below the deepest call path count as their ancestor, which bounds the walks up the tree.
    wanted &= calls.path != calls.path_of(calls.parent)

    # Walk outwards from all annotations at once, and drop each one that meets its own name.
    around = pick(attribution.nearest(wanted), calls.parent)
    inner = np.flatnonzero(wanted)
    outer = around[inner]
    while (outer >= 0).any():
        inner, outer = inner[outer >= 0], outer[outer >= 0]
        wanted[inner[calls.name[inner] == calls.name[outer]]] = False
        outer = around[outer]
    return np.asarray(wanted)


def annotation_rows(activity: Activity) -> pd.DataFrame:
    attribution, calls, work = Attribution(activity), activity.calls, activity.work
    wanted = _annotations(activity, attribution)
    nearest = attribution.nearest(wanted)
    around = pick(nearest, calls.parent)
    own = np.flatnonzero(wanted)
    host_ns = attribution.host_ns(calls.start[own], calls.end[own])
    parts = [summed({"step": attribution.host_step(own), "name": calls.name[own]}, calls=1, host_ns=host_ns)]

    def charge(column: str, call: Array, step: Array, time: Array, ended_by: Array | None = None) -> None:
        """To every annotation around each call; with `ended_by`, only to those that had ended by then."""
        span, rows = pick(nearest, call), np.arange(len(call))
        while (span >= 0).any():
            rows, span = rows[span >= 0], span[span >= 0]
            amount = time[rows] if ended_by is None else time[rows] * (calls.end[span] <= ended_by[rows])
            parts.append(summed({"step": step[rows], "name": calls.name[span]}, **{column: amount}))
            span = around[span]

    communicates = work.kind == WorkKind.COMMUNICATION
    communication_ns = (work.end - work.start)[communicates]
    forward_call = pick(attribution.forward, attribution.launch)
    launched_at = pick(calls.start, attribution.launch)
    charge("device_ns", attribution.launch, attribution.step, attribution.duration)
    charge("communication_ns", work.call[communicates], activity.work_step[communicates], communication_ns)
    charge("backward_device_ns", forward_call, attribution.step, attribution.duration, ended_by=launched_at)
    rows = stacked(*parts).reindex(columns=["step", "name", *_SUMS], fill_value=0)
    return rows.assign(annotation=per_name(activity.names, rows.pop("name").to_numpy(), str))


def annotations(job: Job, each: Each) -> pd.DataFrame:
    if not len(rows := counted(job, each, annotation_rows)):
        return ANNOTATIONS.frame()
    rows = averaged(job, rows, ["annotation"], _SUMS)
    return ANNOTATIONS.frame(rows.sort_values(["device_ns", "host_ns"], ascending=False))
