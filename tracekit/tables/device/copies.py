"""How much is copied in each direction, and how fast?"""

import pandas as pd

from tracekit.job.counted_steps import per_step
from tracekit.job.job import Job
from tracekit.model.table import Table

COPIES = Table(
    "copies",
    "Copies and fills by direction, as means per counted step.",
    {
        "rank": "The rank.",
        "direction": "`host_to_device`, `device_to_host`, `device_to_device`, `peer_to_peer`, "
        "`fill` or `other`.",
        "host_memory": "`pageable` or `pinned`, where the trace says.",
        "calls": "Copies per step.",
        "device_us": "Their time per step.",
        "size_bytes": "What they move per step; empty where the trace gives no sizes.",
        "mean_bytes": "The mean size of one. Small copies are bound by latency, not by bandwidth.",
        "gb_per_s": "Size over time, in 1e9 bytes per second.",
    },
    "The counted steps hold no GPU copies or fills.",
)


def copies(job: Job) -> pd.DataFrame:
    rows = job.gather("copies")
    sums = ["calls", "device_ns", "size_bytes", "sized", "sized_ns"]
    rows = per_step(job, rows, ["rank", "direction", "host_memory"], sums)
    rows["size_bytes"] = rows["size_bytes"].where(rows["sized"] > 0)
    rows["mean_bytes"] = rows["size_bytes"] / rows["sized"]
    rows["gb_per_s"] = rows["size_bytes"] / rows["sized_ns"].where(rows["sized_ns"] > 0)
    return COPIES.frame(rows.sort_values(["rank", "device_ns"], ascending=[True, False]))
