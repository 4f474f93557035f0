"""What does each line of the user's code cost in time, needless work and memory?"""

from collections import Counter

import numpy as np
import pandas as pd

from tracekit.job.account.cells import cells
from tracekit.job.account.ledger import CAUSE_COLUMNS
from tracekit.job.account.needless import inspected, needless
from tracekit.job.job import Job
from tracekit.job.peak_memory import inspected_devices
from tracekit.model.sites import Site
from tracekit.model.table import Table
from tracekit.model.terms import Cause
from tracekit.tables.details import averaged

LINES = Table(
    "lines",
    "The step by line of the program, as means for one chosen rank and counted step. Time belongs to the "
    "innermost line of your own code, and a backward pass to the line of its forward.",
    {
        "file": "The file, from the job's folder.",
        "line": "The line's number. Frames from `with_stack` give their function's first line.",
        "function": "The function that it is in.",
        "time_us": "Its part of the step: what it launched, and the time that the device waited for it.",
        "share": "That time as a share of the step. The rest of the step has no known line.",
        "needless_us": "The part of that time which is unused, repeated or padding; empty if not inspected.",
        "peak_bytes": "What it allocated that is alive at the peak; empty if not inspected.",
        "cpu_us": "The CPU's time in it, whether or not the device had other work meanwhile.",
        **CAUSE_COLUMNS,
    },
    "The traces hold no Python stacks. `tracekit collect` samples them, and `--stacks` records every call.",
)


def line_costs(job: Job) -> pd.DataFrame:
    """The columns of `lines`, and the `checksum` of each line's text. The costliest line comes first."""
    amounts = _times(job).join(_needless_ns(job), how="outer").join(_peak_bytes(job), how="outer")
    amounts = amounts.astype(float).fillna(0)
    amounts["share"] = amounts["time_ns"] / max(amounts["time_ns"].sum(), 1)
    sites = pd.DataFrame(
        [(site.file, site.line, site.name, site.checksum) for site in amounts.index],
        columns=["file", "line", "function", "checksum"],
    )
    rows = pd.concat([sites, amounts.reset_index(drop=True)], axis=1)
    rows = rows[rows["line"] > 0].sort_values("time_ns", ascending=False, kind="stable")

    # A lambda shares its line with the function around it.
    how = {"function": "first", "checksum": "first", **dict.fromkeys(amounts.columns, "sum")}
    rows = rows.groupby(["file", "line"], as_index=False, sort=False).agg(how)
    rows = rows.sort_values(["time_ns", "peak_bytes"], ascending=False, kind="stable", ignore_index=True)
    if inspected(job).keys().isdisjoint(job.shown_ranks):
        rows["needless_ns"] = np.nan
    if not rows["peak_bytes"].any():
        rows["peak_bytes"] = np.nan
    return LINES.frame(rows).assign(checksum=rows["checksum"])


def _times(job: Job) -> pd.DataFrame:
    """Indexed by Site. It has a row for the time without a line too."""
    means = averaged(job, cells(job), ["line", "cause"], ["time_ns", "host_ns"])
    by_cause = {f"{cause.word}_ns": means["time_ns"].where(means["cause"] == cause, 0) for cause in Cause}
    times = pd.DataFrame({"time_ns": means["time_ns"], "cpu_ns": means["host_ns"], **by_cause})
    return times.groupby(means["line"].to_numpy(), sort=False).sum()


def _needless_ns(job: Job) -> "pd.Series[float]":
    rows = needless(job)
    rows = rows.assign(line=cells(job)["line"].to_numpy()[rows["cell"].to_numpy()])
    return averaged(job, rows, ["line"], ["time_ns"]).set_index("line")["time_ns"].rename("needless_ns")


def _peak_bytes(job: Job) -> "pd.Series[float]":
    """A mean over the chosen ranks that were inspected."""
    recorded = [device for rank, device in inspected_devices(job).items() if rank in job.shown_ranks]
    sizes: Counter[Site] = Counter()
    for device in recorded:
        for holder in device.peak.holders:
            sizes[holder.origin.line] += holder.size_bytes
    index = pd.Index(list(sizes), dtype=object)
    return pd.Series(list(sizes.values()), index, dtype=float, name="peak_bytes") / max(len(recorded), 1)
