"""The figures and names that many findings quote."""

from pathlib import PurePosixPath

from tracekit.job.counted_steps import counted_step_count, job_steps, mean_step_ns
from tracekit.job.job import Job
from tracekit.model.columns import Array
from tracekit.model.sites import Site, SiteKind
from tracekit.model.step_bounds import WHOLE_TRACE
from tracekit.text import duration, shorten


def of_step(job: Job, ns: float) -> str:
    """`12.0 ms per step (8%)`. The share is of the mean step, as in every other sentence."""
    per_step = "" if job.step_source == WHOLE_TRACE else " per step"
    return f"{duration(ns / 1000)}{per_step} ({ns / max(mean_step_ns(job), 1):.0%})"


def if_only_once(job: Job, step_indices: Array) -> str:
    """The end of a title whose time per step was all lost in one of several steps; otherwise empty."""
    steps = job_steps(job)
    affected = steps.iloc[step_indices]
    step_count = counted_step_count(job)
    if affected["key"].nunique() != 1 or step_count == 1:
        return ""
    step = affected["step"].iloc[0]
    return f". This happened once, in step {step}, and the time is the mean of {step_count} steps"


def quoted(name: str) -> str:
    return f"`{shorten(name, 70)}`"


def file_and_line(site: Site) -> str:
    return f"{PurePosixPath(site.file).name}:{site.line}"


def at_site(site: Site) -> str:
    """The site as it follows a verb: "in `aten::mm`", "between aten::mm and aten::relu"."""
    if site.kind == SiteKind.FRAME:
        place = file_and_line(site)
        return f"at {quoted(place)}" if site.name.startswith("<") else f"in {quoted(site.name)} ({place})"
    return str(site) if site.kind == SiteKind.BETWEEN else f"in {quoted(site.name)}"
