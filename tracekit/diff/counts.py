"""The amount of work in a step. Unlike times, these are the same on a busy machine as on an idle one."""

import math

import pandas as pd

from tracekit.job.account.dispatch import host_rows
from tracekit.job.comm.collective_costs import collective_costs
from tracekit.job.counted_steps import device_unseen, job_steps, weights
from tracekit.job.job import Job
from tracekit.model.terms import Mode
from tracekit.tables.device.throughput import flop_totals
from tracekit.text import size

# Each count, with what a run needs in order to have it.
COUNTS = {
    "flops": "shapes, and operators whose FLOPs tracekit can count",
    "collective_bytes": "the size of every collective, which comes with shapes",
    "launches": "all its device events",
    "syncs": "a GPU, and all its device events",
}
_PREFIXES = {"P": 1e15, "T": 1e12, "G": 1e9, "M": 1e6}


def counts_of(job: Job) -> dict[str, float]:
    """Means for one chosen rank and counted step. A count that the traces do not give is left out."""

    def mean(rows: pd.DataFrame, column: str) -> float:
        rows = job.shown(rows)
        weight = weights(job, rows["step_index"])
        total = (rows[column] * weight)[weight > 0].astype(float).sum(skipna=False)
        return float(total) / len(job.shown_ranks)

    found = {"flops": 1e12 * flop_totals(job)["tflop"].astype(float).mean(skipna=False)}
    if job.mode != Mode.BLIND and not device_unseen(job):
        collectives = collective_costs(job)
        found["collective_bytes"] = mean(collectives[collectives["kind"] != "barrier"], "size_bytes")
        if job.mode == Mode.CPU:
            found["launches"] = mean(host_rows(job), "calls")
        else:
            steps, syncs = job_steps(job), job.gather("syncs")
            found["launches"] = mean(steps.assign(step_index=steps.index), "launches")
            found["syncs"] = mean(syncs[~syncs["full_queue"]], "calls")
    # Twelve digits drop the rounding errors of a mean, so that equal work gives equal counts.
    return {
        name: float(f"{found[name]:.12g}") for name in COUNTS if not math.isnan(found.get(name, math.nan))
    }


def count_text(name: str, amount: float, sign: bool = False) -> str:
    """`1.20 TFLOP`, `64.0 MiB` or `1,024`."""
    plus = "+" if sign and amount > 0 else ""
    if name == "collective_bytes":
        return plus + size(amount)
    for prefix, scale in _PREFIXES.items() if name == "flops" else ():
        if abs(amount) >= scale:
            return f"{plus}{amount / scale:.2f} {prefix}FLOP"
    return plus + f"{amount:,.1f}".removesuffix(".0")
