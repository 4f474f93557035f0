"""The two ways to add to what a rank records. `registry` lists the classes that do.

A recorder that raises is dropped with a warning; the trace and the job go on without it.
"""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple, Protocol

from tracekit_collectors.protocol.options import Options
from tracekit_collectors.protocol.status import Status
from tracekit_collectors.recording.updates import Updates
from tracekit_collectors.recording.window import Window
from tracekit_collectors.steps.activities import Activities
from tracekit_collectors.steps.step_parts import StepParts


class Rank(Protocol):
    """What a recorder may use of the session."""

    options: Options
    status: Status
    parts: StepParts
    activities: Activities
    window: Window | None
    trainer: threading.Thread | None
    updates: Updates
    is_leaving: bool

    def request_window(self, first_step: int, steps: int) -> None: ...


class EndedStep(NamedTuple):
    number: int  # as in ProfilerStep#n. It starts over if the steps so far turn out to be set-up.
    ended_at: float  # by time.perf_counter
    disturbed: bool  # A profiler ran during the step, or a trace was exported just before it.


class WindowProbe:
    """Runs while a window records, and adds to the metadata of its trace. Each window gets a new one.

    It is built on the training thread, right before the first recorded step. Windows of the script's own
    profiler get probes too. In a forked child a probe is dropped without a call to `stop`.
    """

    def __init__(self, rank: Rank) -> None:
        pass

    def step_ended(self, step: EndedStep) -> None:
        """Called at the end of each step of the window, on the training thread."""

    def stop(self) -> dict[str, Any]:
        """Called once, even if the window is discarded. Returns members for the trace's `tracekit` key."""
        return {}


class StepObserver:
    """Hears of every step of a rank, recorded or not. It runs in every step, so it must be quick.

    It is built once the process is known to be a rank, so never in a launcher or a loader's worker;
    `rank.status.fields` then has `rank`, `world_size` and `job_key`. In a forked child an observer is
    dropped without a call to `close`.
    """

    def __init__(self, rank: Rank) -> None:
        pass

    def step_ended(self, step: EndedStep) -> None:
        """Called on the training thread, before the schedule is consulted for the next step."""

    def close(self) -> None:
        """The rank's part in the job is over."""


class Recorders:
    """Running recorders of one kind, each kept from harming the others."""

    def __init__(self, classes: Iterable[Callable[[Rank], Any]], rank: Rank) -> None:
        self._status = rank.status
        self._running: list[Any] = []
        for recorder_class in classes:
            try:
                self._running.append(recorder_class(rank))
            except Exception as error:
                self._report(recorder_class, error)

    def step_ended(self, step: EndedStep) -> None:
        for recorder in tuple(self._running):
            try:
                recorder.step_ended(step)
            except Exception as error:
                self._report(type(recorder), error)
                self._running.remove(recorder)
                self._end(recorder)

    def end(self) -> dict[str, Any]:
        """Stops or closes them all, and returns the probes' metadata."""
        metadata: dict[str, Any] = {}
        while self._running:
            metadata.update(self._end(self._running.pop()))
        return metadata

    def _end(self, recorder: Any) -> dict[str, Any]:
        try:
            return (recorder.stop() if isinstance(recorder, WindowProbe) else recorder.close()) or {}
        except Exception as error:
            self._report(type(recorder), error)
            return {}

    def _report(self, recorder_class: Any, error: Exception) -> None:
        self._status.note(f"the collector's {recorder_class.__name__} failed and was turned off ({error!r})")
