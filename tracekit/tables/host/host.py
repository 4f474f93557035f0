"""How far ahead does each rank's host run, and how much of its time is the profiler's?"""

import numpy as np
import pandas as pd

from tracekit.job.account.dispatch import host_rows
from tracekit.job.account.unprofiled import Slowdown, slowdown, unprofiled_steps
from tracekit.job.counted_steps import job_steps, per_step
from tracekit.job.job import Job, once
from tracekit.model.table import Table
from tracekit.model.terms import Mode, Owner

HOST = Table(
    "host",
    "Each rank's host at a glance, as means per counted step.",
    {
        "rank": "The rank.",
        "host_us": "Dispatch time: `host_us` of all owners but the data loader.",
        "exposed_us": "The part that left the device idle: the ledger's `host_dispatch`.",
        "operators": "Operators that the program called.",
        "per_operator_us": "Dispatch time for each of them.",
        "launches": "Launch calls.",
        "queue_depth": "Kernels launched and not yet finished, as a mean over the launches.",
        "max_queue_depth": "The most at any launch.",
        "lead_us": "How far the host ran ahead: the mean time from a launch to the start of its work.",
        "profiler_us": "The profiler's own part of the host's time: the number of events, times a cost for "
        "each that `collect` measured in the job or else a usual one.",
        "unprofiled_steps": "How many steps `collect` timed without the profiler (on the GPU, if any).",
        "unprofiled_step_us": "Their median.",
    },
)


@once
def host(job: Job) -> pd.DataFrame:
    steps = job_steps(job).assign(step_index=job_steps(job).index)
    steps["profiler_ns"] = _profiler_ns(job, steps)
    queue = per_step(job, steps, ["rank"], ["launches", "mean_depth", "lead_ns", "profiler_ns"])
    rows = host_rows(job)
    dispatch_rows = rows[rows["owner"] != Owner.DATA_LOADER]
    dispatch = per_step(job, dispatch_rows, ["rank"], ["host_ns", "exposed_ns", "calls"])

    result = queue.set_index("rank").join(dispatch.set_index("rank")).fillna(0)
    result = result.rename(columns={"calls": "operators", "mean_depth": "queue_depth"})
    result["per_operator_ns"] = result["host_ns"] / result["operators"].where(result["operators"] > 0)
    result["max_queue_depth"] = steps[steps["counted"]].groupby("rank")["max_depth"].max()
    unprofiled = unprofiled_steps(job)
    result["unprofiled_steps"] = [len(unprofiled.get(rank, ())) for rank in result.index]
    result["unprofiled_step_us"] = [np.median(unprofiled.get(rank, np.nan)) for rank in result.index]
    if job.mode != Mode.GPU:
        result[["launches", "queue_depth", "max_queue_depth", "lead_ns"]] = np.nan
    return HOST.frame(result.sort_index().reset_index())


def profiling_slowdown(job: Job) -> Slowdown | None:
    return slowdown(job, profiler_us=float(host(job)["profiler_us"].max()))


def _profiler_ns(job: Job, steps: pd.DataFrame) -> "pd.Series[int]":
    costs = [file.summary.profiler_cost for file in job.files]
    file = steps["file"].to_numpy()
    span_ns = np.array([cost.span_ns for cost in costs])[file]
    frame_ns = np.array([cost.frame_ns for cost in costs])[file]
    return steps["spans"] * span_ns + steps["frames"] * frame_ns
