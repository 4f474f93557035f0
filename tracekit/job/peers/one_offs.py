"""Which steps are so unlike the rest, for no reason that the trace records, that a mean must not hold both?

Spread over a window of three steps, one stall would pass for a large cost of every step. And if a job
changes its pace, the mean tells only where the recording happened to end.
"""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from tracekit.job.comparison import usual_of
from tracekit.job.counted_steps import counted_steps, job_steps
from tracekit.job.job import Job
from tracekit.job.peers.excess import excess
from tracekit.job.peers.peers import own_times
from tracekit.job.slow_steps import (
    ANOTHER_KIND,
    OUTLIER,
    has_recorded_cause,
    may_open_the_job,
    step_durations,
)
from tracekit.job.slower import is_slower
from tracekit.job.soundness import cannot_tell, sound_part

_LEAST_OF_A_KIND = 2


@dataclass(frozen=True)
class Kinds:
    """Rows of `job_steps`."""

    fast: pd.DataFrame
    slow: pd.DataFrame


def with_unusual_steps_flagged(job: Job) -> Job:
    """The job that every table, finding, prediction and comparison starts from."""
    if job.unusual_steps or cannot_tell(job):
        return job
    for flag, find in (("warm_up", _slow_start), ("fast_kind", _fast_kind), ("one_off", _one_off)):
        sound = sound_part(job)
        counted = counted_steps(sound)
        unusual = find(sound, counted)
        if len(unusual) and _can_be_left_out(unusual, counted.drop(unusual.index)):
            job = replace(
                job, unusual_steps=job.unusual_steps | dict.fromkeys(_names(unusual), flag), memo={}
            )
    return job


def _names(steps: pd.DataFrame) -> set[tuple[int, int]]:
    return set(zip(steps["window"].tolist(), steps["step"].tolist(), strict=True))


def _can_be_left_out(unusual: pd.DataFrame, usual: pd.DataFrame) -> bool:
    """Each rank must keep a step, and the numbers must tell the two apart on all ranks."""
    return set(unusual["rank"]) <= set(usual["rank"]) and not _names(unusual) & _names(usual)


def two_kinds(job: Job, steps: pd.DataFrame) -> Kinds | None:
    """The steps on each side of the widest gap in their durations, if it is wide and both have several."""
    durations = step_durations(steps).sort_values()
    if len(durations) < 2 * _LEAST_OF_A_KIND:
        return None
    ratios = (durations / durations.shift().clip(lower=1)).to_numpy()
    fast_count = _LEAST_OF_A_KIND + int(
        ratios[_LEAST_OF_A_KIND : len(ratios) - _LEAST_OF_A_KIND + 1].argmax()
    )
    if not is_slower(
        durations.iloc[fast_count], durations.iloc[:fast_count], ANOTHER_KIND, job.device.jitter_ns
    ):
        return None
    is_fast = steps["key"].isin(durations.index[:fast_count])
    return Kinds(steps[is_fast], steps[~is_fast])


def _slow_start(job: Job, counted: pd.DataFrame) -> pd.DataFrame:
    """The slow kind, if the job begins with it and never returns to it, as while kernels are being tuned."""
    kinds = two_kinds(job, counted)
    if kinds is None or kinds.slow["key"].max() > kinds.fast["key"].min():
        return counted[:0]
    opens_the_job = may_open_the_job(job, job_steps(job).query("key == 0"))
    is_warm_up = opens_the_job and not has_recorded_cause(job, kinds.slow, kinds.fast, only_pauses=True)
    return kinds.slow if is_warm_up else counted[:0]


def _fast_kind(job: Job, counted: pd.DataFrame) -> pd.DataFrame:
    """The fast steps of a job that changed its pace once. Kinds that take turns are both its steady cost."""
    kinds = two_kinds(job, counted)
    if kinds is None:
        return counted[:0]
    fast, slow = kinds.fast["key"], kinds.slow["key"]
    changed_once = fast.max() < slow.min() or slow.max() < fast.min()
    return kinds.fast if changed_once and not has_recorded_cause(job, kinds.slow, kinds.fast) else counted[:0]


def _one_off(job: Job, counted: pd.DataFrame) -> pd.DataFrame:
    keys = _outlying_keys(job, counted)
    # A stall at the end of one rank's step lengthens the others' next step.
    if not keys or max(keys) - min(keys) > 1:
        return counted[:0]
    slow, usual = counted[counted["key"].isin(keys)], counted[~counted["key"].isin(keys)]
    if not _can_be_left_out(slow, usual) or has_recorded_cause(job, slow, usual):
        return counted[:0]
    growth = growth_of(job, slow, usual)
    same_rank = usual.index[usual["rank"] == slow["rank"][growth.worst]]
    if growth.ranks and growth.extra_ns < np.median(excess(job).total[same_rank]):
        return counted[:0]  # a rank that is always slow was somewhat slower still
    return slow


def _outlying_keys(job: Job, counted: pd.DataFrame) -> set[int]:
    """Each rank's longest step, where it lies far beyond that rank's other steps."""
    longest_first = counted.sort_values("duration_ns", ascending=False, kind="stable")
    duration_ns, key = longest_first["duration_ns"].to_numpy(), longest_first["key"].to_numpy()
    by_rank = [np.asarray(rows) for rows in longest_first.groupby("rank").indices.values()]
    return {
        int(key[rows[0]])
        for rows in by_rank
        if is_slower(duration_ns[rows[0]], duration_ns[rows[1:]], OUTLIER, job.device.jitter_ns)
    }


@dataclass(frozen=True)
class Growth:
    extra_ns: float  # the most by which a rank's step exceeds its usual one
    ranks: list[int]  # whose own work grew by half of that; none if only communication did
    worst: int  # the step index that shows it best


def growth_of(job: Job, slow: pd.DataFrame, usual: pd.DataFrame) -> Growth:
    times = np.column_stack([job_steps(job)["duration_ns"], own_times(job).sum(axis=1)])
    growth_ns, own_growth_ns = (times - usual_of(job, times, usual.index.to_numpy()))[slow.index].T
    ranks = slow["rank"][own_growth_ns >= growth_ns.max() / 2].unique().tolist()
    worst = slow.index[int(np.argmax(own_growth_ns if ranks else growth_ns))]
    return Growth(float(growth_ns.max()), ranks, int(worst))
