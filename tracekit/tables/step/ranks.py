"""Where did each rank run, and how long was its step?"""

from typing import Any

import numpy as np
import pandas as pd

from tracekit.job.comm.stages import pipelined, stages
from tracekit.job.counted_steps import typical_step_ns
from tracekit.job.job import Job, once
from tracekit.model.table import Table
from tracekit.model.terms import Mode
from tracekit.tables.step.device_time import totals_by_rank

RANKS = Table(
    "ranks",
    "Each rank, with its place in the job.",
    {
        "rank": "The rank.",
        "host": "Its machine, where the trace names it.",
        "device": "The name of its GPU, or `cpu`.",
        "stage": "Its first pipeline stage; empty without a pipeline, or where the traces cannot tell.",
        "typical_step_us": "The median length of its counted steps.",
        "overlap": "The share of communication that overlapped with compute; empty without communication.",
        "files": "The paths of its traces.",
    },
)


@once
def ranks(job: Job) -> pd.DataFrame:
    totals, typical, stage = totals_by_rank(job), typical_step_ns(job), stages(job)
    rows: dict[int, dict[str, Any]] = {}
    for index, file in enumerate(job.files):
        info, ns = file.summary.info, totals[file.rank]
        names = [str(device.get("name", "")) for device in info.devices]
        row: dict[str, Any] = {
            "rank": file.rank,
            "host": info.host,
            "device": "cpu" if file.summary.mode == Mode.CPU else next(iter(names), ""),
            "stage": stage[index] if pipelined(job) and stage[index] >= 0 else None,
            "typical_step_ns": typical.get(file.rank, np.nan),
            "overlap": 1 - ns["exposed_comm"] / ns["comm"] if ns["comm"] else np.nan,
            "files": [],
        }
        rows.setdefault(file.rank, row)["files"].append(info.path)
    return RANKS.frame([rows[rank] for rank in job.ranks]).astype({"stage": "Int64"})
