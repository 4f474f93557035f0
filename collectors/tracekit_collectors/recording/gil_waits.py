"""Finds the threads that keep the training thread waiting for the GIL, and their lines.

Python does not tell who holds the GIL, but the sampler needs it too. If the sampler waited for it for longer
than the training thread was awake, a third thread held it. The training thread was then waiting for the GIL,
and not for anything else, as far as it kept waking: a thread asks for the GIL anew in every switch interval.
A thread that is idle, or works without the GIL, never makes the sampler wait.
"""

from __future__ import annotations

import sys
import threading
import time
from collections import Counter
from types import CodeType, FrameType
from typing import Any, NamedTuple

from tracekit_collectors.recording.user_lines import FileKinds, Frame, described, innermost_line
from tracekit_collectors.runtime.frames import stack_of
from tracekit_collectors.runtime.thread_times import ThreadTimes, cpu_ns, is_runnable, thread_times
from tracekit_collectors.runtime.threads import threads_of_job

_LEAST_WAIT_NS = 1_000_000  # Waking takes a tenth of this.
# A wait is proved only by what exceeds the sampler's rest. So it rests less while other threads are busy,
# and hardly at all right after a wait.
_BUSY_SHARE = 0.03
_REST_IF_BUSY_SECONDS = 0.005
_REST_AFTER_WAIT_SECONDS = 0.001
# Where the training thread was awake for part of the time, it may have held the GIL itself. Such waits count
# only against a thread of whose waits this share is proved.
_PROVED_SHARE = 0.15
# A holder runs, or waits for a core, for at least this share of the time between two samples. If the whole
# process is paused, as by a debugger or a hypervisor, the sampler is late too, but no thread is awake.
_HOLDERS_SHARE = 1 / 3
_RIVAL_SHARE = 0.25  # of the busiest thread's CPU time; a thread with less is not taken for the holder

Instruction = tuple[CodeType, int]


class _Look(NamedTuple):
    at_ns: int
    trainer: ThreadTimes
    sampler: ThreadTimes


class _Wait(NamedTuple):
    step: int  # counted from the window's first
    thread: str  # '' if unknown
    instruction: Instruction | None
    line: Frame | None
    waiting_line: Frame | None  # of the training thread


class GilWaits:
    """Built on the training thread. `look` runs on the sampler's."""

    def __init__(self, kind_of_file: FileKinds) -> None:
        self._kind_of_file = kind_of_file
        self._trainer = threading.current_thread()
        self._began_ns = time.perf_counter_ns()
        self._cpu_ns = {thread: cpu_ns(thread.native_id or 0) for thread in self._other_threads()}
        self._others_ns = 0
        self._delay_ns: dict[threading.Thread, int] = {}
        self._ran_at_ns: dict[threading.Thread, int] = {}  # until the thread is seen asleep
        self._sleeps_at: set[Instruction] = set()
        self._last: _Look | None = None
        self._waits_ns: Counter[_Wait] = Counter()
        self._proved_ns: Counter[str] = Counter()  # the part of them, by thread
        self.step_numbers: list[int] = []  # of the steps that have ended
        self.longest_rest = float("inf")  # for the sampler, in seconds

    @property
    def found(self) -> bool:
        return bool(self._proved_ns)

    def look(self, rested_seconds: float, training_stack: list[FrameType]) -> None:
        now_ns, before = time.perf_counter_ns(), self._last
        ran_ns = self._cpu_since_last_look(now_ns)
        queued_ns = sum(map(self._delay_since_last_look, ran_ns))
        self._others_ns += sum(ran_ns.values())
        are_busy = self._others_ns > _BUSY_SHARE * (now_ns - self._began_ns)
        self.longest_rest = _REST_IF_BUSY_SECONDS if are_busy else float("inf")
        trainer = thread_times(self._trainer.native_id or 0) if self._cpu_ns else None
        sampler = trainer and thread_times(threading.get_native_id())
        self._last = now = _Look(now_ns, trainer, sampler) if trainer and sampler else None
        if not (before and now and ran_ns):
            return

        elapsed_ns = now.at_ns - before.at_ns
        trainer, sampler = now.trainer.since(before.trainer), now.sampler.since(before.sampler)
        sampler_waited_ns = elapsed_ns - int(rested_seconds * 1e9) - sampler.cpu_ns - sampler.delay_ns
        if min(sampler_waited_ns, max(ran_ns.values())) < _LEAST_WAIT_NS:
            return
        self.longest_rest = _REST_AFTER_WAIT_SECONDS
        awake_ns = trainer.cpu_ns + trainer.delay_ns
        waits_for_a_thread = training_stack[0].f_code.co_filename == threading.__file__
        asking_ns = int((trainer.wake_ups + 1) * sys.getswitchinterval() * 1e9)
        wait_ns = min(elapsed_ns - awake_ns, asking_ns)
        if wait_ns >= _LEAST_WAIT_NS and trainer.wake_ups and not waits_for_a_thread:
            has_holder = sum(ran_ns.values()) + queued_ns >= _HOLDERS_SHARE * elapsed_ns
            is_proved = has_holder and sampler_waited_ns - awake_ns >= _LEAST_WAIT_NS
            self._add(wait_ns, is_proved, _holder(ran_ns), training_stack)

    def _other_threads(self) -> list[threading.Thread]:
        return [thread for thread in threads_of_job() if thread is not self._trainer]

    def _cpu_since_last_look(self, now_ns: int) -> dict[threading.Thread, int]:
        """Of the other threads that ran. It also notes where those that have stopped running sleep."""
        before = self._cpu_ns
        self._cpu_ns = {thread: cpu_ns(thread.native_id or 0) for thread in self._other_threads()}
        gained = {thread: ns - before.get(thread, 0) for thread, ns in self._cpu_ns.items()}
        ran_ns = {thread: ns for thread, ns in gained.items() if ns > 0}
        self._ran_at_ns.update(dict.fromkeys(ran_ns, now_ns))
        for thread, ran_at_ns in list(self._ran_at_ns.items()):
            is_quiet = now_ns - ran_at_ns > sys.getswitchinterval() * 1e9 + _LEAST_WAIT_NS
            if is_quiet and not is_runnable(thread.native_id or 0):
                del self._ran_at_ns[thread]
                if thread in self._cpu_ns and (stack := stack_of(thread.ident or 0)):
                    self._sleeps_at.add(_instruction(stack))
        return ran_ns

    def _delay_since_last_look(self, thread: threading.Thread) -> int:
        if (times := thread_times(thread.native_id or 0)) is None:
            return 0
        before, self._delay_ns[thread] = self._delay_ns.get(thread, times.delay_ns), times.delay_ns
        return times.delay_ns - before

    def _add(
        self, wait_ns: int, is_proved: bool, holder: threading.Thread | None, training_stack: list[FrameType]
    ) -> None:
        stack = stack_of(holder.ident or 0) if holder else []
        wait = _Wait(
            step=len(self.step_numbers),
            thread=holder.name if holder else "",
            instruction=_instruction(stack) if stack else None,
            line=innermost_line(stack, self._kind_of_file),
            waiting_line=innermost_line(training_stack, self._kind_of_file),
        )
        self._waits_ns[wait] += wait_ns
        if is_proved:
            self._proved_ns[wait.thread] += wait_ns

    def metadata(self) -> dict[str, Any]:
        """A holder may have gone to sleep by the time that we see it. Its line is then unknown."""
        lines: dict[Frame, int] = {}

        def number(line: Frame | None) -> int | None:
            return lines.setdefault(line, len(lines)) if line else None

        totals: Counter[tuple[int, str, int | None, int | None]] = Counter()
        waits_ns, by_thread = self._waits_ns.copy(), Counter[str]()
        for wait, ns in waits_ns.items():
            by_thread[wait.thread] += ns
        for wait, ns in waits_ns.items():
            is_holder = self._proved_ns[wait.thread] >= _PROVED_SHARE * by_thread[wait.thread]
            if is_holder and wait.step < len(self.step_numbers):
                line = None if wait.instruction in self._sleeps_at else wait.line
                step = self.step_numbers[wait.step]
                totals[step, wait.thread, number(line), number(wait.waiting_line)] += ns // 1000
        waits = [[*key, us] for key, us in totals.items()]
        return {"gil": {"lines": [described(line) for line in lines], "waits": waits}} if waits else {}


def _instruction(stack: list[FrameType]) -> Instruction:
    return stack[0].f_code, stack[0].f_lasti


def _holder(ran_ns: dict[threading.Thread, int]) -> threading.Thread | None:
    """Of several busy threads, one that still runs while we have the GIL works without it."""
    rivals = [thread for thread, ns in ran_ns.items() if ns >= _RIVAL_SHARE * max(ran_ns.values())]
    if len(rivals) > 1:
        rivals = [thread for thread in rivals if not is_runnable(thread.native_id or 0)]
    return max(rivals, key=ran_ns.__getitem__, default=None)
