"""Is a step slower than the others, and does the trace record why?

The first step, warm-up, one-offs and steps of two kinds are all judged by these two tests.
"""

import numpy as np
import pandas as pd

from tracekit.job.comparison import usual_of
from tracekit.job.job import Job, once
from tracekit.job.recorded_cells import operator_runs, recorded_cells
from tracekit.job.slower import Margin
from tracekit.model.arrays import group, is_among
from tracekit.model.columns import Array
from tracekit.model.sites import SiteKind
from tracekit.model.step_bounds import PROFILER_STEPS
from tracekit.model.terms import Cause, Owner
from tracekit.model.vocabulary.host_time import is_collectors_span

# More than steady steps vary. It is enough for a step that is under suspicion anyway, as the first one is.
SLOWER = Margin(share=0.1, share_of_one=0.25, ranges=0.5)
# More than chance explains in any step. The ranges are those of Tukey's rule for outliers.
OUTLIER = Margin(share=0.1, share_of_one=0.5, ranges=1.5)
# So much more that a mean would describe neither step.
ANOTHER_KIND = Margin(share=1, share_of_one=1, ranges=1.5)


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
    costs = _step_costs(job)
    usual_costs = pd.DataFrame(usual_of(job, costs.to_numpy(), usual.index.to_numpy()), columns=costs.columns)
    usual_costs = usual_costs.loc[slow.index]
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

    def host_ns(*owners: Owner) -> Array:
        return job.by_step(cells[is_among(cells["owner"].to_numpy(), owners)], "host_ns")

    return pd.DataFrame(
        {
            "duration_ns": np.concatenate(
                [one.summary.steps.end - one.summary.steps.start for one in job.files]
            ),
            "pause_ns": host_ns(Owner.GC, Owner.CHECKPOINT),
            "loader_and_compiler_ns": host_ns(Owner.DATA_LOADER, Owner.COMPILE),
            "calls": job.by_step(work, "calls"),
            "size": job.by_step(work, "size"),
            "own_ns": job.by_step(cells[cells["cause"] != Cause.COMM_TRANSFER], "time_ns"),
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
    return job.by_step(rows, new_ns)
