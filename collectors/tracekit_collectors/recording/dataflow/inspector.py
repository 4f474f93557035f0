"""Inspects the two steps after the window. Whatever goes wrong here costs only the inspection."""

from __future__ import annotations

import json
import math
import os
import sys
import threading
import time
from collections import deque
from contextlib import suppress
from typing import Any

import torch

from tracekit_collectors.protocol import dataflow as markers
from tracekit_collectors.protocol.options import Options
from tracekit_collectors.protocol.status import LONGEST_ERROR, Status
from tracekit_collectors.recording.dataflow.setup_lines import setup_lines
from tracekit_collectors.recording.dataflow.tracer import Tracer
from tracekit_collectors.recording.owners import living_tensors_and_modules
from tracekit_collectors.recording.user_lines import LineTable
from tracekit_collectors.torch_api import inspection, torch_compat
from tracekit_collectors.torch_api.allocation_trace import AllocationTrace
from tracekit_collectors.torch_api.devices import capturing_graph
from tracekit_collectors.torch_api.execution_trace import ExecutionTrace, ObserverInUse

# The inspection is given up when it has added this many usual steps, or taken this long if that is more.
MOST_STEPS = 6
LEAST_SECONDS = 10.0
# Or when its file has this size, at some 500,000 operators. The observer's memory grows far more slowly.
MOST_BYTES = 512 << 20
_ENDED_EARLY = "the job ended before they did"
_MEMORY = "the memory of the inspected steps"


class Inspector:
    """Its outcome is the status's `dataflow`: the `stem` of the window that it belongs to, or a `problem`."""

    def __init__(self, status: Status, options: Options) -> None:
        self._status = status
        self._wanted = options.inspect
        self._trace: ExecutionTrace | None = None
        self._tracer: Tracer | None = None
        self._allocations: AllocationTrace | None = None
        self._stem = ""  # of the last window's files
        self._first_step: int | None = None
        self._steps_done = self._thread = 0
        self._last_ends: deque[float] = deque(maxlen=2)  # of the window's steps
        self._deadline = 0.0

    @property
    def running(self) -> bool:
        return self._trace is not None or self._allocations is not None

    def is_due(self, step: int) -> bool:
        """It is the same on all ranks, even one that inspects nothing, so that they stop at the same step."""
        return self._first_step is not None and 0 <= step - self._first_step < markers.STEPS

    def has_just_ended(self, step: int) -> bool:
        """The step after them pays for writing the notes."""
        return self.is_due(step - 1)

    def timed_step_ended(self, now: float) -> None:
        self._last_ends.append(now)

    def window_exported(self) -> None:
        if self._first_step is None:
            window = self._status.fields["windows"][-1]
            self._stem = os.path.join(os.path.dirname(self._status.stem), window["stem"])

    def begin_once(self, step: int) -> None:
        """On the training thread, between two steps."""
        if self._wanted and self._first_step is None:
            self._first_step = step
            if self._stem:
                self._begin()

    def _begin(self) -> None:
        self._thread = threading.get_ident()
        usual_seconds = self._last_ends[1] - self._last_ends[0] if len(self._last_ends) > 1 else math.inf
        self._deadline = time.monotonic() + max((markers.STEPS + MOST_STEPS) * usual_seconds, LEAST_SECONDS)
        self._status.fields["dataflow"] = {"problem": _ENDED_EARLY}
        try:
            if obstacle := _obstacle():
                self.give_up(obstacle)
                return
            tracer = Tracer(self._check_limits, self.give_up)
            self._trace, self._tracer = ExecutionTrace(self._stem + markers.OPERATORS_SUFFIX), tracer
            with torch_compat.outside_modes(), torch_compat.operators_unrecorded():
                empty = torch.empty(0, device="cpu")
            inspection.mark(markers.NO_MEMORY, empty)
            if not torch_compat.profiler_is_recording():
                self._allocations = self._status.attempt(_MEMORY, AllocationTrace)
            tracer.start()
        except ObserverInUse:
            self.give_up("the script uses torch's execution trace observer")
        except Exception as error:
            self.give_up(error)

    def step_ended(self) -> None:
        if self._tracer is None:
            self._stop_allocations()
            return
        try:
            if threading.get_ident() != self._thread or not self._tracer.is_in_place():
                self.give_up("a debugger, a Python profiler or another thread took over")
                return
            inspection.mark(markers.STEP_ENDED)
            self._steps_done += 1
            if self._steps_done < markers.STEPS:
                self._tracer.batches.step = self._steps_done
            else:
                self._finish(self._tracer)
        except Exception as error:
            self.give_up(error)

    def give_up(self, reason: str | Exception) -> None:
        """`reason` completes "The steps were not inspected, because ..."."""
        if isinstance(reason, Exception):
            reason = f"the collector failed ({reason!r:.{LONGEST_ERROR}})"
            self._status.note(f"the dataflow was not recorded, because {reason}")
        self._status.fields["dataflow"] = {"problem": reason}
        with suppress(Exception):
            self._stop()
        for suffix in (markers.OPERATORS_SUFFIX, markers.ALLOCATIONS_SUFFIX, markers.NOTES_SUFFIX):
            with suppress(OSError):
                os.unlink(self._stem + suffix)

    def interrupt(self, reason: str = _ENDED_EARLY) -> None:
        if self._trace is not None:
            self.give_up(reason)
        self._stop_allocations(can_wait=False)

    def disarm(self) -> None:
        """In a forked child."""
        if self._trace is not None and self._tracer is not None:
            self._tracer.stop()
            self._trace.pause()
        if self._allocations is not None:
            self._allocations.disarm()
        self._trace = self._tracer = self._allocations = None

    def _check_limits(self) -> None:
        if time.monotonic() > self._deadline:
            self.give_up(f"they cost more than {MOST_STEPS} usual steps")
        elif self.running and os.path.getsize(self._stem + markers.OPERATORS_SUFFIX) > MOST_BYTES:
            self.give_up("they have too many operators")

    def _stop(self) -> None:
        trace, tracer, self._trace, self._tracer = self._trace, self._tracer, None, None
        try:
            if tracer is not None:
                tracer.stop()
            self._stop_allocations()
        finally:
            if trace is not None:
                trace.close()

    def _stop_allocations(self, *, can_wait: bool = True) -> Any:
        """Where that is not safe, it is left to the end of the step. None if there is no result."""
        running = self._allocations
        if running is None or running.thread != threading.get_ident():
            return None
        if can_wait and torch_compat.inside_backward():  # The engine would bring the profiler's state back.
            return None
        self._allocations = None
        return self._status.attempt(_MEMORY, running.stop)

    def _finish(self, tracer: Tracer) -> None:
        tracer.stop()
        allocations = self._stop_allocations()
        batches = tracer.batches.counted()  # Its copies must be gone before the living tensors are marked.
        tensors, modules = living_tensors_and_modules()
        tracer.holdings.mark_end(tensors)
        held = allocations and self._status.attempt(_MEMORY, tracer.held.notes, tensors, modules)
        self._stop()
        if held:
            allocations.save(self._stem + markers.ALLOCATIONS_SUFFIX)
        with open(self._stem + markers.NOTES_SUFFIX, "w", encoding="utf-8") as file:
            json.dump({"first_step": self._first_step, **_notes(tracer), **batches, "held": held}, file)
        self._status.fields["dataflow"] = {"stem": os.path.basename(self._stem)}


def _obstacle() -> str | None:
    if sys.version_info < (3, 11) or not inspection.can_skip_compiling_within():
        return "that needs Python 3.11 and torch 2.7"
    if sys.gettrace() is not None or sys.getprofile() is not None:
        return "a debugger, a coverage tool or a Python profiler was running"
    if capturing_graph():
        return "a CUDA graph was being captured"
    return None


def _notes(tracer: Tracer) -> dict[str, Any]:
    lines = LineTable()
    places = [[lines.stack(place.stack), *place[1:]] for place in tracer.places]
    files = dict.fromkeys(file for place in tracer.places for file, _, _ in place.stack)
    setup = {kind: [lines.stack((line,))[0] for line in found] for kind, found in setup_lines(files).items()}
    setup["takes_batches"] = lines.stack(tracer.takes_batches)
    return {
        "places": places,
        "setup_lines": setup,
        "has_loader": tracer.has_loader,
        "lines": lines.described(),
        "modules": list(tracer.modules),
        "replicas": tracer.replicas,
    }
