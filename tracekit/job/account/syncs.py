"""Where did the host wait for the device, and what did that cost?"""

import pandas as pd

from tracekit.job.counted_steps import per_step
from tracekit.job.job import Job, once
from tracekit.model.table import Table

SYNCS = Table(
    "syncs",
    "The calls in which the host waited for the device.",
    {
        "rank": "The rank.",
        "call": "The blocking call; `launch queue full` is back-pressure, and costs nothing; "
        "`(unrecorded)` is inferred from timing.",
        "site": "The operator that made it, and the annotation or else the user's line around that.",
        "calls": "Calls per counted step.",
        "blocked_us": "Time per step that the host was blocked.",
        "refill_us": "Time per step that the device then stood idle, up to the lead that the host lost.",
    },
    "The host never waited for a device.",
)


@once
def syncs(job: Job) -> pd.DataFrame:
    rows = per_step(job, job.gather("syncs"), ["rank", "call", "site"], ["calls", "blocked_ns", "refill_ns"])
    return SYNCS.frame(rows.sort_values(["rank", "refill_ns", "blocked_ns"], ascending=[True, False, False]))


@once
def chosen_syncs(job: Job) -> pd.DataFrame:
    """The `SyncRows` of all files, less the waits for a full launch queue."""
    rows = job.gather("syncs")
    return rows[~rows["full_queue"]]
