"""One row a rank: where it ran, how its device spent the whole recording, and how far its clock was off."""

from collections import Counter
from typing import Any

import numpy as np
import pandas as pd

from tracekit.analysis.job import Job
from tracekit.analysis.matching.match import matching
from tracekit.analysis.stages import pipelined, stages
from tracekit.analysis.steps import typical_step_ns
from tracekit.model.table import Table
from tracekit.model.terms import Mode

RANKS = Table(
    "ranks",
    "Each rank, with its place in the job.",
    {
        "rank": "The rank.",
        "host": "Its machine, where the trace names it.",
        "device": "The name of its GPU, or `cpu`.",
        "stage": "Its first pipeline stage; empty without a pipeline, or where the traces cannot tell.",
        "typical_step_us": "The median counted step.",
        "overlap": "The share of communication hidden under compute; empty without communication.",
        "files": "The paths of its traces.",
    },
)
DEVICE_TIME = Table(
    "device_time",
    "Each rank's device over the whole recording, steps or not. Its windows add up.",
    {
        "rank": "The rank.",
        "span_us": "From the first device event's start to the last one's end.",
        "compute_us": "Time with compute running.",
        "exposed_comm_us": "Communication not under compute.",
        "exposed_memory_us": "Copies and fills under neither.",
        "idle_us": "The rest of the span.",
        "comm_us": "Time with communication running, hidden or not.",
    },
    needs="The traces hold no device work. For a CPU run, see the `ledger` table.",
)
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


def _totals(job: Job) -> dict[int, Counter[str]]:
    totals: dict[int, Counter[str]] = {rank: Counter() for rank in job.ranks}
    for file in job.files:
        totals[file.rank].update(file.summary.device_ns)
    return totals


def device_time(job: Job) -> pd.DataFrame:
    totals = _totals(job).items()
    return DEVICE_TIME.frame(
        [{"rank": rank} | {f"{k}_ns": v for k, v in ns.items()} for rank, ns in totals if "span" in ns]
    )


def ranks(job: Job) -> pd.DataFrame:
    totals, typical, stage = _totals(job), typical_step_ns(job), stages(job)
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


def clocks(job: Job) -> pd.DataFrame:
    found = matching(job).clocks
    columns = {"offset_ns": found.offset, "drift_ppm": found.drift * 1e6, "uncertainty_ns": found.uncertainty}
    return CLOCKS.frame({"rank": job.rank, "window": job.window, **columns})
