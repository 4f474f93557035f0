"""What did the host spend its time on, and which of that left the device idle?"""

import numpy as np
import pandas as pd

from tracekit.analysis.job import Job, once
from tracekit.analysis.steps import per_step, slots
from tracekit.model.table import Table
from tracekit.model.terms import Mode, Owner

# What the profiler adds to the host's time, as measured on a dispatch-bound model with torch 2.13.
_SPAN_NS, _SPAN_WITH_SHAPES_NS, _FRAME_NS = 800, 1650, 600

_TIMES = {
    "host_us": "Host time a counted step, less time blocked (and, in a CPU trace, less compute).",
    "exposed_us": "Time a counted step that the device stood idle meanwhile.",
}
_OWNER = f"One of {', '.join(f'`{owner}`' for owner in Owner.words())}."

DISPATCH = Table("dispatch", "Host time by owner.", {"rank": "The rank.", "owner": _OWNER, **_TIMES})
HOST_SITES = Table(
    "host_sites",
    "Host time by owner and by operator, or by place in the program outside operators.",
    {
        "rank": "The rank.",
        "owner": _OWNER,
        "site": "The outermost operator; else the annotation, the frame, or the calls before and after.",
        **_TIMES,
    },
)
OPERATOR_DISPATCH = Table(
    "operator_dispatch",
    "Host time of each operator that the program called, with all that it called in turn.",
    {
        "rank": "The rank.",
        "operator": "The outermost operator.",
        "calls": "Calls a counted step.",
        **_TIMES,
        "per_call_us": "Host time a call.",
    },
    "The traces hold no operators: profile with CPU activity.",
)
SYNCS = Table(
    "syncs",
    "The calls in which the host waited for the device.",
    {
        "rank": "The rank.",
        "call": "The blocking call; `launch queue full` is back-pressure, and costs nothing.",
        "site": "The operator and annotation that made it.",
        "calls": "Calls a counted step.",
        "blocked_us": "Time a step that the host was blocked.",
        "refill_us": "Time a step that the device then stood idle, up to the lead that the host lost.",
    },
    "The host never waited for a device.",
)
HOST = Table(
    "host",
    "Each rank's host at a glance, as means a counted step.",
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
        "profiler_us": "An estimate of the profiler's own part in the host's time, from the number of "
        "events.",
        "unprofiled_steps": "How many steps `collect` timed with the profiler off.",
        "unprofiled_step_us": "Their median.",
    },
)


@once
def host_rows(job: Job) -> pd.DataFrame:
    return job.gather("host")


def _spelled(rows: pd.DataFrame) -> pd.DataFrame:
    rows = rows.sort_values(["rank", "exposed_ns", "host_ns"], ascending=[True, False, False])
    return rows.assign(owner=Owner.spell(rows["owner"].to_numpy()))


@once
def dispatch(job: Job) -> pd.DataFrame:
    return DISPATCH.frame(
        _spelled(per_step(job, host_rows(job), ["rank", "owner"], ["host_ns", "exposed_ns"]))
    )


@once
def host_sites(job: Job) -> pd.DataFrame:
    rows = per_step(job, host_rows(job), ["rank", "owner", "site"], ["host_ns", "exposed_ns"])
    return HOST_SITES.frame(_spelled(rows[rows["host_ns"] + rows["exposed_ns"] > 0]))


def operator_dispatch(job: Job) -> pd.DataFrame:
    rows = per_step(
        job, host_rows(job)[host_rows(job)["operator"]], ["rank", "site"], ["calls", "host_ns", "exposed_ns"]
    )
    rows = rows[rows["calls"] > 0].rename(columns={"site": "operator"})
    rows["per_call_ns"] = rows["host_ns"] / rows["calls"]
    return OPERATOR_DISPATCH.frame(rows.sort_values(["rank", "host_ns"], ascending=[True, False]))


@once
def syncs(job: Job) -> pd.DataFrame:
    rows = per_step(job, job.gather("syncs"), ["rank", "call", "site"], ["calls", "blocked_ns", "refill_ns"])
    return SYNCS.frame(rows.sort_values(["rank", "refill_ns", "blocked_ns"], ascending=[True, False, False]))


@once
def host(job: Job) -> pd.DataFrame:
    steps, rows = slots(job).assign(slot=slots(job).index), host_rows(job)
    span_cost = _SPAN_WITH_SHAPES_NS if "shapes" in job.features else _SPAN_NS
    steps["profiler_ns"] = steps["spans"] * span_cost + steps["frames"] * _FRAME_NS
    result = per_step(job, steps, ["rank"], ["launches", "mean_depth", "lead_ns", "profiler_ns"]).set_index(
        "rank"
    )
    own = per_step(
        job, rows[rows["owner"] != Owner.DATA_LOADER], ["rank"], ["host_ns", "exposed_ns", "calls"]
    )
    result = (
        result.join(own.set_index("rank"))
        .fillna(0)
        .rename(columns={"calls": "operators", "mean_depth": "queue_depth"})
    )
    result["per_operator_ns"] = result["host_ns"] / result["operators"].where(result["operators"] > 0)
    result["max_queue_depth"] = steps[steps["counted"]].groupby("rank")["max_depth"].max()
    unprofiled = _unprofiled_steps(job)
    result["unprofiled_steps"] = [len(unprofiled.get(rank, ())) for rank in result.index]
    result["unprofiled_step_us"] = [np.median(unprofiled.get(rank, np.nan)) for rank in result.index]
    if job.mode != Mode.GPU:
        result[["launches", "queue_depth", "max_queue_depth", "lead_ns"]] = np.nan
    return HOST.frame(result.sort_index().reset_index())


def _unprofiled_steps(job: Job) -> dict[int, list[float]]:
    found = {}
    for file in job.files:
        noted = file.summary.info.collector.get("unprofiled_step_us")
        times = [time for time in noted if isinstance(time, int | float)] if isinstance(noted, list) else []
        if times and min(times) > 0:
            found[file.rank] = times
    return found
