"""How busy was each stream, and which ran at the same time?"""

import pandas as pd

from tracekit.job.job import Job
from tracekit.model.table import Table

_NEEDS = "The traces hold no device work."
STREAMS = Table(
    "streams",
    "The busy time of each stream over the whole recording.",
    {
        "rank": "The rank.",
        "stream": "The stream, as the trace numbers it.",
        "count": "How many kernels, copies and fills it ran.",
        "busy_us": "Time with any of them running.",
        "compute_us": "Time with compute running.",
        "communication_us": "Time with communication running.",
        "memory_us": "Time with a copy or fill running.",
    },
    _NEEDS,
)
STREAM_OVERLAP = Table(
    "stream_overlap",
    "For each pair of a rank's eight busiest streams, the time that both were busy.",
    {
        "rank": "The rank.",
        "stream": "One stream.",
        "other_stream": "The other stream.",
        "together_us": "Time with both busy, over the whole recording.",
    },
    "No rank has device work on two streams.",
)


def _summed(job: Job, field: str, keys: list[str]) -> pd.DataFrame:
    rows = pd.DataFrame(
        [{"rank": file.rank, **row} for file in job.files for row in getattr(file.summary, field)]
    )
    return rows.groupby(["rank", *keys]).sum().reset_index() if len(rows) else rows


def streams(job: Job) -> pd.DataFrame:
    return STREAMS.frame(_summed(job, "streams", ["stream"]))


def stream_overlap(job: Job) -> pd.DataFrame:
    return STREAM_OVERLAP.frame(_summed(job, "stream_pairs", ["stream", "other_stream"]))
