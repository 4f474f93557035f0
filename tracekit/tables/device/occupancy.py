"""Does each kernel use tensor cores, and does it fill the GPU?"""

import numpy as np
import pandas as pd

from tracekit.job.job import Each, Job
from tracekit.model.activity import Activity
from tracekit.model.arguments import number_in, per_args
from tracekit.model.arrays import strings
from tracekit.model.columns import Array
from tracekit.model.table import Table
from tracekit.model.terms import Mode, WorkKind
from tracekit.model.trace import Argument
from tracekit.model.vocabulary.tensor_cores import tensor_cores
from tracekit.summary.device import kernel_keys
from tracekit.summary.flop_counts import FAMILIES
from tracekit.tables.details import averaged, counted, summed

OCCUPANCY = Table(
    "occupancy",
    "Compute kernels' use of the GPU. Means for one rank and counted step; ratios are weighted by time.",
    {
        "name": "A short name.",
        "class": "As in the `kernels` table.",
        "calls": "Runs per step.",
        "device_us": "Their time per step.",
        "tensor_cores": "`yes`, `no` or `unknown`, by the kernel's name. AMD's matrix cores count.",
        "occupancy": "The profiler's estimate, from the launch, of the share of warps in use; not measured.",
        "blocks_per_sm": "Below 1, some multiprocessors have nothing to do.",
        "full_name": "The name in the trace.",
    },
    "The counted steps hold no GPU kernels.",
)
# Each ratio is a sum of value times duration, over the sum of the durations that have a value.
RATIOS = ("occupancy", "blocks_per_sm", "sm_share")
_LEAST_KNOWN = 0.75  # of the time; the profiler skips the largest kernels, so a lesser share misleads
WEIGHTED = [f"{ratio}_{part}" for ratio in RATIOS for part in ("sum", "ns")]


def kernel_rows(activity: Activity) -> pd.DataFrame:
    """The compute kernels' sums, by step and kernel."""
    work = activity.work
    keys, key = kernel_keys(activity)
    computes = work.kind == WorkKind.COMPUTE
    on_gpu = activity.mode == Mode.GPU
    duration = (work.end - work.start)[computes]
    args = activity.trace.device.args[work.row[computes]] if on_gpu else np.zeros(len(duration), int)
    # An estimate of 0 means that the profiler could not make one.
    occupancy = per_args(activity, args, number_in(Argument.OCCUPANCY_PERCENT), float) / 100
    blocks = per_args(activity, args, number_in(Argument.BLOCKS_PER_SM), float)
    sums: dict[str, Array] = {}
    for ratio, value in zip(RATIOS, (occupancy, blocks, np.minimum(blocks, 1)), strict=True):
        sums[f"{ratio}_sum"] = np.nan_to_num(value) * duration
        sums[f"{ratio}_ns"] = np.where(np.isnan(value), 0, duration)
    rows = summed(
        {"step": activity.work_step[computes], "key": key[computes]},
        calls=1,
        device_ns=duration,
        **sums,
    )
    multiplies = np.isin(keys.kernel_class, [*FAMILIES, "other"])
    cores = strings([tensor_cores(*pair) for pair in zip(keys.full_name, multiplies.tolist(), strict=True)])
    index = rows.pop("key").to_numpy()
    labels = {
        "name": keys.name,
        "class": keys.kernel_class,
        "full_name": keys.full_name,
        "tensor_cores": cores,
    }
    return rows.assign(**{column: values[index] for column, values in labels.items()})


def with_ratios(rows: pd.DataFrame) -> pd.DataFrame:
    """A mean of the few kernels that have a value would pass for that of all, so it is left empty."""
    known = {ratio: rows[f"{ratio}_ns"] for ratio in RATIOS}
    enough = _LEAST_KNOWN * rows["device_ns"]
    return rows.assign(**{ratio: rows[f"{ratio}_sum"] / ns.where(ns > enough) for ratio, ns in known.items()})


def occupancy(job: Job, each: Each) -> pd.DataFrame:
    if job.mode != Mode.GPU or not len(rows := counted(job, each, kernel_rows)):
        return OCCUPANCY.frame()
    rows = averaged(
        job, rows, ["name", "class", "tensor_cores", "full_name"], ["calls", "device_ns", *WEIGHTED]
    )
    return OCCUPANCY.frame(with_ratios(rows).sort_values("device_ns", ascending=False))
