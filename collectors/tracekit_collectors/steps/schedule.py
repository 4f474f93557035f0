"""Which steps are recorded. This is arithmetic on step numbers, and knows nothing of torch.

Every rank follows the schedule, even one that records nothing, so that all agree on where the windows are.
"""

from __future__ import annotations

import math
from dataclasses import dataclass

from tracekit_collectors.protocol.options import Options


@dataclass
class PlannedWindow:
    first_step: int
    steps: int
    requested: bool = False  # by `Schedule.request_window`, as opposed to the options


class Schedule:
    """The windows that the options ask for, and further ones that are requested while the job runs."""

    def __init__(self, options: Options) -> None:
        self._options = options
        self._planned = [PlannedWindow(options.first_recorded, options.active)]  # earliest first
        self._repeats_left = options.repeat - 1
        self.windows_done = 0
        self.recording = False  # whether the upcoming window has begun

    @property
    def upcoming(self) -> PlannedWindow | None:
        """The window that is open, or else the next one. None when all are done."""
        return self._planned[0] if self._planned else None

    def request_window(self, first_step: int, steps: int) -> None:
        """Adds a window. It starts later if that step has passed, or if another window is in the way."""
        self._plan(PlannedWindow(first_step, steps, requested=True))

    def cancel(self) -> None:
        """Drops every window but the one that is being recorded."""
        self._repeats_left = 0
        del self._planned[1 if self.recording else 0 :]

    @property
    def next_warm_up(self) -> float:
        """The upcoming window's first warm-up step; infinite when all windows are done."""
        return self._planned[0].first_step - self._options.warmup if self._planned else math.inf

    def warm_up_is_due(self, step: int) -> bool:
        """True from the upcoming window's first warm-up step until it ends."""
        return step >= self.next_warm_up

    def start_is_due(self, step: int) -> bool:
        return bool(self._planned) and not self.recording and step >= self._planned[0].first_step

    def end_is_due(self, step: int) -> bool:
        return self.recording and step >= self._planned[0].first_step + self._planned[0].steps

    def start(self, step: int) -> None:
        self._planned[0].first_step = step
        self.recording = True

    def end(self, step: int) -> None:
        """`step` is the first one after the window."""
        options = self._options
        ended = self._planned.pop(0)
        self.recording = False
        self.windows_done += 1
        if self._repeats_left and not ended.requested:
            self._repeats_left -= 1
            self._plan(PlannedWindow(step + options.wait + options.warmup, options.active))
        if self._planned:  # Windows that touch can crash the profiler.
            earliest = step + max(options.warmup, 1)
            self._planned[0].first_step = max(self._planned[0].first_step, earliest)

    def restart_at(self, first_step: int) -> None:
        """Moves the upcoming window, which begins afresh if it has begun."""
        self.recording = False
        if self._planned:
            self._planned[0].first_step = first_step

    def _plan(self, window: PlannedWindow) -> None:
        self._planned.append(window)
        first_movable = 1 if self.recording else 0
        self._planned[first_movable:] = sorted(self._planned[first_movable:], key=lambda w: w.first_step)
