"""What do the calls that launch device work cost, and how long does that work wait?"""

import pandas as pd

from tracekit.job.counted_steps import per_step
from tracekit.job.job import Job, once
from tracekit.model.table import Table
from tracekit.model.vocabulary.frameworks import FEATURES
from tracekit.tables.device.kernels import counted_runs

_TINY_NS = 10_000  # about what a launch costs the host, which then cannot keep ahead of such kernels

LAUNCHES = Table(
    "launches",
    "The runtime and driver calls that launched the counted steps' device work.",
    {
        "rank": "The rank.",
        "call": "The call, such as `cudaLaunchKernel`, `cuLaunchKernel` or `cudaGraphLaunch`.",
        "calls": "Calls per step.",
        "kernels": "Kernels, copies and fills that they launched per step.",
        "tiny_kernels": "Those of them shorter than 10 us.",
        "cost_us": "Host time in the calls per step, less time blocked.",
        "median_cost_us": "Median cost of one call.",
        "median_delay_us": "Median time from a call's return to the start of its work.",
        "p95_delay_us": "95th percentile of that delay.",
    },
    "The traces hold no launch calls with device work.",
)


@once
def launches(job: Job) -> pd.DataFrame:
    runs, keys = counted_runs(job)
    call, names = pd.factorize(keys["launch_call"])
    runs = runs.assign(
        call=call[runs["key"]],
        kernels=1,
        tiny_kernels=runs["duration_ns"] < _TINY_NS,
        calls=runs["cost_ns"].notna(),
    )
    rows = per_step(job, runs, ["rank", "call"], ["calls", "kernels", "tiny_kernels", "cost_ns"])
    by_call = runs.groupby(runs["rank"] * len(names) + runs["call"])
    spread = by_call[["cost_ns", "delay_ns"]].median().astype(float).add_prefix("median_")
    spread["p95_delay_ns"] = by_call["delay_ns"].quantile(0.95)
    rows = rows.assign(key=rows["rank"] * len(names) + rows["call"]).join(spread, on="key")
    rows["call"] = names.to_numpy()[rows["call"]]
    return LAUNCHES.frame(rows[rows["call"] != ""].sort_values(["rank", "cost_ns"], ascending=[True, False]))


def graphed_share(job: Job) -> float:
    """The share of the counted steps' kernels that CUDA graphs launched."""
    if "graphs" not in job.features:
        return 0.0
    rows = launches(job)
    in_graphs = rows["call"].map(FEATURES["graphs"].search).astype(bool)
    return float(rows["kernels"][in_graphs].sum() / max(rows["kernels"].sum(), 1))
