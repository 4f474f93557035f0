"""Which kernels take the time, and are they as fast on every rank?"""

from dataclasses import replace

import numpy as np
import pandas as pd

from tracekit.job.account.cells import kernel_cells
from tracekit.job.counted_steps import counted_steps, job_steps, per_step, weights
from tracekit.job.job import Job, once
from tracekit.job.peers.peers import beside_baseline
from tracekit.model.arrays import group, quantiles_by, sum_by
from tracekit.model.table import Table
from tracekit.model.vocabulary.rules import KERNEL_CLASSES
from tracekit.summary.device import KernelKeys, KernelRuns

_NAME = "A short name; in a CPU trace, the operator, with its self time."
_CLASS = f"One of {', '.join(f'`{name}`' for name in KERNEL_CLASSES)}."
_NEEDS = "The counted steps hold no device work."

KERNELS = Table(
    "kernels",
    "Kernels, copies and fills of the counted steps, by total time, over all chosen ranks.",
    {
        "name": _NAME,
        "class": _CLASS,
        "operator": "The innermost operator that launched it.",
        "count": "How often it ran.",
        "total_us": "The sum of its durations.",
        "per_step_us": "That sum as a mean for one rank and step.",
        "share": "Its share of all kernels' time.",
        "mean_us": "Mean duration.",
        "min_us": "Shortest duration.",
        "median_us": "Median duration.",
        "p95_us": "95th percentile.",
        "max_us": "Longest duration.",
        "full_name": "The name in the trace.",
    },
    _NEEDS,
)
KERNELS_BY_RANK = Table(
    "kernels_by_rank",
    "Each kernel on each rank, beside the ranks that do the same work.",
    {
        "rank": "The rank.",
        "name": _NAME,
        "class": _CLASS,
        "operator": "The innermost operator that launched it.",
        "calls": "Runs per counted step.",
        "per_step_us": "Its time per counted step.",
        "mean_us": "Mean duration.",
        "peers_mean_us": "Its mean duration on the baseline: in each step, the rank of the same pipeline "
        "stage at the lower quartile (on the CPU, the median) of time outside communication.",
        "excess_us": "Time per step beyond what the peers' mean would take; 0 for communication.",
        "full_name": "The name in the trace.",
    },
    _NEEDS,
)


@once
def counted_runs(job: Job) -> tuple[KernelRuns, KernelKeys]:
    """The counted runs of all files, and the keys that they refer to. Their `step` is a step index."""
    keys = [file.summary.kernel_keys for file in job.files]
    first_keys = np.cumsum([0, *map(len, keys)])
    own = (file.summary.kernel_runs for file in job.files)
    runs = KernelRuns.concat(
        [
            replace(one, key=one.key + first_key, step=one.step + first_step)
            for one, first_key, first_step in zip(own, first_keys, job.first_step_index, strict=False)
        ]
    )
    is_counted = weights(job, runs.step) > 0
    return runs if is_counted.all() else runs.take(is_counted), KernelKeys.concat(keys)


def kernels(job: Job) -> pd.DataFrame:
    (runs, keys), steps = counted_runs(job), job_steps(job)
    if job.chosen_ranks is not None:
        runs = runs.take(steps["rank"].isin(job.chosen_ranks).to_numpy()[runs.step])
    codes, first = group(keys.full_name, keys.operator, keys.kernel_class)
    kernel, size = codes[runs.key], len(first)
    count, total_ns = np.bincount(kernel, minlength=size), sum_by(kernel, runs.duration_ns, size)
    spread = quantiles_by(kernel, runs.duration_ns, size, 0, 0.5, 0.95, 1)
    rows = pd.DataFrame(
        {
            **keys.take(first).arrays(),
            **dict(zip(("min_ns", "median_ns", "p95_ns", "max_ns"), spread, strict=True)),
            "class": keys.kernel_class[first],
            "count": count,
            "total_ns": total_ns,
            "mean_ns": total_ns / np.maximum(count, 1),
            "per_step_ns": total_ns / max(len(job.shown(counted_steps(job))), 1),
            "share": total_ns / max(total_ns.sum(), 1),
        }
    )
    return KERNELS.frame(rows[count > 0].sort_values("total_ns", ascending=False, kind="stable"))


@once
def kernels_by_rank(job: Job) -> pd.DataFrame:
    keys, sums = ["name", "class", "operator", "full_name"], ["duration_ns", "calls"]
    by_step = beside_baseline(job, kernel_cells(job), keys, sums)
    by_step = by_step.assign(rank=job_steps(job)["rank"].to_numpy()[by_step["step_index"]])
    rows = per_step(job, by_step, ["rank", *keys], [*sums, *(f"baseline_{name}" for name in sums)])
    rows["per_step_ns"] = rows["duration_ns"]
    rows["mean_ns"] = rows["duration_ns"] / rows["calls"]
    # A kernel that the baseline never runs is extra work, and no slower than anything.
    rows["peers_mean_ns"] = (rows["baseline_duration_ns"] / rows["baseline_calls"]).fillna(rows["mean_ns"])
    slower_ns = (rows["mean_ns"] - rows["peers_mean_ns"]).clip(lower=0) * rows["calls"]
    rows["excess_ns"] = slower_ns.where(rows["class"] != "communication", 0)
    return KERNELS_BY_RANK.frame(rows.sort_values(["excess_ns", "per_step_ns"], ascending=False))
