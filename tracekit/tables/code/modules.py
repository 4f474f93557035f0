"""How much device time does each `nn.Module` take, forward and backward?"""

import numpy as np
import pandas as pd

from tracekit.job.job import Each, Job
from tracekit.model.activity import Activity
from tracekit.model.arrays import name_passes, per_name, pick
from tracekit.model.columns import Array
from tracekit.model.table import Table
from tracekit.model.vocabulary.spans import MODULE_FRAME
from tracekit.summary.attribution import Attribution
from tracekit.tables.details import averaged, counted
from tracekit.tables.sums import stacked, summed

MODULES = Table(
    "modules",
    "Modules, each with its children; communication aside. Means for one chosen rank and counted step.",
    {
        "module": "Its class, numbered by the profiler in the order of first calls.",
        "parent": "The module that first called it.",
        "calls": "Forward calls per step, recomputation included.",
        "host_us": "Host time in them, less time blocked.",
        "forward_us": "Device time that they launched.",
        "backward_us": "Device time of their backward, recomputation included.",
        "total_us": "Both together.",
        "self_us": "The part of that outside its children.",
    },
    "The traces hold no module calls. `tracekit collect --stacks` records them, unless they are compiled.",
)
_SUMS = ["calls", "host_ns", "forward_ns", "backward_ns", "self_ns"]


def _parents(activity: Activity, attribution: Attribution, frames: Array) -> Array:
    """For each name, that of the module around its first call. Going by names places recomputed calls too."""
    own = activity.trace.frames.take(frames)
    order = np.lexsort((-own.end, own.start))
    first = order[np.unique(own.name[order], return_index=True)[1]]
    outer = attribution.open_at(own.start, own.end, own.thread, own.start[first] - 1, own.thread[first])
    parent = np.full(len(activity.names), -1)
    parent[own.name[first]] = pick(own.name, outer)
    return parent


def module_rows(activity: Activity) -> pd.DataFrame:
    all_frames, names = activity.trace.frames, activity.names
    frames = np.flatnonzero(name_passes(names, all_frames.name, lambda name: name.startswith(MODULE_FRAME)))
    if not len(frames):
        return pd.DataFrame()
    attribution, own = Attribution(activity), all_frames.take(frames)
    parent = _parents(activity, attribution, frames)
    launching_module = pick(all_frames.name, attribution.frames_of_work(frames)[0])
    level = summed(
        {"step": attribution.step, "name": launching_module},
        forward_ns=attribution.duration * ~attribution.in_backward,
        backward_ns=attribution.duration * attribution.in_backward,
        self_ns=attribution.duration,
    )
    keys = {"step": activity.markers.index_at(own.start), "name": own.name}
    parts = [summed(keys, calls=1, host_ns=attribution.host_ns(own.start, own.end)), level.iloc[:0]]
    # Device time goes to its module, and then to each of that module's ancestors in turn.
    while len(level := level[level["name"] >= 0]):
        parts.append(level)
        level = level.assign(name=parent[level["name"]], self_ns=0.0)
    rows = stacked(*parts)
    name = rows.pop("name").to_numpy()
    module, outer = (
        per_name(names, ids, lambda one: one.removeprefix(MODULE_FRAME)) for ids in (name, parent[name])
    )
    return rows.assign(module=module, parent=outer)


def modules(job: Job, each: Each) -> pd.DataFrame:
    if not len(rows := counted(job, each, module_rows)):
        return MODULES.frame()
    rows = averaged(job, rows, ["module", "parent"], _SUMS)
    rows["total_ns"] = rows["forward_ns"] + rows["backward_ns"]
    return MODULES.frame(rows.sort_values(["total_ns", "host_ns"], ascending=False))
