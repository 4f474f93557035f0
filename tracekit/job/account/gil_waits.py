"""How long did each training thread wait for the GIL, and which thread and line held it?"""

import msgspec
import numpy as np
import pandas as pd

from tracekit.job.counted_steps import job_steps
from tracekit.job.job import Job, once
from tracekit.model.collector_notes import Count, NotedLine, noted, site_of
from tracekit.model.sites import NO_SITE


class _Recorded(msgspec.Struct):
    lines: list[NotedLine]
    # A step's number; the holder's name and line; the training thread's line; the wait in us.
    waits: list[tuple[Count, str, Count | None, Count | None, Count]]


@once
def gil_waits(job: Job) -> pd.DataFrame:
    """Rows of `step_index`, `rank` and `wait_ns`. What is unknown in the other columns is '' or NO_SITE.

    `thread` and `line` are the holder's, and `waiting_line` is the training thread's.
    """
    rows = []
    for index, file in enumerate(job.files):
        recorded = noted(file.summary.info, "gil", _Recorded) or _Recorded([], [])
        sites: dict[int | None, object] = dict(enumerate(map(site_of, recorded.lines)))
        for number, thread, line, waiting_line, us in recorded.waits:
            lines = sites.get(line, NO_SITE), sites.get(waiting_line, NO_SITE)
            rows.append((index, number - file.numbers_ahead, thread, *lines, 1000 * us))
    waits = pd.DataFrame(rows, columns=["file", "step", "thread", "line", "waiting_line", "wait_ns"])
    waits = waits.astype(dict.fromkeys(["file", "step", "wait_ns"], np.int64))
    steps = job_steps(job)[["file", "step", "rank"]].reset_index(names="step_index")
    return waits.merge(steps.drop_duplicates(["file", "step"]), on=["file", "step"])
