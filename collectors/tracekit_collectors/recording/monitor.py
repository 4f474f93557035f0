"""What a rank does outside its windows: logs its steps, shows its state, and takes requests for a window.

The training thread only notes each step's times. A thread of ours does all that touches a file, so a slow
file system never blocks a step.
"""

from __future__ import annotations

import os
import statistics
import sys
import threading
import time
from collections import deque
from contextlib import suppress
from functools import partial
from typing import Any

from tracekit_collectors.protocol.live import LIVE_SUFFIX, REQUEST, STATE, RankFolder
from tracekit_collectors.protocol.step_log import WARM_UP_STEPS, Row, StepLog
from tracekit_collectors.recording.failures import Failures
from tracekit_collectors.recording.gil_canary import GilCanary, can_have_canary
from tracekit_collectors.recording.growth.watch import GrowthWatch
from tracekit_collectors.recording.line_log import LineLog
from tracekit_collectors.recording.recorder import EndedStep, Rank, StepObserver
from tracekit_collectors.recording.wall_clock import WallClock
from tracekit_collectors.recording.watchdog import Watchdog
from tracekit_collectors.runtime.imports import import_seconds
from tracekit_collectors.runtime.threads import start_thread
from tracekit_collectors.steps.activities import Spent
from tracekit_collectors.torch_api import torch_compat
from tracekit_collectors.torch_api.devices import devices_in_use

# Larger jobs write less often, so that a shared file system sees at most this many heartbeats per second.
HEARTBEATS_PER_SECOND = 128
SHORTEST_INTERVAL_SECONDS = 0.5
LONGEST_INTERVAL_SECONDS = 5.0
# Steps that wait for our thread. The oldest are lost if the file system blocks it for longer than these last.
MOST_UNWRITTEN = 50_000
# A step that waits takes 1 kB. So very short steps are written after this many, and not after the interval.
STEPS_PER_WRITE = 1024
# Operators that release the GIL and retake it within microseconds can starve our thread, since Python forces
# a switch only after 5 ms without a release. If ours falls behind, the training thread sleeps now and then.
STEPS_WHEN_BEHIND, STEPS_PER_YIELD, YIELD_SECONDS = 2 * STEPS_PER_WRITE, 64, 1e-4
FIRST_PAUSE_SECONDS = 0.1  # The first heartbeats come sooner, so that even a job that fails at once has some.
STEPS_FOR_RATE = 9  # Their median ignores a spike, and follows a slowdown within five steps.
CLOSING_SECONDS = 5.0  # for the last write; a file system that hangs must not keep the job from ending

# An ended step, the one before it, the activities so far, the seconds of its parts, and whether it evaluated.
Noted = tuple[EndedStep, "EndedStep | None", Spent, list[float], bool]


class Monitor(StepObserver):
    def __init__(self, rank: Rank) -> None:
        options = rank.options
        self._rank = rank
        self._noted: deque[Noted] = deque(maxlen=MOST_UNWRITTEN)
        self._last: EndedStep | None = None
        self._request: tuple[int, int] | None = None  # the first step and the count, until it is answered
        self._thread: threading.Thread | None = None
        self._is_on = (options.step_log or options.watchdog) and os.open in os.supports_dir_fd
        if not self._is_on:
            return
        self._folder = RankFolder(rank.status.stem + LIVE_SUFFIX)
        rank.status.fields["live"] = os.path.basename(rank.status.stem + LIVE_SUFFIX)
        self._log = StepLog(self._folder) if options.step_log else None
        self._watchdog = Watchdog(rank, self._folder) if options.watchdog else None
        self._lines = LineLog(self._folder) if options.step_log and options.lines else None
        self._wall = WallClock(rank.activities.began_at)
        self._growth = GrowthWatch(rank, self._folder, logs=options.step_log)
        self._failures = Failures(self._folder, self._growth)
        has_canary = options.watchdog and can_have_canary() and not rank.is_leaving
        self._canary = GilCanary(self._folder) if has_canary else None
        self._early_seconds: dict[str, float] = {}
        rank.status.fields["canary"] = self._canary and self._canary.native_id
        self._began_at = time.perf_counter()
        self._recent_seconds: deque[float] = deque(maxlen=STEPS_FOR_RATE)
        self._seen_request: Any = None
        self._answer: dict[str, Any] | None = None
        self._failed = False
        self._over = (
            threading.Lock()
        )  # Released at the end. An Event costs several times as much to wait for.
        self._over.acquire()
        interval = (rank.status.fields["world_size"] or 1) / HEARTBEATS_PER_SECOND
        self._shortest_pause = min(interval, LONGEST_INTERVAL_SECONDS)
        self._interval = max(self._shortest_pause, SHORTEST_INTERVAL_SECONDS)
        if not rank.is_leaving:  # From Python 3.12, no thread can be started at exit.
            self._thread = start_thread("monitor", self._run)

    # On the training thread.

    def step_ended(self, step: EndedStep) -> None:
        if self._thread is None:
            return
        rank = self._rank
        self._noted.append((step, self._last, rank.activities.spent, *rank.parts.take(step.ended_at)))
        self._last = step
        self._growth.step = step.number + 1
        if step.ended_at >= self._growth.due_at:
            self._read_memory(step)
        if step.number <= WARM_UP_STEPS:
            self._note_start_up()
        if self._request is not None:
            self._answer_request(*self._request, next_step=step.number + 1)
        if not step.number % STEPS_PER_YIELD and len(self._noted) > STEPS_WHEN_BEHIND:
            time.sleep(YIELD_SECONDS)

    def _read_memory(self, step: EndedStep) -> None:
        """The time of a census is no part of the next step."""
        if self._rank.status.attempt("the job's memory", self._growth.step_ended, step):
            self._last = step._replace(ended_at=time.perf_counter())
            self._rank.parts.take(self._last.ended_at)

    def _note_start_up(self) -> None:
        imports = import_seconds() - self._rank.activities.earlier_import_seconds
        self._early_seconds = {"imports": imports, "compiling": torch_compat.compile_seconds()}

    def _answer_request(self, first_step: int, steps: int, next_step: int) -> None:
        """A rank that hears too late records nothing, since steps that its peers lack are of little use."""
        self._request = None
        in_time = first_step - max(self._rank.options.warmup, 1) >= next_step
        if in_time:
            self._rank.request_window(first_step, steps)
        self._answer = {"first_step": first_step, "accepted": in_time}

    def close(self) -> None:
        if self._thread is not None:
            self._over.release()
            self._thread.join(CLOSING_SECONDS)
        elif self._is_on:
            self._write_last()

    # On our own thread.

    def _run(self) -> None:
        self._tick(ended=False)
        pause = FIRST_PAUSE_SECONDS
        while not self._sample_for(pause):
            sys.setprofile(None)  # A profiler that records stacks has put itself on every thread.
            noted = len(self._noted)
            self._tick(ended=False)
            until_full = pause * STEPS_PER_WRITE / max(noted, 1)
            pause = min(2 * pause, max(until_full, self._shortest_pause), self._interval)
        self._write_last()

    def _write_last(self) -> None:
        if self._canary is not None:
            self._canary.close()
        self._tick(ended=True)
        self._failures.close()
        self._folder.close()

    def _sample_for(self, seconds: float) -> bool:
        """Waits, and takes the samples that fall due meanwhile. Returns whether the job is over."""
        until, lines = time.perf_counter() + seconds, self._lines
        while lines is not None and lines.due_at < until:
            if self._over.acquire(timeout=max(lines.due_at - time.perf_counter(), 0)):
                return True
            sys.setprofile(None)
            rank, last, due = self._rank, self._last, lines.put_off()
            if rank.window is None and last is not None:  # A window has a sampler of its own.
                with suppress(Exception):  # The heartbeat must go on.
                    lines.sample((rank.trainer or threading.main_thread()).ident or 0, last.number + 1, due)
            if (
                lines.due_at >= until
            ):  # The heartbeat comes a little early, and so needs no waking of its own.
                return False
        return self._over.acquire(timeout=max(until - time.perf_counter(), 0))

    def _tick(self, *, ended: bool) -> None:
        """Each task is tried whatever became of the others, and again next time: a full disk may clear."""
        watching = (self._close_watchdog,) if ended else (self._read_request, self._check_for_stall)
        for task in (
            self._log_steps,
            self._failures.look_for_uncaught,
            *watching,
            partial(self._write_lines, ended),
            partial(self._growth.tick, ended=ended),
            partial(self._write_state, ended),
        ):
            try:
                task()
            except Exception as error:
                if not self._failed:
                    # The folder is held open, so it cannot go missing by being moved.
                    is_deleted = isinstance(error, FileNotFoundError)
                    self._rank.status.note(
                        "its live files were deleted while it ran, which ended its step log and watchdog"
                        if is_deleted
                        else f"the step log or the watchdog failed ({error!r})"
                    )
                self._failed = True

    def _log_steps(self) -> None:
        noted = [self._noted.popleft() for _ in range(len(self._noted))]
        if not noted:
            return
        epoch_offset = time.time() - time.perf_counter()
        self._failures.step_ended(noted[-1][0].ended_at + epoch_offset)
        for step, _, spent, _, evaluated in noted:
            self._wall.step_ended(
                step.number, step.ended_at, spent, profiled=step.disturbed, evaluated=evaluated
            )
        # Nothing marks the start of the first step, nor of the first after the numbers start over.
        rows = [
            _row(step, previous, seconds, evaluated, epoch_offset)
            for step, previous, _, seconds, evaluated in noted
            if previous is not None and step.number > previous.number
        ]
        self._recent_seconds.extend(row.median_us / 1e6 for row in rows if not row.profiled)
        if self._watchdog is not None:
            self._watchdog.steps_ended([row.median_us / 1e6 for row in rows])
        if self._log is not None:
            self._log.extend(rows)

    def _write_lines(self, ended: bool) -> None:
        if self._lines is not None:
            trainer = self._rank.trainer or threading.main_thread()
            self._lines.note_wait_for_core(trainer.native_id or 0, self._current_step()[0])
            self._lines.write(ended=ended)

    def _read_request(self) -> None:
        request = self._folder.read_json(REQUEST)
        if request is not None and request != self._seen_request:
            self._seen_request = request
            self._request = (int(request["first_step"]), max(int(request["steps"]), 1))

    def _current_step(self) -> tuple[int, float]:
        """The number of the step now running, and for how many seconds it has."""
        last = self._last
        if last is None:
            return 0, time.perf_counter() - self._began_at
        return last.number + 1, time.perf_counter() - last.ended_at

    def _check_for_stall(self) -> None:
        if self._canary is not None:
            self._canary.withdraw()
        if self._watchdog is not None:
            self._watchdog.check(*self._current_step())

    def _close_watchdog(self) -> None:
        if self._watchdog is not None:
            self._watchdog.close()

    def _write_state(self, ended: bool) -> None:
        rank, watchdog = self._rank, self._watchdog
        step, running_seconds = self._current_step()
        self._wall.on_accelerator = bool(devices_in_use())
        state = {
            **{key: rank.status.fields[key] for key in ("rank", "world_size", "host", "pid")},
            "time": time.time(),
            "interval_s": self._interval,
            "step": step,
            "running_s": running_seconds,
            "usual_s": statistics.median(self._recent_seconds) if self._recent_seconds else None,
            "ended": ended,
            "recording": rank.window is not None,
            "selected": rank.options.records(rank.status.fields["rank"]),
            "accelerator": self._wall.on_accelerator,
            "trainer": hex((rank.trainer or threading.main_thread()).ident or 0),
            "hang_after_s": watchdog and watchdog.limit_seconds,
            "knows_limit": watchdog is not None and watchdog.knows_limit,
            "answer": self._answer,
            "wall": self._wall_totals(ended) if self._log is not None else None,
        }
        self._folder.write_json(STATE, state)

    def _wall_totals(self, ended: bool) -> dict[str, Any]:
        now, rank = time.perf_counter(), self._rank
        spent = rank.activities.spent_until(now)
        if self._last is None:
            self._note_start_up()
        totals = self._wall.totals(now, spent, ended=ended, evaluated_until=rank.parts.evaluated_until)
        return {**totals, "start_up": self._early_seconds, "updates": rank.updates.totals()}


def _row(
    step: EndedStep, previous: EndedStep, seconds: list[float], evaluated: bool, epoch_offset: float
) -> Row:
    """Steps that ended unannounced share the row of the next one that was."""
    steps = step.number - previous.number
    duration_us = round((step.ended_at - previous.ended_at) * 1e6)
    start_ms = round((previous.ended_at + epoch_offset) * 1e3)
    parts_us = [int(part * 1e6) for part in seconds[:-1]]
    counts = [steps * step.disturbed, int(evaluated)]
    mean_us = duration_us // steps
    return Row._make(
        [previous.number + 1, steps, start_ms, duration_us, *parts_us, *counts, mean_us, mean_us, step.number]
    )
