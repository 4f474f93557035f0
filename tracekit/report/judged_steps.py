"""The verdict's sentences on which part of the traces is judged, and on the part that is not."""

import pandas as pd

from tracekit.findings.remedy import sentences
from tracekit.findings.wording import at_site
from tracekit.job.counted_steps import job_steps, mean_step_ns
from tracekit.job.job import Job
from tracekit.job.peers.left_out import (
    Stall,
    WarmUpSteps,
    kinds_of_step,
    stalls,
    step_list,
    warm_up_steps,
)
from tracekit.model.step_bounds import REPEATS, WHOLE_TRACE
from tracekit.model.terms import CAUSE_WORDS
from tracekit.text import duration, rank_list

_MOST_STALLS_NAMED = 3
_LEAST_TAIL_SHARE = 0.1  # of the trace; less is the last sync and the profiler's own ending


def step_time_text(job: Job) -> str:
    time = _time(mean_step_ns(job)) + (" (simulated)" if job.simulated else "")
    if job.step_source == WHOLE_TRACE:
        steps = job_steps(job)
        after_warm_up = " after its warm-up" if (steps["warm_up"] & ~steps["counted"]).any() else ""
        return f"The trace marks no steps, and lasts {time}{after_warm_up}."
    found = ""
    if job.step_source == REPEATS:
        count = job_steps(job).groupby("file").size().max()
        found = f"The trace marks no steps, but repeats itself {count:,} times, so each repeat is a step."
    kinds = kinds_of_step(job)
    if kinds is None:
        return sentences(found, f"Step time averages {time}.")
    both = f"Steps are of two kinds: {_kind_text(kinds.fast)}, and {_kind_text(kinds.slow)}."
    if kinds.fast["counted"].any():
        return sentences(
            found, both, f"The job pays for both, so times per step are shares of their mean, {time}."
        )
    return sentences(found, both, "This report is on the slow ones; choose the others with --steps.")


def _kind_text(steps: pd.DataFrame) -> str:
    return f"{step_list(steps['step'].tolist())} take {_time(steps['duration_ns'].mean())}"


def only_warm_up_text(job: Job) -> str:
    warm_up = warm_up_steps(job)
    assert warm_up is not None
    if job.step_source == WHOLE_TRACE:
        opening = f"The trace lasts {_time(warm_up.duration_ns)}, and holds only start-up and warm-up"
    else:
        opening = f"Only warm-up was recorded, {_time(warm_up.duration_ns)} in {step_list(warm_up.steps)}"
    return (
        f"{opening}{_signs(warm_up)}. It cannot tell what limits the job once that is over. "
        "Run a few iterations before the recording starts, and record several."
    )


def left_out_text(job: Job) -> str:
    longest = sorted(stalls(job), key=lambda stall: -stall.duration_ns)[:_MOST_STALLS_NAMED]
    return sentences(_warm_up_text(job), *(_stall_text(job, stall) for stall in longest), _tail_text(job))


def _warm_up_text(job: Job) -> str:
    warm_up = warm_up_steps(job)
    if warm_up is None:
        return ""
    time = _time(warm_up.duration_ns)
    if job.step_source == WHOLE_TRACE:
        return f"Warm-up took the first {time}{_signs(warm_up)}, and is left out."
    text = f"Warm-up is left out: {step_list(warm_up.steps)} took {time}{_signs(warm_up)}."
    if warm_up.came_again:
        text += (
            " It came again after a steady step, as when shapes change. Record longer to see whether it ends."
        )
    return text


def _signs(warm_up: WarmUpSteps) -> str:
    parts = {"loading kernels": warm_up.loading_ns, "capturing CUDA graphs": warm_up.capturing_ns}
    known = " and ".join(f"{_time(ns)} in {what}" for what, ns in parts.items() if ns)
    return f" ({known})" if known else ""


def _stall_text(job: Job, stall: Stall) -> str:
    what = f"{CAUSE_WORDS[stall.cause.word].subject} took {_time(stall.extra_ns)} longer than usual"
    if stall.ranks and len(job.ranks) > 1:
        what += f" on {rank_list(stall.ranks)}"
    if stall.site is not None:
        what += f", mostly {at_site(stall.site)}"
    reason = "the first recorded, which may hold warm-up" if stall.is_first else "a one-off"
    return (
        f"Step {stall.step} took {_time(stall.duration_ns)}, and is left out as {reason}. {what}. "
        "Record more steps to see whether it recurs."
    )


def _tail_text(job: Job) -> str:
    summary = job.files[0].summary
    tail_ns = summary.info.length_ns - summary.steps.end[-1]
    if job.step_source != REPEATS or tail_ns < _LEAST_TAIL_SHARE * summary.info.length_ns:
        return ""
    return f"The {_time(tail_ns)} after the last repeat are not judged."


def _time(ns: float) -> str:
    return duration(ns / 1000)
