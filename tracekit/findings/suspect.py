"""What a rule hands back, and the few figures that several rules quote."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from enum import Enum
from pathlib import PurePosixPath

import pandas as pd

from tracekit.job.account.dispatch import dispatch
from tracekit.job.account.user_lines import LineTime
from tracekit.job.counted_steps import job_steps, mean_step_ns
from tracekit.job.job import Job
from tracekit.model.columns import Array
from tracekit.model.sites import Site, SiteKind
from tracekit.model.step_bounds import WHOLE_TRACE
from tracekit.model.terms import Mode
from tracekit.replay.changes import Change
from tracekit.replay.simulate import Edit, Replay
from tracekit.text import duration, shorten

SMALLEST_SHARE = 0.03  # of the step; a smaller saving is within what steps vary by, and is not shown
# A fix that moves work to gloo's threads or to loader workers takes back this much where all share the CPU.
_SMALLEST_SHARE_MOVED_ON_CPU = 0.07
_SHARE_OF_WORST = 0.25  # a rank with less than this share of the worst rank's time is not listed


class Basis(Enum):
    """What a saving rests on. The value is the finding's `saving_basis`."""

    REPLAY = "replay"  # the repair is the very change that is advised
    BOUND = "bound"  # the repair is an ideal that the advised change may not reach
    ESTIMATE = "estimate"  # it rests on facts from outside the trace, such as a GPU's peak speed


@dataclass(frozen=True)
class Settings:
    """Changes of configuration that might fix a fault. Replay picks the one to advise."""

    advice: list[tuple[Change, str]]  # each change with the advice that makes it; the easiest come first
    evidence: str  # the finding's evidence, without any word of a ceiling
    ceiling_ns: float = 0  # the time at stake; a change must save a fair part of it to count as the fix
    otherwise: str = ""  # the advice if none does; without it the suspect is dropped


@dataclass(frozen=True)
class Suspect:
    """A fault that the ledger shows. It becomes a finding if repairing it would shorten the step."""

    kind: str
    ranks: list[int]  # most to blame first
    title: str  # one sentence, without its full stop
    evidence: str
    advice: str
    bound_ns: float  # the saving where there is no replay, and a cap on it unless the basis is REPLAY
    repair: Callable[[Replay], Edit] | None = None  # None where replay cannot model it
    cause: str = ""
    basis: Basis = Basis.REPLAY
    named_ns: float = math.inf  # the time per step that the title names
    why_more: str = "other work waits behind it"  # completes "The saving is larger than that because ..."
    sites: tuple[LineTime, ...] = ()  # from `costliest_lines`
    settings: Settings | None = None
    symptoms: tuple[str, ...] = ()  # the kinds whose bounds hold this fault's time as well
    beyond_repair_ns: float = 0  # per step: what the fix also saves, and `repair` has no label for
    least_ns: float = 0  # a smaller saving is no finding, even if it reaches `SMALLEST_SHARE`


def of_step(job: Job, ns: float) -> str:
    """`12.0 ms per step (8%)`. The share is of the mean step, as in every other sentence."""
    per_step = "" if job.step_source == WHOLE_TRACE else " per step"
    return f"{duration(ns / 1000)}{per_step} ({ns / max(mean_step_ns(job), 1):.0%})"


def if_only_once(job: Job, step_indices: Array) -> str:
    """The end of a title whose time per step was all lost in one of several steps; otherwise empty."""
    steps = job_steps(job)
    affected = steps.iloc[step_indices]
    step_count = steps["key"][steps["counted"]].nunique()
    if affected["key"].nunique() != 1 or step_count == 1:
        return ""
    step = affected["step"].iloc[0]
    return f". This happened once, in step {step}, and the time is the mean of {step_count} steps"


def matters(job: Job, ns: float) -> bool:
    """Whether the time is worth a replay. The margin allows for savings beyond the exposed time itself."""
    return ns >= SMALLEST_SHARE / 2 * mean_step_ns(job) > 0


def least_worth_moving_ns(job: Job) -> float:
    """The least saving at which to advise moving work into the background."""
    return _SMALLEST_SHARE_MOVED_ON_CPU * mean_step_ns(job) if job.mode == Mode.CPU else 0


def worst_first(by_rank: "pd.Series[float]") -> list[int]:
    """The ranks that have a fair part of the largest value."""
    affected = by_rank[by_rank >= _SHARE_OF_WORST * by_rank.max()]
    return [int(rank) for rank in affected.sort_values(ascending=False, kind="stable").index]


def owner_ns(job: Job, owner: str, column: str) -> "pd.Series[float]":
    """One owner's `host_us` or `exposed_us` for each rank, in nanoseconds."""
    rows = dispatch(job)
    return (rows[rows["owner"] == owner].set_index("rank")[column].astype(float) * 1000).reindex(
        job.ranks, fill_value=0.0
    )


def quoted(name: str) -> str:
    return f"`{shorten(name, 70)}`"


def at_site(site: Site) -> str:
    """The site as it follows a verb: "in `aten::mm`", "between aten::mm and aten::relu"."""
    if site.kind == SiteKind.FRAME:
        place = f"{PurePosixPath(site.file).name}:{site.line}"
        return f"at {quoted(place)}" if site.name.startswith("<") else f"in {quoted(site.name)} ({place})"
    return str(site) if site.kind == SiteKind.BETWEEN else f"in {quoted(site.name)}"
