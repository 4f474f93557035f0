"""Samples the training thread's Python stack during a window, so that findings can name the user's line.

It costs far less than the profiler's `with_stack`, which records every call, and it gives the line being run
where `with_stack` gives the line of the `def`. docs/collect.md describes the metadata.
"""

from __future__ import annotations

import functools
import linecache
import os
import site
import sys
import sysconfig
import threading
import time
from typing import Any

import torch

from tracekit_collectors.protocol.source_code import line_checksum, without_literals
from tracekit_collectors.recording.gil_turns import GilTurns
from tracekit_collectors.recording.recorder import Rank, WindowProbe
from tracekit_collectors.runtime.frames import current_frames
from tracekit_collectors.runtime.threads import start_thread

# Each sample takes the GIL from the training thread. At 2 ms that slowed a dispatch-bound step by 3%.
INTERVAL_SECONDS = 0.005
# Where samples are dear, as in a virtual machine, the sampler rests for this multiple of its own CPU time.
# The training thread loses about 1.5 times that CPU time, which keeps the cost near 1%.
REST_FACTOR = 150
LONGEST_REST_SECONDS = 0.02
# Some 200 KB of metadata. A longer window keeps every other sample.
MOST_SAMPLES = 20_000
_COMPREHENSIONS = ("<listcomp>", "<dictcomp>", "<setcomp>", "<genexpr>")

Line = tuple[str, int, str]  # the file, the line's number and the function
Stack = tuple[Line, ...]  # the user's frames, the innermost first


class StackSampler(WindowProbe):
    def __init__(self, rank: Rank) -> None:
        self._training_thread = threading.get_ident()
        self._interval = INTERVAL_SECONDS
        self._is_users = _UsersFiles()
        self._samples: list[tuple[int, int]] = []  # the wall clock in nanoseconds, and a code in `_seen`
        self._seen: dict[Stack, int] = {}
        self._stopped = False
        self._turns = GilTurns()
        if rank.options.lines:
            start_thread("sampler", self._run)

    def _run(self) -> None:
        began, taken = time.thread_time(), 0
        self._turns.sleep(self._interval)
        while not self._stopped and self._sample():
            taken += 1
            if len(self._samples) >= MOST_SAMPLES:
                self._samples = self._samples[::2]
                self._interval *= 2
            seconds_per_sample = (time.thread_time() - began) / taken
            rest = min(REST_FACTOR * seconds_per_sample, LONGEST_REST_SECONDS)
            self._turns.sleep(max(self._interval, rest))

    def _sample(self) -> bool:
        """False once the training thread is gone. No frame is kept, since it would keep tensors alive."""
        frame = current_frames().get(self._training_thread)
        if frame is None:
            return False
        now = time.time_ns()
        is_users, stack = self._is_users, []
        while frame is not None:
            code = frame.f_code
            if is_users[code.co_filename]:
                stack.append((code.co_filename, frame.f_lineno or code.co_firstlineno, code.co_name))
            frame = frame.f_back
        self._samples.append((now, self._seen.setdefault(tuple(stack), len(self._seen))))
        return True

    def stop(self) -> dict[str, Any]:
        # The thread is not joined: it ends by itself after its sleep, and this may run in a signal handler.
        self._stopped = True
        self._turns.end()
        samples = list(self._samples)
        seen = list(self._seen)
        if not samples:
            return {}
        lines: dict[Line, int] = {}
        stacks = [[lines.setdefault(line, len(lines)) for line in _outermost_first(stack)] for stack in seen]
        start_ns = samples[0][0]
        return {
            "samples": {
                "lines": [_describe(*line) for line in lines],
                "stacks": stacks,
                "start_ns": start_ns,
                "time_us": [(now - start_ns) // 1000 for now, _ in samples],
                "stack": [code for _, code in samples],
            }
        }


class _UsersFiles(dict[str, bool]):
    """Whether each file is the user's own code. A program that is run with `-m` is, even if installed."""

    def __init__(self) -> None:
        installed = [sysconfig.get_path("stdlib"), *site.getsitepackages(), site.getusersitepackages()]
        collectors = _package_folder("tracekit_collectors")
        ours = [collectors, os.path.dirname(torch.__file__), _package_folder("tracekit")]
        self._libraries = tuple(folder + os.sep for folder in (*installed, *ours) if folder)
        program = getattr(getattr(sys.modules.get("__main__"), "__spec__", None), "parent", None) or ""
        folder = _package_folder(program.partition(".")[0])
        self._program = (folder + os.sep,) if folder and folder not in ours else ()

    def __missing__(self, file: str) -> bool:
        installed = file.startswith(self._libraries) or "-packages" + os.sep in file
        generated = file.startswith("<") or "torchinductor_" in file
        self[file] = file.startswith(self._program) or not (installed or generated)
        return self[file]


def _package_folder(name: str) -> str:
    return os.path.dirname(getattr(sys.modules.get(name), "__file__", None) or "")


def _outermost_first(stack: Stack) -> list[Line]:
    """A generator expression, and before Python 3.12 any comprehension, gets its function's name here."""
    lines: list[Line] = []
    for file, line, function in reversed(stack):
        in_callers_body = function in _COMPREHENSIONS and lines and lines[-1][0] == file
        lines.append((file, line, lines[-1][2] if in_callers_body else function))
    return lines


@functools.lru_cache(maxsize=64)
def _shown_lines(file: str) -> list[str]:
    """A short password could be worked out from the checksum of a line that held it."""
    return without_literals("".join(linecache.getlines(file)))


def _describe(file: str, line: int, function: str) -> list[Any]:
    """The trace holds no source. The checksum lets a report show the line only if it has not been edited."""
    checksum = line_checksum("".join(_shown_lines(file)[line - 1 : line]))
    return [file.removeprefix(os.getcwd() + os.sep), line, function, checksum]
