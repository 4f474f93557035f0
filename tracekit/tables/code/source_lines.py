"""Which of the user's code launches the device time?"""

import pandas as pd

from tracekit.job.account.cells import launched_work
from tracekit.job.job import Job
from tracekit.model.sites import NO_SITE
from tracekit.model.table import Table
from tracekit.summary.attribution import NO_OPERATOR
from tracekit.tables.details import averaged

SOURCE_LINES = Table(
    "source_lines",
    "Device time by place in the program, communication aside. Means for one chosen rank and counted step.",
    {
        "source": "The line that launched it. Frames from `with_stack` give their function's first line.",
        "operator": "The operator called there.",
        "module": "The innermost module that was running, if any.",
        "device_us": "Device time launched there, outside backward.",
        "backward_us": "Device time of its backward.",
        "total_us": "Both together.",
        "share": "Its share of all device time, with a source or without.",
    },
    "The traces hold no Python stacks. `tracekit collect` samples them, and `--stacks` records every call.",
)


def source_lines(job: Job) -> pd.DataFrame:
    rows = averaged(
        job, launched_work(job), ["line", "operator", "module"], ["work_ns", "forward_ns", "backward_ns"]
    )
    rows = rows.assign(
        source=rows["line"].map(str),
        operator=rows["operator"].replace("", NO_OPERATOR),
        device_ns=rows["forward_ns"],
        total_ns=rows["work_ns"],
        share=rows["work_ns"] / max(rows["work_ns"].sum(), 1),
    )
    return SOURCE_LINES.frame(rows[rows["line"] != NO_SITE].sort_values("total_ns", ascending=False))
