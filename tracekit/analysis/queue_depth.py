"""How deep was the launch queue, and how fast were the copies, at each moment?"""

import re
from dataclasses import dataclass

import numpy as np
import pandas as pd

from tracekit.analysis.job import Job
from tracekit.analysis.matching.match import matching
from tracekit.analysis.time_range import Each, TimeRange
from tracekit.model import work
from tracekit.model.activity import Activity
from tracekit.model.arrays import max_by, per_name, pick
from tracekit.model.columns import Array, Columns
from tracekit.model.table import Table
from tracekit.model.terms import Mode
from tracekit.model.trace import DeviceCategory, Trace

QUEUE_DEPTH = Table(
    "queue_depth",
    "Kernels launched and not yet finished, over the first window's common clock.",
    {
        "rank": "The rank.",
        "window": "The profiling window.",
        "start_us": "The bin's start.",
        "end_us": "Its end.",
        "mean_depth": "The mean over the bin's time.",
        "max_depth": "The most at any moment in it.",
    },
    "The traces hold no launch calls with device work.",
)


@dataclass
class Level(Columns):
    """A value that holds from each time until the next, and is 0 before the first."""

    time: Array
    value: Array


def queue_level(activity: Activity) -> Level:
    own = activity.work
    if activity.mode != Mode.GPU or not (own.call >= 0).any():
        return Level(np.zeros(0, np.int64), np.zeros(0, np.int64))
    time = np.unique(np.concatenate([[0], own.launch[own.call >= 0], own.end]))
    return Level(time, work.queue_depth(own, time))


def copy_levels(trace: Trace) -> dict[str, Level]:
    """For each direction, the bandwidth of the copies under way, in 1e9 bytes a second."""
    device = trace.device
    copies = device.take((device.category == DeviceCategory.MEMCPY) & (device.end > device.start))
    sizes = [args.get("bytes") for args in trace.args]
    size = np.array([one if isinstance(one, int | float) and 0 < one < 2**60 else 0 for one in sizes], float)
    copies = copies.take(size[copies.args] > 0)
    direction = per_name(trace.names, copies.name, _direction)
    result = {}
    for name in sorted(set(direction)):
        own = copies.take(direction == name)
        rate = size[own.args] / (own.end - own.start)
        time, place = np.unique(np.append(own.start, own.end), return_inverse=True)
        level = np.cumsum(np.bincount(place, np.append(rate, -rate)))
        result[name] = Level(time, np.abs(level.round(6)))
    return result


def _direction(name: str) -> str:
    found = re.search(r"\b[HDP]to[HDP]\b", name)
    return found.group() if found else "other"


def queue_depth(job: Job, each: Each, within: TimeRange) -> pd.DataFrame:
    clocks, edges, parts = matching(job).clocks, within.edges, []
    files = [file for file in within.files if job.files[file].summary.mode == Mode.GPU]
    for file, counter in zip(files, each([job.files[file] for file in files], queue_level), strict=True):
        if not len(counter):
            continue
        time = clocks.align(file, counter.time)
        cuts = np.union1d(edges, time[(time > within.start) & (time < within.end)])
        depth = pick(counter.value, np.searchsorted(time, cuts[:-1], "right") - 1, 0)
        bin_ = np.searchsorted(edges, cuts[:-1], "right") - 1
        columns = {
            "start_ns": edges[:-1],
            "end_ns": edges[1:],
            "mean_depth": np.bincount(bin_, depth * np.diff(cuts)) / np.diff(edges),
            "max_depth": max_by(bin_, depth, len(edges) - 1),
        }
        parts.append(pd.DataFrame({"rank": job.rank[file], "window": within.window, **columns}))
    return QUEUE_DEPTH.frame(pd.concat(parts) if parts else None)
