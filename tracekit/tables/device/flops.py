"""How near do matrix products, convolutions and attention come to what the GPU can do?"""

import numpy as np
import pandas as pd

from tracekit.job.counted_steps import weights
from tracekit.job.job import Job
from tracekit.model.table import Table
from tracekit.tables.details import DEVICE_US_MEANING, averaged
from tracekit.tables.device.gpu_peaks import Peaks, checked, peaks_of
from tracekit.tables.step.ranks import ranks

FLOPS = Table(
    "flops",
    "Matrix products, convolutions and attention on the roofline. Means for one rank and counted step.",
    {
        "operator": "The operator.",
        "shapes": "Of its tensor inputs.",
        "precision": "`bf16`, `fp8`, ...; for floats `tf32` or `fp32` by the kernel's name, else `float`.",
        "calls": "Calls per step.",
        "device_us": DEVICE_US_MEANING,
        "gflop": "1e9 FLOPs per call. A multiply-add is two; a causal mask halves attention.",
        "tflop_per_s": "Achieved, in 1e12 FLOPs per second.",
        "gb_per_s": "Achieved, if each operand is read once and each result written once.",
        "flop_per_byte": "Its arithmetic intensity.",
        "bound": "`compute` or `memory`: the peak that limits that intensity.",
        "roof_share": "Achieved as a share of that limit.",
        "lost_us": "Time per step beyond what the limit would take.",
        "peak_tflop_per_s": "The GPU's dense peak for that precision; empty if unknown: see --peaks.",
        "peak_gb_per_s": "Its memory bandwidth; empty if unknown.",
    },
    "The counted steps hold no such operator whose inputs tell its FLOPs. `tracekit collect` records shapes "
    "unless given --no-shapes; convolutions and attention need torch 2.1, and CUDA graphs hide all.",
)


def rated(job: Job, override: Peaks | None) -> pd.DataFrame:
    """The chosen ranks' products in counted steps, with the peaks of each one's GPU."""
    checked(override)
    rows = job.shown(job.gather("products"))
    rows = rows[weights(job, rows["step_index"]) > 0]
    device = rows["rank"].map(ranks(job).set_index("rank")["device"])
    peak_tflop_per_s, peak_gb_per_s = np.full((2, len(rows)), np.nan)
    for name in device.unique():
        peaks, own = peaks_of(name, override), (device == name).to_numpy()
        peak_tflop_per_s[own] = rows["precision"][own].map(peaks)
        peak_gb_per_s[own] = peaks.get("memory", np.nan)
    return rows.assign(peak_tflop_per_s=peak_tflop_per_s, peak_gb_per_s=peak_gb_per_s)


def flops(job: Job, override: Peaks | None) -> pd.DataFrame:
    rows = rated(job, override).query("flops > 0")
    if not len(rows):
        return FLOPS.frame()
    by = ["operator", "shapes", "precision", "flops", "bytes", "peak_tflop_per_s", "peak_gb_per_s"]
    rows = averaged(job, rows, by, ["calls", "device_ns"])
    call_ns = rows["device_ns"] / rows["calls"]
    compute_ns = rows["flops"] / rows["peak_tflop_per_s"] / 1e3
    memory_ns = rows["bytes"] / rows["peak_gb_per_s"]
    least_ns = np.maximum(compute_ns, memory_ns)
    rows = rows.assign(
        gflop=rows["flops"] / 1e9,
        tflop_per_s=rows["flops"] / call_ns / 1e3,
        gb_per_s=rows["bytes"] / call_ns,
        flop_per_byte=rows["flops"] / rows["bytes"],
        bound=np.select([compute_ns >= memory_ns, compute_ns < memory_ns], ["compute", "memory"], ""),
        roof_share=least_ns / call_ns,
        lost_ns=(call_ns - least_ns).clip(lower=0) * rows["calls"],
    )
    return FLOPS.frame(rows.sort_values("device_ns", ascending=False))
