"""Times the calls that are not training, such as an evaluation. A step that makes none pays nothing."""

from __future__ import annotations

from time import perf_counter
from typing import NamedTuple

from tracekit_collectors.runtime.imports import import_seconds


class Spent(NamedTuple):
    """Seconds in each activity. No time counts twice."""

    evaluation: float = 0.0
    generation: float = 0.0
    checkpoints: float = 0.0
    epoch_start: float = 0.0

    def plus(self, activity: str | None, seconds: float) -> Spent:
        return self._replace(**{activity: getattr(self, activity) + seconds}) if activity else self


class Activities:
    """Only the training thread calls `enter` and `leave`."""

    def __init__(self) -> None:
        self.began_at = perf_counter()
        self.earlier_import_seconds = import_seconds()
        self.spent = Spent()  # since then
        self.awaits_first_batch = False  # of an epoch
        self.training_loader: int | None = None  # the `id` of the last one that was started before a step
        self._open: list[str] = []
        # One value, so that another thread never reads half of a change.
        self._state: tuple[Spent, str | None, float] = (self.spent, None, self.began_at)

    def enter(self, activity: str) -> None:
        """What an evaluation generates or loads is part of it. A checkpoint that it saves is not."""
        is_part_of_outer = self._open and activity != "checkpoints"
        self._open.append(self._open[-1] if is_part_of_outer else activity)
        self._switch()

    def leave(self, _returned: bool = True) -> None:
        self._open.pop()
        self._switch()

    def _switch(self) -> None:
        now = perf_counter()
        self.spent = self.spent_until(now)
        self._state = (self.spent, self._open[-1] if self._open else None, now)

    def spent_until(self, now: float) -> Spent:
        """With the call that is under way."""
        spent, running, since = self._state
        return spent.plus(running, max(now - since, 0.0))
