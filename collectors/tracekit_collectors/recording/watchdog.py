"""Saves a rank's stacks and pending collectives when no step has ended for much longer than usual.

It only gathers evidence. Whether the job hangs is decided outside the job, from the reports of all ranks.
"""

from __future__ import annotations

import signal
import statistics
import sys
import threading
import time
from collections import deque
from typing import Any, NamedTuple

from tracekit_collectors.protocol.live import DUMP_SUFFIX, STALL, RankFolder
from tracekit_collectors.protocol.status import LOADER_WORKER
from tracekit_collectors.recording import loader_workers, transfers
from tracekit_collectors.recording.recorder import Rank
from tracekit_collectors.runtime.frames import current_frames, stack_of
from tracekit_collectors.torch_api import cuda_graphs, distributed, torch_compat

# A stall is this many usual steps long, and at least as long as the hiccups of a shared file system.
USUAL_STEPS = 10
SHORTEST_STALL_SECONDS = 30.0
# It is also twice as long as any pause so far, but we must save before NCCL's 600 s timeout ends the job.
LONGEST_ALLOWANCE_SECONDS = 480.0
RECENT_STEPS = 64
# A polling loop is seen in two or three places. A thread that is seen in this many is doing work.
PLACES_OF_WORK = 5
MOST_SAMPLES = 240
# A rank that moves after standing still is often on its way out, because a peer was killed or a collective
# timed out. Its report stays as it is for this long, so that it outlives the process.
KEEP_REPORT_SECONDS = 10.0
REFRESH_SECONDS = 2.0
MOST_FRAMES = 200

Frame = tuple[str, int, str]  # file, line and function


class Sample(NamedTuple):
    at: float
    functions: tuple[str, ...]  # of the training thread, innermost first
    in_model: bool
    counters: object  # These change with every batch, pass and collective.


class Watchdog:
    """All its methods run on the monitor's thread."""

    def __init__(self, rank: Rank, folder: RankFolder) -> None:
        self._rank = rank
        self._folder = folder
        self._recent_seconds: deque[float] = deque(maxlen=RECENT_STEPS)
        self._longest_seconds = 0.0
        self._samples: deque[Sample] = deque(maxlen=MOST_SAMPLES)
        self._saved: set[str] = set()  # the files of this stall
        self._last_report: dict[str, Any] = {}
        self._reported_at = 0.0
        self._still_since: float | None = None  # None unless the last report says that the rank stands still
        self._dumped_counters: object = None

    @property
    def knows_limit(self) -> bool:
        """False while the limit is a guess, because no step has been timed."""
        return self._rank.options.hang_after is not None or bool(self._recent_seconds)

    @property
    def limit_seconds(self) -> float:
        if self._rank.options.hang_after is not None:
            return self._rank.options.hang_after
        usual = statistics.median(self._recent_seconds) if self._recent_seconds else 0.0
        allowance = min(max(USUAL_STEPS * usual, 2 * self._longest_seconds), LONGEST_ALLOWANCE_SECONDS)
        return max(SHORTEST_STALL_SECONDS, allowance, 2 * usual)

    def steps_ended(self, seconds: list[float]) -> None:
        """The job goes on, so whatever was saved is withdrawn."""
        self._recent_seconds.extend(seconds)
        self._longest_seconds = max([self._longest_seconds, *seconds])
        self._samples.clear()
        self._still_since = self._dumped_counters = None
        self._reported_at = 0.0
        if STALL in self._saved:
            self._folder.remove(STALL)
        self._saved.discard(STALL)
        self._remove_dumps()

    def check(self, step: int, stalled_seconds: float) -> None:
        limit = self.limit_seconds
        if stalled_seconds < limit / 2:
            return
        now = time.monotonic()
        self._samples.append(self._sample(now))
        while len(self._samples) > 2 and self._samples[0].at < now - limit:
            self._samples.popleft()
        if stalled_seconds < limit or len(self._samples) < 2 or now < self._reported_at + REFRESH_SECONDS:
            return
        working = self._is_working()
        if working and self._still_since is not None and now < self._reported_at + KEEP_REPORT_SECONDS:
            return
        if working:
            self._still_since = self._dumped_counters = None
            self._remove_dumps()
        elif self._still_since is None:
            self._still_since = self._samples[0].at
        self._reported_at = now
        self._report(step, stalled_seconds)

    def close(self) -> None:
        """The process ends. If it is no signal that takes it out of its stall, the stall was only a pause."""
        if STALL not in self._saved:
            return
        stalled = tuple(function for _, _, function in self._last_report["threads"][0]["frames"])
        now = tuple(function for _, _, function in _frames(self._trainer_id() or 0))
        is_still_there = now[-len(stalled) :] == stalled  # as when we handle SIGTERM
        was_interrupted = isinstance(getattr(sys, "last_value", None), KeyboardInterrupt)
        handles_sigterm = callable(signal.getsignal(signal.SIGTERM))  # The script may be leaving for that.
        if not (is_still_there or was_interrupted or handles_sigterm):
            self._save_report({**self._last_report, "got_past": True})

    def _trainer_id(self) -> int | None:
        return (self._rank.trainer or threading.main_thread()).ident

    def _sample(self, now: float) -> Sample:
        frames = _frames(self._trainer_id() or 0)
        counters = (self._rank.parts.calls, transfers.posted(), torch_compat.collective_counters())
        return Sample(
            at=now,
            functions=tuple(function for _, _, function in frames),
            in_model=any(function == torch_compat.MODULE_CALL for _, _, function in frames),
            counters=counters,
        )

    def _is_working(self) -> bool:
        """Whether the rank is getting on with something other than training steps."""
        if len({sample.counters for sample in self._samples}) > 1:
            return True
        places = len({sample.functions for sample in self._samples})
        return places >= PLACES_OF_WORK or (places > 1 and any(sample.in_model for sample in self._samples))

    def _report(self, step: int, stalled_seconds: float) -> None:
        still_since = self._still_since
        report = {
            "time": time.time(),
            "step": step,
            "stalled_s": stalled_seconds,
            "still_s": None if still_since is None else time.monotonic() - still_since,
            "evaluating": self._rank.parts.evaluating,
            "saving": self._rank.parts.saving,
            "threads": self._threads() + _loader_workers(self._trainer_id() or 0),
            "groups": distributed.groups(),
            "transfer": transfers.awaited(),
            "complete": True,
        }
        counters = self._samples[-1].counters
        # A dump queries CUDA events, which would spoil a graph capture on another thread.
        if still_since is not None and counters != self._dumped_counters and not cuda_graphs.capturing:
            # The stacks are saved first, because a dump asks the driver about events, and that can block.
            self._save_report({**report, "complete": False})
            for backend, dump in torch_compat.flight_recorder_dumps().items():
                self._folder.replace(backend + DUMP_SUFFIX, dump)
                self._saved.add(backend + DUMP_SUFFIX)
            self._dumped_counters = counters
        self._save_report(report)

    def _save_report(self, report: dict[str, Any]) -> None:
        self._folder.write_json(STALL, report)
        self._saved.add(STALL)
        self._last_report = report

    def _remove_dumps(self) -> None:
        for name in self._saved - {STALL}:
            self._saved.remove(name)
            self._folder.remove(name)

    def _threads(self) -> list[dict[str, Any]]:
        """The job's threads, with the training thread first."""
        names = {thread.ident: thread.name for thread in threading.enumerate()}
        trainer = self._trainer_id()
        threads = sorted(current_frames(), key=lambda thread: thread != trainer)
        return [
            {"name": names.get(thread, f"thread {thread:#x}"), "frames": _frames(thread)}
            for thread in threads
            if not names.get(thread, "").startswith("tracekit-")
        ]


def _loader_workers(trainer: int) -> list[dict[str, Any]]:
    """If the rank waits for a batch, they are listed as further threads."""
    if not any(file == torch_compat.loader_file() for file, _, _ in _frames(trainer)):
        return []
    stacks = loader_workers.worker_stacks()
    return [{"name": LOADER_WORKER, "frames": stack[:MOST_FRAMES]} for stack in stacks]


def _frames(thread: int) -> list[Frame]:
    """Innermost first."""
    stack = stack_of(thread)[:MOST_FRAMES]
    return [(frame.f_code.co_filename, frame.f_lineno or 0, frame.f_code.co_name) for frame in stack]
