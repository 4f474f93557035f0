"""What the rules about host time share: their rows, and figures that are net of the profiler's own cost."""

from typing import Any

import numpy as np
import pandas as pd

from tracekit.findings.suspect import matters
from tracekit.job.account.dispatch import host_rows
from tracekit.job.counted_steps import means_by_rank
from tracekit.job.job import Job
from tracekit.model.sites import NO_SITE
from tracekit.model.terms import Mode, Owner
from tracekit.text import duration

# The cost per event comes from a tight loop or from another model, and a real model's colder caches raise it.
# So time is real only beyond this multiple of the cost. benchmarks/profiler_cost.py measures the ratio.
_PROFILER_MARGIN = 1.5
_WORTH_A_MENTION = 0.01  # of the time that a finding names


def rows_of(job: Job, *owners: Owner) -> pd.DataFrame:
    rows = host_rows(job)
    return rows[rows["owner"].isin(owners)]


def rank_means(job: Job, rows: pd.DataFrame) -> pd.DataFrame:
    """Each rank's times in some host rows, per counted step.

    `net_host_ns` and `net_exposed_ns` leave out the profiler's cost. All of it is taken from the idle time,
    since cost that the device hid still used up the host's lead.
    """
    means = means_by_rank(job, rows, ["host_ns", "exposed_ns", "profiler_ns", "calls"])
    for name in ("host_ns", "exposed_ns"):
        means[f"net_{name}"] = np.maximum(means[name] - means["profiler_ns"], 0)
    return pd.DataFrame(means, pd.Index(job.ranks, name="rank"))


def python_ns_at(job: Job, lines: "pd.Series[Any]") -> float:
    """A CPU job's time in Python and dispatch at these lines, per step and rank. A GPU may hide its own."""
    if job.mode != Mode.CPU:
        return 0.0
    rows = rows_of(job, Owner.PYTHON, Owner.OPERATOR, Owner.DTENSOR)
    rows = rows[rows["line"].isin(set(lines) - {NO_SITE})]
    return float(rank_means(job, rows)["net_exposed_ns"].mean())


def worst_rank(means: pd.DataFrame, column: str) -> "pd.Series[float]":
    """The row of `rank_means` with the most of a column."""
    return means.iloc[int(means[column].argmax())]


def beyond_profiler(job: Job, time_ns: float, profiler_ns: float) -> bool:
    """Whether the time matters even if the profiler's part of it is larger than it seems."""
    return matters(job, time_ns - _PROFILER_MARGIN * profiler_ns)


def profiler_note(job: Job, time_ns: float, profiler_ns: float) -> str:
    """Says what was left out of a figure; '' where that is too little to notice."""
    if profiler_ns < _WORTH_A_MENTION * time_ns:
        return ""
    how = "measured" if all(file.summary.profiler_cost.measured for file in job.files) else "estimated"
    return f"The profiler's own cost ({how} at {duration(profiler_ns / 1000)} per step) is left out."
