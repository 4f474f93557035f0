"""The log of every step of one rank. Old steps are merged, so that its size is bounded.

The parent imports this module for the names of the columns, and for what counts as a stall.
"""

from __future__ import annotations

import statistics
from itertools import groupby
from typing import Any, NamedTuple

from tracekit_collectors.protocol.live import STEP_LOG, RankFolder

# The latest 2,048 to 4,096 steps have a row each: twenty periods of an evaluation every 100 steps.
EXACT_STEPS = 2048
# Earlier ones share at most this many rows, which is about one per pixel of a chart.
MERGED_ROWS = 1024
# Fewer steps than this would not give a median that ignores a spike among them.
SMALLEST_MERGE = 16

WARM_UP_STEPS = 2  # These still compile, tune and allocate, and DDP rebuilds its buckets.
STALL_FACTOR = 3.0
SHORTEST_STALL_SECONDS = 0.2  # A host's scheduler can hold a process up for less.
# A host runs ahead of its device, and waits for the work of several steps wherever it syncs.
SHORTEST_DEVICE_STALL_SECONDS = 2.0


def is_stall(seconds: Any, usual_seconds: Any, on_accelerator: bool) -> Any:
    """Whether one step is so long that it needs no other like it to count. It also takes arrays."""
    shortest = SHORTEST_DEVICE_STALL_SECONDS if on_accelerator else SHORTEST_STALL_SECONDS
    return (seconds >= STALL_FACTOR * usual_seconds) & (seconds - usual_seconds >= shortest)


class Row(NamedTuple):
    """One step, or several in a row. Times are sums over the steps, unless the name says otherwise."""

    step: int  # the first one
    steps: int
    start_ms: int  # since the Unix epoch
    duration_us: int
    data_us: int
    forward_us: int
    backward_us: int
    optimizer_us: int
    checkpoint_us: int
    profiled: int  # how many of the steps a profiler slowed
    evaluated: int  # how many of them called `model.eval()`
    median_us: int  # This and the next two leave out profiled steps, if there are others.
    slowest_us: int
    slowest_step: int


_SUMMED = slice(Row._fields.index("duration_us"), Row._fields.index("median_us"))
_HEADER = ",".join(Row._fields) + "\n"
_LINE = ",".join(["%d"] * len(Row._fields)) + "\n"


class StepLog:
    def __init__(self, folder: RankFolder) -> None:
        self._folder = folder
        self._rows: list[Row] = []
        self._merged_until = 0
        self._file_is_current = False

    def extend(self, new_rows: list[Row]) -> None:
        for row in new_rows:
            if self._rows and row.step <= self._rows[-1].step:  # The steps so far were set-up.
                self._rows, self._merged_until, self._file_is_current = [], 0, False
            self._rows.append(row)
        if not new_rows:
            return
        # Only step numbers decide what is merged, so the rows of all ranks line up.
        merge_until = (self._rows[-1].step // EXACT_STEPS - 1) * EXACT_STEPS
        if merge_until > self._merged_until:
            self._merge(merge_until)
        can_append, self._file_is_current = self._file_is_current, False  # in case the write fails
        if can_append:
            self._folder.append(STEP_LOG, _lines(new_rows).encode())
        else:
            self._folder.replace(STEP_LOG, (_HEADER + _lines(self._rows)).encode())
        self._file_is_current = True

    def _merge(self, until: int) -> None:
        steps_per_row = SMALLEST_MERGE
        while until > steps_per_row * MERGED_ROWS:
            steps_per_row *= 2
        old = [row for row in self._rows if row.step < until]
        merged = [_merged(list(rows)) for _, rows in groupby(old, lambda row: row.step // steps_per_row)]
        self._rows[: len(old)] = merged
        self._merged_until, self._file_is_current = until, False


def _lines(rows: list[Row]) -> str:
    return "".join([_LINE % row for row in rows])


def _merged(rows: list[Row]) -> Row:
    if len(rows) == 1:
        return rows[0]
    unprofiled = [row for row in rows if row.profiled < row.steps] or rows
    slowest = max(unprofiled, key=lambda row: row.slowest_us)
    median_us = round(statistics.median(row.median_us for row in unprofiled))
    sums = [sum(column) for column in zip(*(row[_SUMMED] for row in rows))]  # noqa: B905
    steps = sum(row.steps for row in rows)
    first = rows[0]
    return Row._make([first.step, steps, first.start_ms, *sums, median_us, *slowest[-2:]])
