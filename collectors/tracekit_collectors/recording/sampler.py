"""Samples the training thread's Python stack during a window, so that findings can name the user's line.

It costs far less than the profiler's `with_stack`, which records every call, and it gives the line being run
where `with_stack` gives the line of the `def`. A stack holds the user's lines, those of libraries other than
torch, and the modules that were called. docs/host.md describes the metadata.
"""

from __future__ import annotations

import inspect
import threading
import time
from collections.abc import Iterator
from types import CodeType
from typing import Any

from tracekit_collectors.recording.gil_turns import GilTurns
from tracekit_collectors.recording.gil_waits import GilWaits
from tracekit_collectors.recording.module_names import ModuleKey, ModuleNames
from tracekit_collectors.recording.recorder import EndedStep, Rank, WindowProbe
from tracekit_collectors.recording.user_lines import (
    COMPREHENSIONS,
    LIBRARY,
    MODULE,
    USER,
    FileKinds,
    Frame,
    Line,
    described,
    file_digests,
)
from tracekit_collectors.runtime.frames import stack_of
from tracekit_collectors.runtime.threads import start_thread

# Each sample takes the GIL from the training thread. At 2 ms that slowed a dispatch-bound step by 3%.
INTERVAL_SECONDS = 0.005
# Where samples are dear, as in a virtual machine, the sampler rests for this multiple of its own CPU time.
# The training thread loses about 1.5 times that CPU time, which keeps the cost near 1%.
REST_FACTOR = 150
LONGEST_REST_SECONDS = 0.02
# Some 200 KB of metadata. A longer window keeps every other sample.
MOST_SAMPLES = 20_000

_WRAPPER_FLAGS = inspect.CO_NESTED | inspect.CO_VARARGS | inspect.CO_VARKEYWORDS

Stack = tuple["Line | ModuleKey", ...]  # the innermost frame first


class StackSampler(WindowProbe):
    def __init__(self, rank: Rank) -> None:
        self._training_thread = threading.get_ident()
        self._interval = INTERVAL_SECONDS
        self._kind_of_file = FileKinds()
        self._modules = ModuleNames()
        self._samples: list[tuple[int, int]] = []  # the wall clock in nanoseconds, and a code in `_seen`
        self._seen: dict[Stack, int] = {}
        self._stopped = False
        self._turns = GilTurns(threading.current_thread())
        self._gil_waits = GilWaits(self._kind_of_file)
        if rank.options.lines:
            start_thread("sampler", self._run)

    def _run(self) -> None:
        began, taken = time.thread_time(), 0
        self._gil_waits.look(0, [])
        while True:
            seconds_per_sample = (time.thread_time() - began) / taken if taken else 0
            rest = max(self._interval, min(REST_FACTOR * seconds_per_sample, LONGEST_REST_SECONDS))
            rest = min(rest, self._gil_waits.longest_rest)
            self._turns.sleep(rest)
            if self._stopped or not self._sample(rest):
                return
            taken += 1
            if len(self._samples) >= MOST_SAMPLES:
                self._samples = self._samples[::2]
                self._interval *= 2
            if self._gil_waits.found:
                self._turns.end()  # A short switch interval would hide what the other thread costs.

    def _sample(self, rested_seconds: float) -> bool:
        """False once the training thread is gone. No frame is kept, since it would keep tensors alive."""
        frames = stack_of(self._training_thread)
        if not frames:
            return False
        now = time.time_ns()
        self._gil_waits.look(rested_seconds, frames)
        kind_of_file, module_call = self._kind_of_file, self._modules.call
        stack: list[Line | ModuleKey] = []
        for frame in frames:
            code = frame.f_code
            kind = kind_of_file[code.co_filename]
            if kind == USER or (kind == LIBRARY and not _only_wraps(code)):
                stack.append((code.co_filename, frame.f_lineno or code.co_firstlineno, code.co_name))
            elif code is module_call:
                stack.append(self._modules.called_in(frame))
        self._samples.append((now, self._seen.setdefault(tuple(stack), len(self._seen))))
        return True

    def step_ended(self, step: EndedStep) -> None:
        self._gil_waits.step_numbers.append(step.number)

    def stop(self) -> dict[str, Any]:
        # The thread is not joined: it ends by itself after its sleep, and this may run in a signal handler.
        self._stopped = True
        self._turns.end()
        samples = list(self._samples)
        seen = list(self._seen)
        if not samples:
            return {}
        module_names = self._modules.names()
        frames: dict[Frame, int] = {}
        stacks = [
            [frames.setdefault(one, len(frames)) for one in self._frames(stack, module_names)]
            for stack in seen
        ]
        start_ns = samples[0][0]
        return {
            **self._gil_waits.metadata(),
            "samples": {
                "lines": [described(frame) for frame in frames],
                "kinds": [frame.kind for frame in frames],
                "files": file_digests(frames),
                "stacks": stacks,
                "start_ns": start_ns,
                "time_us": [(now - start_ns) // 1000 for now, _ in samples],
                "stack": [code for _, code in samples],
            },
        }

    def _frames(self, stack: Stack, module_names: dict[ModuleKey, str]) -> Iterator[Frame]:
        """The outermost first. A comprehension or generator expression gets its function's name."""
        caller = Frame("", "", 0, "")
        for entry in reversed(stack):
            if len(entry) == 3:
                file, line, function = entry
                name = caller.name if function in COMPREHENSIONS and caller.file == file else function
                yield (caller := Frame(self._kind_of_file[file], file, line, name))
            elif module_names[entry]:
                yield Frame(MODULE, "", 0, module_names[entry])


def _only_wraps(code: CodeType) -> bool:
    """Whether it is a decorator's inner function, which passes its arguments on."""
    return code.co_flags & _WRAPPER_FLAGS == _WRAPPER_FLAGS
