"""How deep was the launch queue at each point in time?"""

import numpy as np
import pandas as pd

from tracekit.job.comm.matching.match import matching
from tracekit.job.job import Each, Job
from tracekit.model.arrays import count_until, max_by, pick
from tracekit.model.table import Table
from tracekit.model.terms import Mode
from tracekit.tables.host.levels import queue_level
from tracekit.tables.timeline.time_range import TimeRange

QUEUE_DEPTH = Table(
    "queue_depth",
    "Kernels launched and not yet finished, over the first window's common clock.",
    {
        "rank": "The rank.",
        "window": "The profiling window.",
        "start_us": "The bin's start.",
        "end_us": "Its end.",
        "mean_depth": "The mean over the bin's time.",
        "max_depth": "The most at any time in it.",
    },
    "The traces hold no launch calls with device work.",
)


def queue_depth(job: Job, each: Each, within: TimeRange) -> pd.DataFrame:
    clocks, edges = matching(job).clocks, within.edges
    files = [file for file in within.files if job.files[file].summary.mode == Mode.GPU]
    parts = []
    for file, level in zip(files, each([job.files[file] for file in files], queue_level), strict=True):
        if not len(level):
            continue
        # Between two cuts the depth is constant, and the time lies in one bin.
        changes = clocks.align(file, level.time)
        cuts = np.union1d(edges, changes[(changes > within.start) & (changes < within.end)])
        depth = pick(level.value, count_until(changes, cuts[:-1]) - 1, 0)
        bin_index = count_until(edges, cuts[:-1]) - 1
        columns = {
            "start_ns": edges[:-1],
            "end_ns": edges[1:],
            "mean_depth": np.bincount(bin_index, depth * np.diff(cuts)) / np.diff(edges),
            "max_depth": max_by(bin_index, depth, len(edges) - 1),
        }
        parts.append(pd.DataFrame({"rank": job.rank[file], "window": within.window, **columns}))
    return QUEUE_DEPTH.frame(pd.concat(parts) if parts else None)
