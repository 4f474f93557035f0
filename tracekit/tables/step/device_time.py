"""How did each rank's device spend the whole recording?"""

from collections import Counter

import pandas as pd

from tracekit.job.job import Job
from tracekit.model.table import Table

DEVICE_TIME = Table(
    "device_time",
    "Each rank's device time over the whole recording, inside steps or not, summed over its windows.",
    {
        "rank": "The rank.",
        "span_us": "The time from the start of the first device event to the end of the last.",
        "compute_us": "Time with compute running.",
        "exposed_comm_us": "Time with communication running, and no compute.",
        "exposed_memory_us": "Time with only copies or fills running.",
        "idle_us": "Time with nothing running.",
        "comm_us": "Time with communication running, hidden or not.",
    },
    needs="The traces hold no device work. For a CPU run, see the `ledger` table.",
)


def totals_by_rank(job: Job) -> dict[int, Counter[str]]:
    totals: dict[int, Counter[str]] = {rank: Counter() for rank in job.ranks}
    for file in job.files:
        totals[file.rank].update(file.summary.device_ns)
    return totals


def device_time(job: Job) -> pd.DataFrame:
    totals = totals_by_rank(job).items()
    return DEVICE_TIME.frame(
        [{"rank": rank} | {f"{k}_ns": v for k, v in ns.items()} for rank, ns in totals if "span" in ns]
    )
