"""Is a step slower than the others, and does the trace record why?

The first step, warm-up, one-offs and steps of two kinds are all judged by these two tests.
"""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from tracekit.job.job import Job, once
from tracekit.job.recorded_cells import operator_runs, recorded_cells
from tracekit.model.arrays import group, is_among
from tracekit.model.columns import Array
from tracekit.model.sites import SiteKind
from tracekit.model.step_bounds import PROFILER_STEPS
from tracekit.model.terms import Cause, Mode, Owner
from tracekit.model.vocabulary.host_time import is_collectors_span

_CPU_JITTER_NS = 20_000_000  # a few of the time slices for which another thread may keep a core


@dataclass(frozen=True)
class Margin:
    """By how much a step must exceed the longest of the others."""

    share: float  # of that step
    share_of_one: float  # the same where there is only one other step, whose variation is unknown
    ranges: float  # times the range of the other steps
    on_cpu_ns: int


# More than steady steps vary. It is enough for a step that is under suspicion anyway, as the first one is.
SLOWER = Margin(share=0.1, share_of_one=0.25, ranges=0, on_cpu_ns=0)
# More than chance explains in any step. The ranges are those of Tukey's rule for outliers.
OUTLIER = Margin(share=0.1, share_of_one=0.5, ranges=1.5, on_cpu_ns=_CPU_JITTER_NS)
# So much more that a mean would describe neither step.
ANOTHER_KIND = Margin(share=1, share_of_one=1, ranges=1.5, on_cpu_ns=_CPU_JITTER_NS)


def exceeds(job: Job, duration_ns: float, others_ns: "pd.Series[float] | Array", margin: Margin) -> bool:
    others = np.asarray(others_ns)
    if not len(others):
        return False
    least_gap_ns = max(
        (margin.share if len(others) > 1 else margin.share_of_one) * others.max(),
        margin.ranges * (others.max() - others.min()),
        margin.on_cpu_ns if job.mode == Mode.CPU else 0,
    )
    return bool(duration_ns - others.max() > least_gap_ns)


def step_durations(steps: pd.DataFrame) -> "pd.Series[float]":
    """For some rows of `job_steps`, each step's median over the ranks, by `key`."""
    return steps.groupby("key")["duration_ns"].median()


def may_open_the_job(job: Job, first_step: pd.DataFrame) -> bool:
    """Whether a window's first step may be the job's own. `ProfilerStep#n` follows n earlier steps."""
    return job.step_source != PROFILER_STEPS or bool((first_step["step"] == 0).all())


def has_recorded_cause(
    job: Job, slow: pd.DataFrame, usual: pd.DataFrame, *, only_pauses: bool = False
) -> bool:
    """Whether half of the slow steps' extra time went into work that will come again, on some rank.

    That is a checkpoint or a garbage collection and, unless `only_pauses`, also the data loader, compilation,
    more or larger operators, or an annotation that the usual steps lack. Both are rows of `job_steps`.
    """
    costs = _step_costs(job).assign(duration_ns=0.0)
    costs.loc[slow.index, "duration_ns"] = slow["duration_ns"]
    costs.loc[usual.index, "duration_ns"] = usual["duration_ns"]
    usual_costs = costs.loc[usual.index].groupby(usual["rank"]).median()
    usual_costs = usual_costs.reindex(slow["rank"]).set_axis(slow.index)
    growth = costs.loc[slow.index] - usual_costs

    explained_ns = growth["pause_ns"]
    if not only_pauses:
        amounts = ["calls", "size"]
        more_work = (growth[amounts] / usual_costs[amounts].clip(lower=1)).max(axis=1).clip(lower=0)
        explained_ns = explained_ns + growth["loader_and_compiler_ns"] + more_work * usual_costs["own_ns"]
        explained_ns += _in_new_annotations(job, usual)[slow.index]
    by_step = growth.assign(explained_ns=explained_ns).groupby(slow["key"]).max()
    # A stall at the end of one rank's step lengthens the others' next step, in which nothing is recorded.
    return bool(by_step["explained_ns"].max() >= by_step["duration_ns"].max() / 2)


@once
def _step_costs(job: Job) -> pd.DataFrame:
    """By step index, what the summaries record without looking at the peers."""
    cells, work = recorded_cells(job), operator_runs(job)

    def per_step(rows: pd.DataFrame, column: str) -> Array:
        return np.bincount(rows["step_index"] + 1, rows[column], job.first_step_index[-1] + 1)[1:]

    def host_ns(*owners: Owner) -> Array:
        return per_step(cells[is_among(cells["owner"].to_numpy(), owners)], "host_ns")

    return pd.DataFrame(
        {
            "pause_ns": host_ns(Owner.GC, Owner.CHECKPOINT),
            "loader_and_compiler_ns": host_ns(Owner.DATA_LOADER, Owner.COMPILE),
            "calls": per_step(work, "calls"),
            "size": per_step(work, "size"),
            "own_ns": per_step(cells[cells["cause"] != Cause.COMM_TRANSFER], "time_ns"),
        }
    )


def _in_new_annotations(job: Job, usual: pd.DataFrame) -> Array:
    """By step index, Python's time in annotations that none of the usual steps has."""
    rows = recorded_cells(job)
    step_index, sites = rows["step_index"].to_numpy(), rows["site"].to_numpy()
    site, first = group(sites)
    is_new = np.array(
        [one.kind == SiteKind.SPAN and not is_collectors_span(one.name) for one in sites[first]]
    )
    is_new = is_new.astype(bool)[site] & ~np.isin(site, site[np.isin(step_index, usual.index)])
    new_ns = rows["host_ns"].to_numpy() * (is_new & (rows["owner"].to_numpy() == Owner.PYTHON))
    return np.bincount(step_index + 1, new_ns, job.first_step_index[-1] + 1)[1:]
