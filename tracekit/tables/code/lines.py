"""What does each line of the user's code cost in time, needless work and memory?"""

from collections import Counter

import numpy as np
import pandas as pd

from tracekit.job.account.cells import cells
from tracekit.job.account.ledger import CAUSE_COLUMNS
from tracekit.job.account.needless import inspected, needless
from tracekit.job.job import Each, Job, once
from tracekit.job.peak_memory import inspected_devices
from tracekit.model.activity import Activity
from tracekit.model.arrays import group, is_among, pick, sum_by
from tracekit.model.frames import passing
from tracekit.model.segments import label_segments
from tracekit.model.sites import Site
from tracekit.model.table import Table
from tracekit.model.terms import HOST_CAUSES, Cause
from tracekit.summary.attribution import Attribution
from tracekit.tables.details import averaged, counted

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
        "with_calls_us": "That time, and that of all the lines that it called.",
        "needless_us": "Of its own time, what is unused, repeated or padding; empty if not inspected.",
        "peak_bytes": "What it allocated that is alive at the peak; empty if not inspected.",
        "cpu_us": "The CPU's time in it, whether or not the device had other work meanwhile.",
        **CAUSE_COLUMNS,
    },
    "The traces hold no Python stacks. `tracekit collect` samples them, and `--stacks` records every call.",
)


@once
def has_lines(job: Job) -> bool:
    return bool(passing(cells(job)["line"], lambda site: site.line).any())


def line_costs(job: Job, each: Each) -> pd.DataFrame:
    """The columns of `lines`, and the `checksum` of each line's text. The costliest line comes first."""
    if not has_lines(job):
        return LINES.frame().assign(checksum=0)
    amounts = pd.concat([_times(job), _with_calls_ns(job, each), _needless_ns(job), _peak_bytes(job)], axis=1)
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
    rows = rows.groupby(["file", "line"], as_index=False, sort=False).agg(how | {"with_calls_ns": "max"})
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


def times_with_calls(activity: Activity) -> pd.DataFrame:
    """The account's `time_ns` by step, for every line of each stack. Cells keep only the innermost line."""
    segments, attribution, code = label_segments(activity), Attribution(activity), activity.user_code
    by_host = is_among(segments.cause, (*HOST_CAUSES, Cause.UNRECORDED)) | (segments.work < 0)
    of_work = pick(attribution.of_work.stack, segments.work)
    stack = np.where(by_host, attribution.of_segments(segments).stack, of_work)
    row, first = group(segments.step, stack)
    sums = zip(segments.step[first], stack[first], sum_by(row, segments.length, len(first)), strict=True)
    rows = [
        (step, code.frames[frame], ns)
        for step, one, ns in sums
        for frame in (dict.fromkeys(code.stacks[one]) if one >= 0 else ())
    ]
    return pd.DataFrame(rows, columns=["step", "line", "with_calls_ns"])


def _with_calls_ns(job: Job, each: Each) -> "pd.Series[float]":
    rows = counted(job, each, times_with_calls)
    return averaged(job, rows, ["line"], ["with_calls_ns"]).set_index("line")["with_calls_ns"]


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
