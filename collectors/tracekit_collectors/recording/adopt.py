"""Copies the windows of a profiler that the script runs itself."""

from __future__ import annotations

import os
import shutil
import weakref
from typing import Any, NamedTuple

from tracekit_collectors.protocol.status import Status
from tracekit_collectors.recording.spans import Spans

MOST_ADOPTED = 10  # A schedule that repeats for ever must not fill the disk with copies.


class _Recording(NamedTuple):
    profiler: weakref.ref[Any]
    results: Any  # the profiler's `kineto_results`
    window: dict[str, Any]  # its entry for the status file


class Adopter:
    """A recording can be exported only once, and the script has the right to do so.

    So we copy the file that the script exports, and export a recording ourselves only when the script no
    longer can: it has dropped the profiler, or the process is ending.
    """

    def __init__(self, status: Status) -> None:
        self.live: weakref.WeakSet[Any] = weakref.WeakSet()  # warming up or recording
        self.spans: Spans | None = None
        self._status = status
        # Windows with and without training are counted apart, so that neither kind crowds out the other.
        self._adopted = {True: 0, False: 0}
        self._unexported: list[_Recording] = []

    @property
    def has_unexported(self) -> bool:
        return bool(self._unexported)

    def started(self) -> None:
        self.detach()
        self.spans = Spans(profiled_thread=None)

    def detach(self) -> Spans | None:
        spans, self.spans = self.spans, None
        if spans is not None:
            spans.detach()
        return spans

    def stopped(self, profiler: Any, window: dict[str, Any]) -> None:
        results = getattr(profiler, "kineto_results", None)
        if results is None:
            return
        self._adopted[window["trained"]] += 1
        if self._adopted[window["trained"]] <= MOST_ADOPTED:
            self._unexported.append(_Recording(weakref.ref(profiler), results, window))
        elif window["trained"]:
            self._status.note(f"only the first {MOST_ADOPTED} windows of the script's profiler were copied")

    def exported(self, profiler: Any, path: Any) -> bool:
        for entry in self._unexported:
            if entry.results is profiler.kineto_results and os.path.isfile(path):
                self._unexported.remove(entry)
                self._status.add_window(entry.window, lambda copy: shutil.copyfile(path, copy))
                return True
        return False

    def export_abandoned(self, *, ending: bool = False) -> bool:
        if not self._unexported:
            return False
        abandoned = [
            entry
            for entry in self._unexported
            if ending or getattr(entry.profiler(), "kineto_results", None) is not entry.results
        ]
        for entry in abandoned:
            self._unexported.remove(entry)
            self._status.add_window(entry.window, entry.results.save)
        return bool(abandoned)

    def forget(self) -> None:
        """Leaves the recordings to a script that goes on without us."""
        self.detach()
        self._unexported.clear()
