"""What do the calls that launch device work cost, and how long does that work wait?"""

import numpy as np
import pandas as pd

from tracekit.job.counted_steps import weights
from tracekit.job.job import Job, once
from tracekit.model.arrays import group, quantiles_by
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
    key_rank = np.repeat(job.rank, [len(file.summary.kernel_keys) for file in job.files])
    codes, first = group(key_rank, keys.launch_call)
    row, size, weight = codes[runs.key], len(first), weights(job, runs.step)
    is_call = ~np.isnan(runs.cost_ns)  # and not a further kernel of a graph
    call_row, call_weight = row[is_call], weight[is_call]
    cost_ns, delay_ns = (ns[is_call].astype(np.int64) for ns in (runs.cost_ns, runs.delay_ns))
    median_delay_ns, p95_delay_ns = quantiles_by(call_row, delay_ns, size, 0.5, 0.95)
    rows = pd.DataFrame(
        {
            "rank": key_rank[first],
            "call": keys.launch_call[first],
            "calls": np.bincount(call_row, call_weight, size),
            "kernels": np.bincount(row, weight, size),
            "tiny_kernels": np.bincount(row, weight * (runs.duration_ns < _TINY_NS), size),
            "cost_ns": np.bincount(call_row, call_weight * cost_ns, size),
            "median_cost_ns": quantiles_by(call_row, cost_ns, size, 0.5)[0],
            "median_delay_ns": median_delay_ns,
            "p95_delay_ns": p95_delay_ns,
        }
    )
    rows = rows[(rows["call"] != "") & (rows["kernels"] > 0)]
    return LAUNCHES.frame(rows.sort_values(["rank", "cost_ns"], ascending=[True, False]))


def graphed_share(job: Job) -> float:
    """The share of the counted steps' kernels that CUDA graphs launched."""
    if "graphs" not in job.features:
        return 0.0
    rows = launches(job)
    in_graphs = rows["call"].map(FEATURES["graphs"].search).astype(bool)
    return float(rows["kernels"][in_graphs].sum() / max(rows["kernels"].sum(), 1))
