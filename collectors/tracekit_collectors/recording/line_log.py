"""A slow sample of the lines that the training thread runs, over the whole job.

When the log is full, it keeps every other sample and samples half as often. So the samples stay even over the
job, their number is bounded, and their cost fades: after a day, one is taken every 13 s.
"""

from __future__ import annotations

import os
import random
import threading
import time
from operator import attrgetter
from types import FrameType
from typing import NamedTuple

from tracekit_collectors.protocol.live import LINE_LOG, RankFolder
from tracekit_collectors.recording.gil_holder import GilHolder
from tracekit_collectors.recording.user_lines import (
    COMPREHENSIONS,
    USER,
    FileKinds,
    Frame,
    described,
    innermost_line,
)
from tracekit_collectors.runtime.frames import stack_of
from tracekit_collectors.runtime.thread_times import thread_times
from tracekit_collectors.torch_api.torch_compat import MODULE_CALL

INTERVAL_SECONDS = 0.1  # Each sample takes the GIL from the training thread.
QUICK_SAMPLES = 512  # These first ones come twice as often, so that a short job has enough.
MOST_SAMPLES = 8192
MOST_FRAMES = 8  # of the user's code, from the innermost
MOST_REPEATS = 50  # of a sample that had to wait for the GIL
MOST_WAITS = 1024
# The file is written again once both have passed, and at the end.
WRITE_AFTER_SECONDS, WRITE_AFTER_SHARE = 10.0, 0.05

# A thread that is in one of these, below the user's code, may be waiting for another rank.
_COMMUNICATING = tuple(os.path.join("torch", part, "") for part in ("distributed", "autograd", "nn/parallel"))
_place = attrgetter("f_code.co_filename", "f_lineno")


class Stack(NamedTuple):
    lines: tuple[Frame, ...]  # the user's, innermost first; or else a library's innermost
    may_wait: bool = False  # for another rank
    in_model: bool = False
    thread: str = ""  # the name of another thread that held the GIL; the lines are then that thread's


class LineLog:
    """Only the monitor's thread uses it. It holds no frame and no source."""

    def __init__(self, folder: RankFolder) -> None:
        self._folder = folder
        self._kind_of_file = FileKinds()
        self._random = random.Random()  # The job's own generator is left alone.
        self._interval = INTERVAL_SECONDS
        self._samples: list[tuple[int, Stack]] = []
        self._stacks: dict[tuple[object, ...], Stack] = {}  # by the places of all frames
        self._waits: list[tuple[int, int, int]] = []  # the step, the time and all waits for a core, in ms
        self._wait_seconds = self._wait_due_at = 0.0
        self._gil, self._late_seconds = GilHolder(), 0.0
        self._unwritten = 0
        self._began_at = self._written_at = self.due_at = time.perf_counter()

    def put_off(self) -> int:
        """Until the next sample. Returns how many are due: a call that holds the GIL keeps them all waiting.

        Even gaps could keep time with the steps, and always meet the same line.
        """
        interval = self._interval / 2 if len(self._samples) < QUICK_SAMPLES else self._interval
        now = time.perf_counter()
        self._late_seconds = now - self.due_at
        due = 1 + min(int(self._late_seconds / interval), MOST_REPEATS)
        self.due_at = now + interval * (0.5 + self._random.random())
        return due

    def sample(self, thread: int, step: int, count: int) -> None:
        frames, name = stack_of(thread), ""
        holder = self._gil.after_wait(self._late_seconds)
        if holder is not None and holder.ident != thread and not _sleeps(frames):
            of_holder = stack_of(holder.ident or 0)
            frames, name = (frames, "") if _sleeps(of_holder) else (of_holder, holder.name)
        key = (name, *map(_place, frames))
        if frames and key not in self._stacks:
            if len(self._stacks) >= MOST_SAMPLES // 8:
                self._stacks.clear()
            self._stacks[key] = self._stack(frames)._replace(thread=name)
        for _ in range(count if frames else 0):
            self.add(step, self._stacks[key])

    def _stack(self, frames: list[FrameType]) -> Stack:
        kinds = [self._kind_of_file[frame.f_code.co_filename] for frame in frames]
        depths = [depth for depth, kind in enumerate(kinds) if kind == USER] or [0]
        # A comprehension has the line of its function.
        own = [depth for depth in depths if depth == depths[0] or not _in_comprehension(frames[depth])]
        lines = (innermost_line(frames[depth:], self._kind_of_file) for depth in own[:MOST_FRAMES])
        called = frames[: depths[0]] if USER in kinds else frames
        names = [frame.f_code.co_name for frame in called]
        below_model = called[: names.index(MODULE_CALL)] if MODULE_CALL in names else called
        return Stack(
            lines=tuple(dict.fromkeys(filter(None, lines))),
            may_wait=any(
                part in frame.f_code.co_filename for frame in below_model for part in _COMMUNICATING
            ),
            in_model=any(frame.f_code.co_name == MODULE_CALL for frame in frames),
        )

    def add(self, step: int, stack: Stack) -> None:
        if self._samples and step < self._samples[-1][0]:  # The steps so far were set-up.
            self._samples, self._waits = [], []
        self._samples.append((step, stack))
        self._unwritten += 1
        if len(self._samples) >= MOST_SAMPLES:
            self._samples = self._samples[::2]
            self._interval *= 2

    def note_wait_for_core(self, native_id: int, step: int) -> None:
        """How long the thread has had to wait for a core. That tells a busy host from a slow line."""
        self._gil.look_for_threads()
        now = time.perf_counter()
        if now < self._wait_due_at or (times := thread_times(native_id)) is None:
            return
        self._wait_due_at = now + self._wait_seconds
        self._waits.append((step, round((now - self._began_at) * 1e3), times.delay_ns // 10**6))
        if len(self._waits) >= MOST_WAITS:
            self._waits = self._waits[::2]
            self._wait_seconds = (now - self._began_at) / len(self._waits)

    def write(self, *, ended: bool) -> None:
        now = time.perf_counter()
        has_grown = self._unwritten >= WRITE_AFTER_SHARE * len(self._samples)
        if not self._unwritten or not (
            ended or (has_grown and now - self._written_at >= WRITE_AFTER_SECONDS)
        ):
            return
        self._written_at = now
        stacks: dict[Stack, int] = {}
        lines: dict[Frame, int] = {}
        sampled = [stacks.setdefault(stack, len(stacks)) for _, stack in self._samples]
        numbered = [([lines.setdefault(line, len(lines)) for line in one.lines], *one[1:]) for one in stacks]
        log = {
            "lines": [described(line) for line in lines],
            "stacks": numbered,
            "step": [step for step, _ in self._samples],
            "stack": sampled,
            "waits": self._waits,
        }
        self._folder.write_json(LINE_LOG, log)
        self._unwritten = 0


def _sleeps(frames: list[FrameType]) -> bool:
    """Whether a thread waits for an event, a queue or another thread, and so not for the GIL."""
    return not frames or frames[0].f_code.co_filename == threading.__file__


def _in_comprehension(frame: FrameType) -> bool:
    return frame.f_code.co_name in COMPREHENSIONS
