"""Which lines of the user's own code does some time belong to?"""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from tracekit.job.counted_steps import per_step
from tracekit.job.job import Job
from tracekit.job.recorded_cells import first_cell, kernel_keys_of, recorded_cells
from tracekit.model.arrays import pick
from tracekit.model.sites import NO_SITE, Site

_MOST_LINES = 5
_SMALLEST_SHARE = 0.05  # of the rows' time: a line with less is no place to start looking


class SiteOutput(dict[str, Any]):
    """An entry of a finding's `sites`. A table's cell shows it as `train.py:41`."""

    def __str__(self) -> str:
        return f"{self['file']}:{self['line']}"


class LineTime(NamedTuple):
    site: Site
    time_ns: float  # per counted step, as a mean over the ranks

    def as_output(self) -> SiteOutput:
        site, time_us = self.site, round(self.time_ns / 1000, 3)
        return SiteOutput(file=site.file, line=site.line, function=site.name, time_us=time_us)


def costliest_lines(job: Job, rows: pd.DataFrame, column: str) -> tuple[LineTime, ...]:
    """The lines with the most of `column`. The rows also have `line`, `rank` and `step_index`."""
    by_line = per_step(job, rows, ["line"], [column]).set_index("line")[column]
    by_line = by_line / max(rows["rank"].nunique(), 1)
    return leading_lines(dict(zip(by_line.index, by_line.tolist(), strict=True)))


def leading_lines(ns_by_line: dict[Site, float], *further: dict[Site, float]) -> tuple[LineTime, ...]:
    """The few that are worth a look, the costliest first. `further` lines share in that time, and follow."""
    smallest = _SMALLEST_SHARE * sum(max(ns, 0) for ns in ns_by_line.values())
    lines = [line for own in (ns_by_line, *further) for line in sorted(own.items(), key=lambda one: -one[1])]
    return tuple(LineTime(site, ns) for site, ns in lines if site.line and ns > smallest)[:_MOST_LINES]


def with_kernel_keys(job: Job, rows: pd.DataFrame) -> pd.DataFrame:
    """Rows with a `file` and a `key` in its KernelKeys, and the columns of that key."""
    return rows.assign(**kernel_keys_of(job, rows).arrays())


def with_collective_lines(job: Job, rows: pd.DataFrame) -> pd.DataFrame:
    """Some rows of `waits(job)`, with their index, and the line that started each."""
    own = [file.summary.collective_cell for file in job.files]
    cell = np.concatenate(
        [np.where(one >= 0, first + one, -1) for one, first in zip(own, first_cell(job), strict=False)]
    )
    return rows.assign(line=pick(recorded_cells(job)["line"].to_numpy(), cell[rows.index], NO_SITE))
