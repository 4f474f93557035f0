"""The one test of whether some time is more than noise, and the least saving that is worth a finding."""

from tracekit.job.counted_steps import mean_step_ns
from tracekit.job.job import Job

MIN_SAVING_SHARE = 0.03  # of the step; a smaller saving is within what steps vary by
# The profiler's cost per event comes from a tight loop or another model, and colder caches raise it. So time
# is real only beyond this multiple of that cost. benchmarks/profiler_cost.py measures the ratio.
_PROFILER_MARGIN = 1.5


def exceeds_noise(job: Job, time_ns: float, profiler_ns: float = 0) -> bool:
    """Whether a time per step, of which `profiler_ns` is the profiler's own, is worth a replay.

    Half the least saving is enough, since a fix can save more than the time itself.
    """
    return bool(time_ns - _PROFILER_MARGIN * profiler_ns >= MIN_SAVING_SHARE / 2 * mean_step_ns(job) > 0)


def min_saving_if_moved_ns(job: Job) -> float:
    """The least saving at which to advise moving work into the background."""
    return job.device.cost_of_moving * mean_step_ns(job)
