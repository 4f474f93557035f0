"""Which slow steps do not count, and where did their time go? No such step is dropped in silence."""

from dataclasses import dataclass

import pandas as pd

from tracekit.job.account.dispatch import host_rows
from tracekit.job.account.ledger import cause_times
from tracekit.job.comparison import excess_share, in_usual_step, usual_of
from tracekit.job.counted_steps import counted_step_count, counted_steps, job_steps, only_warm_up
from tracekit.job.job import Job, once
from tracekit.job.peers.one_offs import Kinds, growth_of, two_kinds
from tracekit.job.slow_steps import OUTLIER, may_open_the_job, step_durations
from tracekit.job.slower import is_slower
from tracekit.model.arrays import codes_of
from tracekit.model.columns import Array
from tracekit.model.sites import Site
from tracekit.model.step_bounds import WHOLE_TRACE
from tracekit.model.terms import Cause
from tracekit.text import duration, ranges


@dataclass(frozen=True)
class Stall:
    """A step that is far slower than those that count, for no recorded reason."""

    step: int  # its number
    is_first: bool  # of its window
    may_open_the_job: bool
    duration_ns: float
    ranks: list[int]  # whose own work grew; none if only communication did
    cause: Cause  # what grew the most
    extra_ns: float  # by how much
    site: Site | None  # where the host spent most of that, if that is one place


@dataclass(frozen=True)
class WarmUpSteps:
    """Times are sums over the steps, on the rank where they are largest."""

    steps: list[int]
    duration_ns: float
    loading_ns: float
    capturing_ns: float
    came_again: bool  # after a steady step


@once
def stalls(job: Job) -> list[Stall]:
    steps = job_steps(job)
    counted, left_out = counted_steps(job), steps[steps["chosen"] & ~steps["counted"]]
    slow = [left_out[left_out["one_off"]]]
    for window, first in left_out[left_out["first_step"]].groupby("window"):
        others = step_durations(counted[counted["window"] == window])
        if is_slower(first["duration_ns"].median(), others, OUTLIER, job.device.jitter_ns):
            slow.append(first)
    return sorted((_stall(job, rows, counted) for rows in slow if len(rows)), key=lambda stall: stall.step)


def _stall(job: Job, slow: pd.DataFrame, usual: pd.DataFrame) -> Stall:
    growth = growth_of(job, slow, usual)
    worst = growth.worst
    others = usual.index[usual["rank"] == slow["rank"][worst]].to_numpy()
    by_cause = (cause_times(job) - usual_of(job, cause_times(job), others))[worst]
    cause = Cause(int(by_cause.argmax()))
    is_first = bool(slow["first_step"][worst])
    return Stall(
        step=int(slow["step"][worst]),
        is_first=is_first,
        may_open_the_job=is_first and may_open_the_job(job, slow),
        duration_ns=float(slow["duration_ns"][worst]),
        ranks=growth.ranks,
        cause=cause,
        extra_ns=float(by_cause[cause]),
        site=_stall_site(job, worst, others, by_cause[cause]) if cause == Cause.HOST_DISPATCH else None,
    )


def _stall_site(job: Job, worst: int, others: Array, extra_ns: float) -> Site | None:
    """The site that holds half of the extra time."""
    rows = host_rows(job)

    rows = rows[rows["step_index"].isin([worst, *others])]
    step, host_ns = rows["step_index"].to_numpy(), rows["host_ns"].to_numpy()
    share = excess_share(step, host_ns, in_usual_step(job, others), [codes_of(rows["site"].to_numpy())])
    growth_ns = (rows["host_ns"] * share * (step == worst)).groupby(rows["site"], sort=False).sum()
    if not len(growth_ns) or growth_ns.max() < extra_ns / 2:
        return None
    site: Site = growth_ns.index[int(growth_ns.argmax())]
    return site


def warm_up_steps(job: Job) -> WarmUpSteps | None:
    steps = job_steps(job)
    warming = steps[steps["chosen"] & steps["warm_up"]]
    if not len(warming):
        return None
    totals = warming.groupby("rank")[["duration_ns", "loading_ns", "capturing_ns"]].sum().max()
    return WarmUpSteps(
        steps=sorted(set(warming["step"].tolist())),
        duration_ns=float(totals["duration_ns"]),
        loading_ns=float(totals["loading_ns"]),
        capturing_ns=float(totals["capturing_ns"]),
        came_again=bool(warming["key"].max() > steps["key"][steps["counted"]].min()),
    )


def kinds_of_step(job: Job) -> Kinds | None:
    """The two kinds, whether both count or only the slow one."""
    steps = job_steps(job)
    counted, fast = counted_steps(job), steps[steps["chosen"] & steps["fast_kind"]]
    return Kinds(fast, counted) if len(fast) else two_kinds(job, counted)


def not_compared(job: Job) -> list[str]:
    """A few words on each part that the means leave out, such as `step 3 (300 ms) as a one-off`."""
    found = []
    if (warm_up := warm_up_steps(job)) and not only_warm_up(job):
        what = "its start" if job.step_source == WHOLE_TRACE else step_list(warm_up.steps)
        found.append(f"{what} ({duration(warm_up.duration_ns / 1000)}) as warm-up")
    for stall in stalls(job):
        reason = "an unusual first step" if stall.is_first else "a one-off"
        found.append(f"step {stall.step} ({duration(stall.duration_ns / 1000)}) as {reason}")
    if (kinds := kinds_of_step(job)) and kinds.fast["fast_kind"].any():
        time = duration(kinds.fast["duration_ns"].mean() / 1000)
        found.append(f"{step_list(kinds.fast['step'].tolist())} ({time} each) as the faster of two kinds")
    return found


def stall_us_by_cause(job: Job) -> dict[str, float]:
    """What the stalls that are left out would add to the mean step, unless they may be the job's start-up."""
    found = [stall for stall in stalls(job) if not stall.may_open_the_job]
    step_count = counted_step_count(job) + len(found)
    by_cause: dict[str, float] = {}
    for stall in found:
        extra_us = max(stall.extra_ns, 0) / 1000
        by_cause[stall.cause.word] = by_cause.get(stall.cause.word, 0) + extra_us / step_count
    return by_cause


def step_list(numbers: list[int]) -> str:
    return f"step{'s' if len(set(numbers)) > 1 else ''} {ranges(numbers)}"
