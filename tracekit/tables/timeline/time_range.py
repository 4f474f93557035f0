"""A range of one window's common clock: what the analyses over time are asked about."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeVar

import numpy as np
import pandas as pd

from tracekit.errors import TracekitError
from tracekit.job.comm.matching.match import matching
from tracekit.job.counted_steps import job_steps
from tracekit.job.job import Each, Job, once
from tracekit.model.activity import Activity
from tracekit.model.columns import Array
from tracekit.model.intervals import Intervals

Result = TypeVar("Result")

_MOST_FILES_KEPT = 16  # as many as the timeline draws
_FARTHEST_NS = 2**60  # beyond this, differences of times could overflow 64 bits


@dataclass(frozen=True)
class TimeRange:
    window: int
    files: list[int]  # of the chosen ranks
    start: int
    end: int
    bins: int

    @property
    def resolution(self) -> int:
        """The length of a bin, rounded up so that there are no more than `bins`."""
        return max((self.end - self.start + self.bins - 1) // self.bins, 1)

    @property
    def edges(self) -> Array:
        return np.append(np.arange(self.start, self.end, self.resolution), self.end)


@once
def aligned_steps(job: Job) -> pd.DataFrame:
    """The chosen steps of every file, on the common clock."""
    steps, clocks = job_steps(job), matching(job).clocks
    steps = steps[steps["chosen"]]
    times = {
        name: clocks.align(steps["file"].to_numpy(), steps[name].to_numpy()) for name in ("start", "end")
    }
    return steps[["file", "rank", "window", "step", "counted"]].assign(**times)


def time_range(job: Job, start_us: float | None, end_us: float | None, bins: int) -> TimeRange:
    """By default, the chosen steps. Each window has a clock of its own, so only the first is taken."""
    steps = aligned_steps(job)
    if len(own := job.shown(steps)):
        steps = own
    window = int(steps["window"].min())
    steps = steps[steps["window"] == window]
    start = steps["start"].min() if start_us is None else start_us * 1000
    end = max(steps["end"].max(), steps["start"].min() + 1) if end_us is None else end_us * 1000
    if not (-_FARTHEST_NS < start <= end - 1 < _FARTHEST_NS and bins >= 1):
        raise TracekitError(
            f"There is no time from {start / 1000:g} to {end / 1000:g} us in {bins} bins. "
            "Give an end after the start, and at least one bin."
        )
    files = [index for index in job.shown_files if job.window[index] == window]
    return TimeRange(window, files, round(start), round(end), bins)


def intervals_of(rows: pd.DataFrame) -> Intervals:
    """A table's `start_us` and `end_us`, back in nanoseconds."""
    start, end = (np.rint(rows[name].to_numpy(float) * 1000).astype(int) for name in ("start_us", "end_us"))
    return Intervals(start, end)


def of_files(job: Job, each: Each, files: list[int], function: Callable[[Activity], Result]) -> list[Result]:
    """`each`, with the results of a few files kept in memory, since every zoom asks for them again."""
    known: dict[int, Result] = job.remembered(function, dict)
    found = {file: known[file] for file in files if file in known}
    if missing := [file for file in files if file not in found]:
        found |= zip(missing, each([job.files[file] for file in missing], function), strict=True)
        if len(found) <= _MOST_FILES_KEPT:
            job.memo[function] = found if len(known | found) > _MOST_FILES_KEPT else known | found
    return [found[file] for file in files]
