"""How far was each rank's clock off?"""

import pandas as pd

from tracekit.job.comm.matching.match import matching
from tracekit.job.job import Job
from tracekit.model.table import Table

CLOCKS = Table(
    "clocks",
    "How far each rank's clock was from that of its window's first rank.",
    {
        "rank": "The rank.",
        "window": "The profiling window.",
        "offset_us": "The correction applied; 0 where it would be smaller than its uncertainty.",
        "drift_ppm": "How much faster the clock ran, in parts per million.",
        "uncertainty_us": "Of the offset; empty where no collective ties the two ranks together.",
    },
)


def clocks(job: Job) -> pd.DataFrame:
    found = matching(job).clocks
    columns = {"offset_ns": found.offset, "drift_ppm": found.drift * 1e6, "uncertainty_ns": found.uncertainty}
    return CLOCKS.frame({"rank": job.rank, "window": job.window, **columns})
