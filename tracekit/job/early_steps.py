"""Which steps show the job or the profiler starting up, and not the job at work?"""

import pandas as pd

from tracekit.job.job import Job
from tracekit.job.slow_steps import (
    SLOWER,
    has_recorded_cause,
    may_open_the_job,
    step_durations,
)
from tracekit.job.slower import is_slower
from tracekit.model.step_bounds import BEFORE_STEADY_WORK, WHOLE_TRACE
from tracekit.model.warm_up import MATERIAL_SHARE

# The calls that show warm-up are a small part of it: most of a graph's capture goes to freeing memory first.
_TELLING_SHARE = 0.01


def warm_up_keys(job: Job, window: pd.DataFrame) -> list[int]:
    """The steps that loading kernels or capturing graphs slowed. `window` holds rows of `job_steps`."""
    share = window["loading_ns"].add(window["capturing_ns"]) / window["duration_ns"].clip(lower=1)
    if job.step_source == WHOLE_TRACE:
        is_warm_up = (share >= MATERIAL_SHARE) | (window["step"] == BEFORE_STEADY_WORK)
        return sorted(set(window["key"][is_warm_up].tolist()))
    share, durations = share.groupby(window["key"]).max(), step_durations(window)
    opens_the_job = may_open_the_job(job, window[window["key"] == durations.index[0]])
    if len(durations) == 1:
        return durations.index[(share >= MATERIAL_SHARE) & opens_the_job].tolist()

    shows_warm_up = share >= _TELLING_SHARE
    if not opens_the_job:  # what a running job does after a steady step, it will do again
        shows_warm_up = shows_warm_up.cummin()
    steady = window[window["key"].isin(durations.index[~shows_warm_up])]
    return [
        key
        for key in durations.index[shows_warm_up].tolist()
        if is_slower(durations[key], durations[~shows_warm_up], SLOWER)
        and not has_recorded_cause(job, window[window["key"] == key], steady, only_pauses=opens_the_job)
    ]


def has_odd_first_step(job: Job, window: pd.DataFrame) -> bool:
    """Whether the first of these steps is unlike the others, and the trace records no reason for that."""
    durations = step_durations(window)
    first_ns, others_ns = durations.iloc[0], durations.iloc[1:]
    is_first = window["key"] == durations.index[0]
    first, others = window[is_first], window[~is_first]
    if is_slower(first_ns, others_ns, SLOWER):
        # A job's own first step also starts the loader's workers, compiles, and makes the optimizer's state.
        return not has_recorded_cause(job, first, others, only_pauses=may_open_the_job(job, first))
    least_share = SLOWER.share if len(others_ns) > 1 else SLOWER.share_of_one
    if not others_ns.min() > first_ns * (1 + least_share):
        return False
    # A part of it ran before the recording, unless it is the only step without a pause.
    shortest_other = others[others["key"] == others_ns.idxmin()]
    return not has_recorded_cause(job, shortest_other, first, only_pauses=True)
