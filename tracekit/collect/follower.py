"""The parent's side of watching: reacts to what the ranks' live folders say.

What analyses is imported only when there is a stall or `--watch` is on, since it loads pandas.
"""

import os
import shlex
import socket
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

import psutil

from tracekit.collect.gpu_log import GpuLog
from tracekit.collect.held_gil import HeldGil
from tracekit.collect.requests import write_record
from tracekit.model.snapshot import Condition
from tracekit.read.collected.live_folders import LiveFolders
from tracekit.read.collected.staging import RankStatus
from tracekit.read.live import LiveRank, ProcessNote, live_rank
from tracekit_collectors.protocol.live import PROCESS

if TYPE_CHECKING:
    from tracekit.collect.auto_capture import AutoCapture

# After each look at the logs or the stalls, the parent rests this many times as long, to spare the job's
# cores.
REST_FACTOR = 10
LONGEST_REST_SECONDS = 30.0
_PROCESS_STATES = {
    psutil.STATUS_STOPPED: Condition.STOPPED,
    psutil.STATUS_TRACING_STOP: Condition.STOPPED,
    psutil.STATUS_ZOMBIE: Condition.DEAD,
}


class Follower:
    """Follows one job's ranks on this node."""

    def __init__(self, live: LiveFolders, most_windows: int, tell: Callable[[str], None]) -> None:
        self._live = live
        self._job = live.job
        self._most_windows = most_windows
        self._tell = tell
        self._seen_alive: set[int] = set()
        self._gils: dict[int, HeldGil] = {}
        self._gpu_logs: dict[int, GpuLog] = {}
        self._auto_capture: AutoCapture | None = None
        self._next_look = self._look_cost = 0.0
        self._suspected = self._told = ""  # the hang's sentences
        self._failed = False

    def check(self) -> None:
        home = self._live.home
        try:
            ranks = self._live.placed_ranks()
            staged = {number: live_rank(path) for number, path in self._live.staged().items()}
            for number, rank in (staged | ranks).items():
                if rank is not None:
                    self._note_process(self._job.ranks[number], rank)
                    self._check_gil(self._job.ranks[number], rank)
                    self._log_gpu(self._job.ranks[number], rank)
            # Under `tracekit.profile` each rank is its own parent, and one of them is enough to look.
            is_lookout = 0 in ranks or any(rank.heartbeat.pid != os.getpid() for rank in ranks.values())
            if home is not None and is_lookout and time.monotonic() >= self._next_look:
                began = time.thread_time()
                self._look_for_hang(home, ranks)
                if self._most_windows and 0 in ranks:  # One node decides for all.
                    self._look_for_changes(home)
                # The cheaper of two looks counts, since the first one pays for imports.
                earlier_cost, self._look_cost = self._look_cost, time.thread_time() - began
                rest = min(REST_FACTOR * min(earlier_cost, self._look_cost), LONGEST_REST_SECONDS)
                self._next_look = time.monotonic() + rest
        except Exception as error:
            self._warn(f"cannot watch the job in {home}: {error}")

    def _warn(self, message: str) -> None:
        if not self._failed:
            self._tell(f"warning: {message}")
        self._failed = True

    def _note_process(self, status: RankStatus, rank: LiveRank) -> None:
        """A process must have been seen before it counts as gone, since a container has pids of its own."""
        if rank.heartbeat.ended or status["host"] != socket.gethostname():
            return
        try:
            condition = _PROCESS_STATES.get(psutil.Process(status["pid"]).status())
            self._seen_alive.add(status["pid"])
        except psutil.Error:
            condition = Condition.DEAD if status["pid"] in self._seen_alive else None
        note = rank.process
        with suppress(OSError):
            # If it is killed while stopped, the first note stands.
            if condition is not None and note is None:
                write_record(rank.folder / PROCESS, ProcessNote(condition, time.time()))
            elif condition is None and note is not None and rank.heartbeat.time > note.time:
                (rank.folder / PROCESS).unlink()

    def _check_gil(self, status: RankStatus, rank: LiveRank) -> None:
        is_local_child = status["host"] == socket.gethostname() and status["pid"] != os.getpid()
        if rank.heartbeat.hang_after_s and status.get("canary") and is_local_child:
            gil = self._gils.setdefault(status["rank"], HeldGil(status["pid"], status["canary"]))
            gil.check(rank.heartbeat.hang_after_s, rank.folder)

    def _log_gpu(self, status: RankStatus, rank: LiveRank) -> None:
        is_here = status["host"] == socket.gethostname() and not rank.heartbeat.ended
        if status.get("gpu") and is_here and rank.heartbeat.wall is not None:  # not under --no-step-log
            log = self._gpu_logs.setdefault(status["rank"], GpuLog(status["gpu"], self._warn))
            log.check(rank.folder, rank.heartbeat.step)

    def _look_for_hang(self, home: Path, ranks: dict[int, LiveRank]) -> None:
        if not any(rank.has_stalled for rank in ranks.values()):
            if self._told:
                self._tell("the job has gone on, so that was no hang")
            self._suspected = self._told = ""
            return
        from tracekit.execution.watched import Watched
        from tracekit.job.hang import sentences

        hang = Watched(home).hang
        # Ranks report a little apart, so a hang is told only once a second look has found the same.
        suspected, self._suspected = self._suspected, sentences.title(hang) if hang else ""
        if hang is not None and self._suspected == suspected != self._told:
            self._told = suspected
            self._tell(f"{sentences.opening(hang)} {suspected}")
            self._tell(f"the job is left running; for the stacks: tracekit analyze {shlex.quote(str(home))}")

    def _look_for_changes(self, home: Path) -> None:
        from tracekit.collect.auto_capture import AutoCapture

        self._auto_capture = self._auto_capture or AutoCapture(home, self._most_windows, self._tell)
        self._auto_capture.check()
