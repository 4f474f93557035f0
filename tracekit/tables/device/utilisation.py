"""How much of each GPU's capacity does the step use?"""

import numpy as np
import pandas as pd

from tracekit.job.counted_steps import per_step
from tracekit.job.job import Each, Job
from tracekit.model.table import Table
from tracekit.model.terms import Mode
from tracekit.tables.details import counted
from tracekit.tables.device.gpu_peaks import Peaks
from tracekit.tables.device.occupancy import WEIGHTED, kernel_rows, with_ratios
from tracekit.tables.device.throughput import flop_totals
from tracekit.tables.step.ranks import ranks

UTILISATION = Table(
    "utilisation",
    "Each rank's use of its GPU over the mean counted step.",
    {
        "rank": "The rank.",
        "device": "The name of its GPU.",
        "tflop": "1e12 FLOPs per step in the rows of the `flops` table, recomputation included.",
        "tflop_per_s": "That over the whole step.",
        "flops_utilisation": "Hardware FLOPs utilisation: the time that those FLOPs take at the peak of "
        "their precision, as a share of the step. Empty if a peak is unknown.",
        "model_flops_utilisation": "Model FLOPs utilisation (MFU): the same without the FLOPs of "
        "recomputation, by activation checkpointing or inside fused attention.",
        "covered_share": "The share of product, convolution and attention time whose FLOPs are known. "
        "Under 100% the four figures before are lower bounds, and under 80% they are empty.",
        "tensor_core_share": "Compute kernels' time in those that use tensor cores.",
        "unknown_share": "Their time in kernels whose names do not tell.",
        "occupancy": "Their estimated occupancy, weighted by time; empty if a quarter has no estimate.",
        "sm_share": "The share of multiprocessors that they give a block to, weighted by time.",
    },
    "The counted steps hold no compute.",
)


def utilisation(job: Job, each: Each, override: Peaks | None) -> pd.DataFrame:
    arithmetic = flop_totals(job, override)
    if not len(rows := counted(job, each, kernel_rows)):
        return UTILISATION.frame()
    sums = {
        "cores_ns": rows["device_ns"] * (rows["tensor_cores"] == "yes"),
        "unknown_ns": rows["device_ns"] * (rows["tensor_cores"] == "unknown"),
    }
    result = per_step(job, rows.assign(**sums), ["rank"], [*sums, *WEIGHTED, "device_ns"])
    result = with_ratios(result).set_index("rank")
    on_gpu = 1.0 if job.mode == Mode.GPU else np.nan
    result["tensor_core_share"] = result["cores_ns"] / result["device_ns"] * on_gpu
    result["unknown_share"] = result["unknown_ns"] / result["device_ns"] * on_gpu
    result["device"] = ranks(job).set_index("rank")["device"]
    return UTILISATION.frame(result.join(arithmetic).sort_index().reset_index())
