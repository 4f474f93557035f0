"""A slow sample of the line that the training thread runs, over the whole job.

When the log is full, it keeps every other sample and samples half as often. So the samples stay even over the
job, their number is bounded, and their cost fades: after a day, one is taken every 13 s.
"""

from __future__ import annotations

import os
import random
import time

from tracekit_collectors.protocol.live import LINE_LOG, RankFolder
from tracekit_collectors.recording.user_lines import USER, FileKinds, Frame, innermost_line
from tracekit_collectors.runtime.frames import stack_of

FIRST_INTERVAL_SECONDS = 0.05  # Each sample takes the GIL from the training thread.
MOST_SAMPLES = 8192  # some 80 kB
# The file is written again once both have passed, and at the end.
WRITE_AFTER_SECONDS, WRITE_AFTER_SHARE = 10.0, 0.05


class LineLog:
    """Only the monitor's thread uses it. It holds no frame and no source."""

    def __init__(self, folder: RankFolder) -> None:
        self._folder = folder
        self._kind_of_file = FileKinds()
        self._random = random.Random()  # The job's own generator is left alone.
        self._interval = FIRST_INTERVAL_SECONDS
        self._samples: list[tuple[int, Frame]] = []
        self._unwritten = 0
        self._written_at = self.due_at = time.perf_counter()

    def put_off(self) -> None:
        """Until the next sample. Even gaps could keep time with the steps, and always meet the same line."""
        self.due_at = time.perf_counter() + self._interval * self._random.uniform(0.5, 1.5)

    def sample(self, thread: int, step: int) -> None:
        line = innermost_line(stack_of(thread), self._kind_of_file)
        if line is not None:
            self.add(step, line)

    def add(self, step: int, line: Frame) -> None:
        if self._samples and step < self._samples[-1][0]:  # The steps so far were set-up.
            self._samples = []
        self._samples.append((step, line))
        self._unwritten += 1
        if len(self._samples) >= MOST_SAMPLES:
            self._samples = self._samples[::2]
            self._interval *= 2

    def write(self, *, ended: bool) -> None:
        now = time.perf_counter()
        has_grown = self._unwritten >= WRITE_AFTER_SHARE * len(self._samples)
        if not self._unwritten or not (
            ended or (has_grown and now - self._written_at >= WRITE_AFTER_SECONDS)
        ):
            return
        self._written_at = now
        numbers: dict[Frame, int] = {}
        sampled = [numbers.setdefault(line, len(numbers)) for _, line in self._samples]
        lines = [[_short_path(line), line.line, line.name] for line in numbers]
        steps = [step for step, _ in self._samples]
        self._folder.write_json(LINE_LOG, {"lines": lines, "step": steps, "line": sampled})
        self._unwritten = 0


def _short_path(line: Frame) -> str:
    if line.kind == USER:
        return line.file.removeprefix(os.getcwd() + os.sep)
    return line.file.rpartition("-packages" + os.sep)[2]
