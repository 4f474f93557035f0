"""How much arithmetic does each rank get through, and what leads its compute?"""

import numpy as np
import pandas as pd

from tracekit.job.account.cells import launched_work
from tracekit.job.account.ledger import ledger
from tracekit.job.counted_steps import device_unseen, per_step
from tracekit.job.job import Job
from tracekit.tables.details import averaged
from tracekit.tables.device.flops import rated
from tracekit.tables.device.gpu_peaks import Peaks

_LEAST_COVERED = 0.8  # of the matrix time; with less of it counted, the figure would be off by a quarter
_MOST_UNRATED = 0.001  # of the FLOPs may lack a peak; so few cannot change the figure as it is printed


def flop_totals(job: Job, override: Peaks | None = None) -> pd.DataFrame:
    """By rank, the columns of the `utilisation` table that rest on FLOPs, and `model_tflop`."""
    return job.remembered(
        f"flop totals {override or None} {job.shown_ranks}", lambda: _flop_totals(job, override)
    )


def _flop_totals(job: Job, override: Peaks | None) -> pd.DataFrame:
    rows = rated(job, override)
    tflop = rows["flops"] * rows["calls"] / 1e12
    model_tflop = rows["model_flops"] * rows["calls"] / 1e12
    peak = rows["peak_tflop_per_s"]
    sums = {
        "tflop": tflop,
        "model_tflop": model_tflop,
        "unrated_tflop": tflop * peak.isna(),
        "seconds_at_peak": (tflop / peak).fillna(0),
        "model_seconds_at_peak": (model_tflop / peak).fillna(0),
        "covered_ns": rows["device_ns"] * (rows["flops"] > 0),
    }
    totals = (
        per_step(job, rows.assign(**sums), ["rank"], [*sums, "device_ns"]).set_index("rank").astype(float)
    )
    covered_share = totals["covered_ns"] / totals["device_ns"]
    totals.loc[~(covered_share >= _LEAST_COVERED) | device_unseen(job)] = np.nan

    step_s = ledger(job).set_index("rank")["step_us"].reindex(totals.index) / 1e6
    rated_step_s = step_s.where(totals["unrated_tflop"] < _MOST_UNRATED * totals["tflop"])
    return totals[["tflop", "model_tflop"]].assign(
        tflop_per_s=totals["tflop"] / step_s,
        flops_utilisation=totals["seconds_at_peak"] / rated_step_s,
        model_flops_utilisation=totals["model_seconds_at_peak"] / rated_step_s,
        covered_share=covered_share,
    )


def compute_times(job: Job, by: str) -> pd.DataFrame:
    """The chosen ranks' kernels and copies by a key of the account: `work_ns` per step, and its `share`.

    The largest comes first. By `operator`, each has its backward with it.
    """
    rows = averaged(job, launched_work(job), [by], ["work_ns"]).set_index(by)
    rows["share"] = rows["work_ns"] / max(rows["work_ns"].sum(), 1)
    return rows.sort_values("work_ns", ascending=False, kind="stable")
