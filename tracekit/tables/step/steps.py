"""How long did each step take on each rank, and does it count?"""

import pandas as pd

from tracekit.job.account.ledger import CAUSE_COLUMNS, cause_columns, cause_times
from tracekit.job.counted_steps import job_steps
from tracekit.job.job import Job, once
from tracekit.model.table import Table

STEPS = Table(
    "steps",
    "Every step of every rank, measured on the device, with its ledger.",
    {
        "rank": "The rank.",
        "window": "The profiling window, counted from 1.",
        "step": "The step's number.",
        "duration_us": "Its length. The nine causes add up to this.",
        "flags": "What makes it unfit: `warm_up`, `first_step`, `one_off`, `fast_kind`, `partial`, `empty`, "
        "`missing_device_events`, `impossible_kernel` or `profiler_stall`.",
        "counted": "Whether it counts towards means, medians and savings.",
        **CAUSE_COLUMNS,
    },
)


@once
def steps(job: Job) -> pd.DataFrame:
    rows = job_steps(job).assign(**cause_columns(cause_times(job)))
    if job.chosen_steps is not None:  # Where the windows differ, those that do not count are still listed.
        rows = rows[rows["chosen"]]
    return STEPS.frame(rows.sort_values("rank", kind="stable"))
