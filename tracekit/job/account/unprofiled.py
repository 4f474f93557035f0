"""How much did profiling slow the step? `collect` times steps without the profiler, to compare with."""

from dataclasses import dataclass
from enum import Enum
from typing import Any

import numpy as np
import pandas as pd

from tracekit.job.counted_steps import job_steps, typical_step_ns
from tracekit.job.job import Job, once
from tracekit.model.terms import Mode

# One step cannot show whether it is typical.
FEWEST_STEPS = 2
# Steps are steady if their middle half spans at most this share of their median. Steps with equal work
# stay well within it, and a wider spread would swamp the 10% or so that profiling costs most jobs.
STEADY_SPREAD = 0.25
# The profiler slowed dispatch-bound models, which it slows most, by up to 2.2 times; stacks double that.
MOST_SLOWDOWN = 5.0
# Nor can it add many times what its events cost, beyond the spread above. The factor is generous, as that
# cost leaves out the recording of kernels and the processor's colder caches.
MOST_COST_FACTOR = 10.0


class Obstacle(Enum):
    """Why the recorded steps cannot be compared with the unprofiled ones."""

    NOT_TIMED_ON_DEVICE = "the unprofiled steps were not timed on the GPU"
    TOO_FEW = "too few steps ran without the profiler"
    COMPILED = "torch.compile compiled during the recorded steps"
    UNSTEADY = "the time per step varies too much"
    DIFFERENT_WORK = "the recorded steps differ from the unprofiled ones by more than profiling explains"


@dataclass(frozen=True)
class Slowdown:
    """Medians over the ranks that have unprofiled steps. Without an obstacle, the two are comparable."""

    obstacle: Obstacle | None
    steps: int = 0  # the fewest unprofiled steps of any rank
    unprofiled_us: float = np.nan
    recorded_us: float = np.nan
    spread: float = np.nan  # of the steps of either kind, as a share of their median

    @property
    def share(self) -> float:
        return self.recorded_us / self.unprofiled_us - 1


@once
def unprofiled_steps(job: Job) -> dict[int, list[float]]:
    """Each rank's unprofiled step times in microseconds, by the clock that its recorded steps use.

    That is the GPU's where there is one: a host that runs ahead is done with a step long before the GPU is.
    """
    key = "unprofiled_device_step_us" if job.mode == Mode.GPU else "unprofiled_step_us"
    found = ((file.rank, _times(file.summary.info.collector.get(key))) for file in job.files)
    return {rank: times for rank, times in found if times}


def slowdown(job: Job, profiler_us: float) -> Slowdown | None:
    """None for traces without unprofiled steps. `profiler_us` is what a step's events should have cost."""
    recorded_ns = typical_step_ns(job)
    by_rank = {rank: times for rank, times in unprofiled_steps(job).items() if rank in recorded_ns.index}
    metadata = [file.summary.info.collector for file in job.files]
    if not by_rank:
        timed_on_host = any(_times(each.get("unprofiled_step_us")) for each in metadata)
        return Slowdown(Obstacle.NOT_TIMED_ON_DEVICE) if timed_on_host and job.mode == Mode.GPU else None

    unprofiled = pd.Series(by_rank).explode().astype(float)
    steps = job_steps(job)
    recorded = steps[steps["counted"] & steps["rank"].isin(by_rank)].set_index("rank")["duration_ns"]
    unprofiled_us = float(unprofiled.groupby(level=0).median().median())
    recorded_us = float(recorded_ns[list(by_rank)].median()) / 1000
    count = min(map(len, by_rank.values()))
    spread = max(_spread(unprofiled), _spread(recorded))

    most_us = unprofiled_us * (1 + STEADY_SPREAD) + MOST_COST_FACTOR * profiler_us
    explained = (
        unprofiled_us * (1 - STEADY_SPREAD) <= recorded_us <= min(most_us, MOST_SLOWDOWN * unprofiled_us)
    )
    applies = {
        Obstacle.COMPILED: any(each.get("compilations") for each in metadata),
        Obstacle.TOO_FEW: count < FEWEST_STEPS,
        Obstacle.UNSTEADY: spread > STEADY_SPREAD,
        Obstacle.DIFFERENT_WORK: not explained,
    }
    obstacle = next((obstacle for obstacle, is_so in applies.items() if is_so), None)
    return Slowdown(
        obstacle, steps=count, unprofiled_us=unprofiled_us, recorded_us=recorded_us, spread=spread
    )


def _times(noted: Any) -> list[float]:
    times = [time for time in noted if isinstance(time, int | float)] if isinstance(noted, list) else []
    return times if all(0 < time < 2**63 for time in times) else []


def _spread(times: "pd.Series[Any]") -> float:
    """The interquartile range over the median, on the median rank. `times` is indexed by rank."""
    by_rank = times.groupby(level=0)
    return float(((by_rank.quantile(0.75) - by_rank.quantile(0.25)) / by_rank.median()).median())
