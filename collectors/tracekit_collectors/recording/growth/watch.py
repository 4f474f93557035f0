"""Logs a rank's memory with its steps, and takes a census whenever it has grown.

The training thread reads the levels at the end of a step, since only there can two readings be compared.
That happens ever more rarely, and in the end once per second. The monitor's thread does all the rest.
"""

from __future__ import annotations

import functools
import os
import sys
import threading
import time
import traceback
from collections import deque
from contextlib import suppress
from functools import partial
from itertools import chain
from types import FrameType
from typing import Any

from tracekit_collectors.protocol.live import RankFolder
from tracekit_collectors.protocol.memory_log import (
    AT_END,
    CENSUSES,
    DURING,
    HOST,
    NO_LIMIT,
    PROFILED,
    WORKERS,
    MemoryLog,
    Reading,
)
from tracekit_collectors.recording import loader_workers
from tracekit_collectors.recording.growth import overrun
from tracekit_collectors.recording.growth.census import Censuses
from tracekit_collectors.recording.growth.variables import is_ours
from tracekit_collectors.recording.recorder import EndedStep, Rank
from tracekit_collectors.runtime import host_memory, signals
from tracekit_collectors.runtime.frames import stack_of
from tracekit_collectors.torch_api import torch_compat
from tracekit_collectors.torch_api.allocator import GpuGauge
from tracekit_collectors.torch_api.devices import capturing_graph
from tracekit_collectors.torch_api.patching import shielded

# The time between two readings is this share of the job's so far, within these bounds.
INTERVAL_SHARE, SHORTEST_SECONDS, LONGEST_SECONDS = 0.02, 0.02, 1.0
# The log is written, and the machine's room is read, after this long or after a change by this share.
QUIET_SECONDS, NOTABLE_SHARE = 10.0, 0.02
# A census follows growth by this much, once the job has this many times the steps of the last one.
LEAST_GROWTH_BYTES, STEP_FACTOR, LEAST_STEPS = 8 << 20, 1.25, 12
# After a census, or a reading of the workers, we rest for this multiple of what it took.
REST_FACTOR = 200
KEPT_CENSUSES = 3  # of each sort: between steps, within one, and of the workers
_CENSUS = b"c"  # the request to a worker


class _Trigger:
    """Says when a census is due. Growth that has taken half of the room left makes one due at once."""

    def __init__(self) -> None:
        self.step: int | None = None  # of the last one
        self._used: dict[str, int] = {}
        self._rests_until = 0.0

    def is_urgent(self, readings: list[Reading]) -> bool:
        return any(self._grown(one) >= max(LEAST_GROWTH_BYTES, room_of(one)) for one in readings)

    def is_due(self, readings: list[Reading]) -> bool:
        step = readings[0].step
        if self.step is None or step < self.step or self.is_urgent(readings):
            return True
        is_time = step >= max(STEP_FACTOR * self.step, LEAST_STEPS) and time.monotonic() > self._rests_until
        return is_time and any(
            one.taken != PROFILED and self._grown(one) >= LEAST_GROWTH_BYTES for one in readings
        )

    def taken(self, readings: list[Reading], seconds: float) -> None:
        # The second one does not wait, since a leak can be named only from two.
        self._rests_until = 0.0 if self.step is None else time.monotonic() + REST_FACTOR * seconds
        self.step, self._used = readings[0].step, {one.place: one.used_bytes for one in readings}

    def _grown(self, reading: Reading) -> int:
        return reading.used_bytes - self._used.setdefault(reading.place, reading.used_bytes)


def room_of(reading: Reading) -> float:
    rooms = (reading.room_bytes, reading.shared_room_bytes)
    return min((room for room in rooms if room != NO_LIMIT), default=float("inf"))


class GrowthWatch:
    def __init__(self, rank: Rank, folder: RankFolder, *, logs: bool) -> None:
        self.due_at = 0.0 if logs and sys.platform == "linux" else float("inf")  # of the next reading
        self.step = 0  # the one now running
        self.survived = 0  # the id of an exception in whose handler the job went on training
        self._rank, self._folder, self._is_on = rank, folder, not self.due_at
        self._log, self._gpus, self._censuses = MemoryLog(folder), GpuGauge(), Censuses()
        self._unwritten: deque[Reading] = deque(maxlen=10_000)
        self._taken = {of: deque[dict[str, Any]](maxlen=KEPT_CENSUSES) for of in (AT_END, DURING, WORKERS)}
        self._has_new_census = False
        self._trigger, self._within_step, self._workers_trigger = _Trigger(), _Trigger(), _Trigger()
        self._began_at, self._written_at, self._workers_due_at = time.perf_counter(), 0.0, 0.0
        self._shared_room = _or_no_limit(host_memory.shared_room())
        self._written: dict[str, int] = {}  # the bytes in use at each place's last written reading
        self._step_at_last_tick = -1
        self._asked_at: dict[int, int] = {}  # the step of each worker's last census

    # On the training thread.

    def step_ended(self, step: EndedStep) -> bool:
        """For a step that ends after `due_at`. Returns whether a census took some of the job's time."""
        self.due_at = float("inf")  # If this fails, it is not tried again.
        self.survived = id(sys.exc_info()[1])
        taken = PROFILED if step.disturbed else AT_END
        readings = [self._host(step.number, taken)]
        for gpu, (used, room) in self._gpus.used_and_room().items():
            readings.append(Reading(step.number, AT_END, f"gpu{gpu}", used, room, NO_LIMIT))
        self._unwritten.extend(readings)
        is_due = self._trigger.is_due(readings) and not capturing_graph()
        if is_due:
            self._gpus.forget_limits()
            self._take_census(self._trigger, readings)
        interval = INTERVAL_SHARE * (step.ended_at - self._began_at)
        self.due_at = step.ended_at + min(max(interval, SHORTEST_SECONDS), LONGEST_SECONDS)
        return is_due

    def _host(self, step: int, taken: str) -> Reading:
        used, room = host_memory.used_and_room()
        return Reading(step, taken, HOST, used, _or_no_limit(room), self._shared_room)

    def _take_census(self, trigger: _Trigger, readings: list[Reading]) -> None:
        began, reading = time.thread_time(), readings[0]
        frames = _jobs_frames()
        is_final = reading.taken == DURING
        take = partial(self._censuses.take, frames, reading.step, is_final=is_final)
        self._keep(DURING if is_final else AT_END, self._rank.status.attempt("what holds the memory", take))
        trigger.taken(readings, time.thread_time() - began)

    def _keep(self, of: str, census: dict[str, Any] | None) -> None:
        if census is not None and census["holdings"]:
            self._taken[of].append(census)
            self._has_new_census = True

    def _census_within_step(self, reading: Reading) -> None:
        """The kernel gives no warning before it kills, and an evaluation can fill the memory in one step."""
        if not (torch_compat.inside_backward() or capturing_graph()) and self._within_step.is_urgent(
            [reading]
        ):
            self._take_census(self._within_step, [reading])

    # On any thread.

    def overrun(self, error: BaseException) -> dict[str, Any]:
        """What is known of an exception that says that memory ran out."""
        described, step = overrun.described(error), self.step
        frames = [frame for frame, _ in traceback.walk_tb(error.__traceback__)]
        if described["place"] == WORKERS:
            self._ask_workers(step)
            return {**described, "step": step}
        take = partial(self._censuses.take, [*reversed(frames), *_jobs_frames()], step)
        census = self._rank.status.attempt("what held the memory", partial(take, is_final=True))
        return {**described, "step": step, "census": census}

    # On the monitor's thread.

    def tick(self, *, ended: bool) -> None:
        if not self._is_on:
            return
        step = self.step
        is_same_step, self._step_at_last_tick = step == self._step_at_last_tick, step
        if is_same_step and not ended:
            self._look_within_step(step)
        now = time.perf_counter()
        if now >= self._workers_due_at and not ended:
            self._look_at_workers(step)
        has_changed = any(map(self._has_changed, list(self._unwritten)))
        if self._unwritten and (ended or has_changed or now - self._written_at > QUIET_SECONDS):
            self._written_at, self._shared_room = now, _or_no_limit(host_memory.shared_room())
            readings = [self._unwritten.popleft() for _ in range(len(self._unwritten))]
            self._written.update((one.place, one.used_bytes) for one in readings)
            self._log.extend(readings)
            if has_changed and not ended:  # The last word before a kill must not be a tick old.
                self._log.extend([self._host(self.step, DURING)])
        if self._has_new_census:
            self._has_new_census = False
            self._folder.write_json(CENSUSES, {of: list(taken) for of, taken in self._taken.items()})

    def _has_changed(self, reading: Reading) -> bool:
        written = self._written.get(reading.place, 0)
        return abs(reading.used_bytes - written) > NOTABLE_SHARE * min(written, room_of(reading))

    def _look_within_step(self, step: int) -> None:
        reading = self._host(step, DURING)
        if self._has_changed(reading):
            self._shared_room = _or_no_limit(host_memory.shared_room())
            reading = reading._replace(shared_room_bytes=self._shared_room)
            self._unwritten.append(reading)
            if self._within_step.is_urgent([reading]) and self._rank.trainer in (
                None,
                threading.main_thread(),
            ):
                signals.call_on_main_thread(partial(shielded, self._census_within_step, reading))

    def _look_at_workers(self, step: int) -> None:
        began = time.thread_time()
        used, rooms = {}, []
        for pid in chain.from_iterable(loader_workers.workers_by_loader()):
            with suppress(OSError):  # It has ended.
                used[pid] = host_memory.private_bytes(pid)
                rooms.append(host_memory.used_and_room(pid)[1])
        self._workers_due_at = time.perf_counter() + REST_FACTOR * (time.thread_time() - began)
        if not used:
            return
        # Each worker has a `ulimit` of its own, and they are taken to grow alike.
        room = min((len(used) * room for room in rooms if room is not None), default=NO_LIMIT)
        readings = [Reading(step, AT_END, WORKERS, sum(used.values()), room, self._shared_room)]
        self._unwritten.extend(readings)
        trigger = self._workers_trigger
        if trigger.is_due(readings) if self._rank.window is None else trigger.is_urgent(readings):
            began = time.perf_counter()
            self._ask_workers(step)
            trigger.taken(readings, (time.perf_counter() - began) / len(used))

    def _ask_workers(self, step: int) -> None:
        """One worker speaks for its loader, so that the others copy no page for our sake."""
        firsts = [pid for pids in loader_workers.workers_by_loader() for pid in pids[:1]]
        for census in loader_workers.answers_of(firsts, _CENSUS):
            earlier_step, self._asked_at[census["pid"]] = self._asked_at.get(census["pid"]), step
            self._keep(WORKERS, {**census, "step": step, "earlier_step": earlier_step})
        self._asked_at = {pid: at for pid, at in self._asked_at.items() if pid in firsts}


def _jobs_frames() -> list[FrameType]:
    """Of this thread, innermost first.

    A frame of ours that held a list with itself in it would be a cycle. That would keep the job's frames, and
    their tensors, until Python collects garbage, which many jobs switch off.
    """
    return [frame for frame, _ in traceback.walk_stack(sys._getframe()) if not is_ours(frame)]


@functools.cache
def _censuses_of_process(_pid: int) -> Censuses:
    return Censuses()


def _census_of_worker(worker: threading.Thread) -> dict[str, Any]:
    """In a loader's worker, which runs no backward pass, and does not know its rank's step."""
    return _censuses_of_process(os.getpid()).take(stack_of(worker.ident or 0), step=0)


loader_workers.answers[_CENSUS] = _census_of_worker


def _or_no_limit(room: int | None) -> int:
    return NO_LIMIT if room is None else room
