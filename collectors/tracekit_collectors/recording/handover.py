"""When the parent may publish a rank's traces: once enough unprofiled steps are timed to go with them."""

from __future__ import annotations

import time

from tracekit_collectors.protocol.status import Status
from tracekit_collectors.recording.step_timer import StepTimer

# With fewer unprofiled steps than this, a median is unsteady, so the trace is held back while more are timed.
ENOUGH_TIMED = 5
# It is held for ten timed steps, after the one that the export disturbs, or as long as a user will wait.
TRAILING_STEPS = 11
TRAILING_SECONDS = 30.0


class Handover:
    """It changes the status's fields; the session writes them out."""

    def __init__(self, status: Status, timer: StepTimer) -> None:
        self._fields = status.fields
        self._timer = timer
        self._until: tuple[int, float] | None = None  # a step and a time, whichever comes first

    @property
    def holding(self) -> bool:
        return self._until is not None

    def trace_exported(self, step: int) -> None:
        if len(self._timer) >= ENOUGH_TIMED:
            self.release()
        else:
            self._until = (step + TRAILING_STEPS, time.perf_counter() + TRAILING_SECONDS)
            self._attach_timing()  # in case the process is killed before the release

    def is_due(self, step: int, now: float) -> bool:
        return self._until is not None and (step >= self._until[0] or now >= self._until[1])

    def release(self) -> None:
        self._until = None
        self._attach_timing()
        self._fields["ready"] = len(self._fields["windows"])

    def _attach_timing(self) -> None:
        for window in self._fields["windows"][self._fields["ready"] :]:
            window["timing"] = self._timer.metadata()
