"""Saves why a rank is leaving: its exception's type and frames, or the line that asked to exit.

No exception hook is set, so the job's own hook and its traceback stay as they are. An exception's message can
hold a password or a user's data. It is searched here for known phrases and sizes, and never written down.
"""

from __future__ import annotations

import os
import re
import sys
import threading
import time
import traceback
from collections.abc import Iterable
from itertools import takewhile
from types import FrameType
from typing import Any

from tracekit_collectors.protocol.live import FAILURE, LOST_PEER, OUT_OF_MEMORY, TIMEOUT, RankFolder
from tracekit_collectors.recording import user_lines
from tracekit_collectors.recording.growth import overrun
from tracekit_collectors.recording.growth.overrun import message_of
from tracekit_collectors.recording.growth.watch import GrowthWatch
from tracekit_collectors.runtime.frames import stack_of

MOST_FRAMES, MOST_LINES = 200, 8

_BACKEND = re.compile(r"gloo|nccl", re.IGNORECASE)
_TIMEOUT = re.compile(r"timed out|timeout|monitoredBarrier", re.IGNORECASE)
_LOST_PEER = re.compile(r"by (remote )?peer|broken pipe|remote process exited|was aborted", re.IGNORECASE)
_WORKER_KILLED = re.compile(r"DataLoader worker \(pid \d+\) is killed by signal: Killed")
# A loader raises its worker's exception anew, with the worker's traceback as the message.
_FROM_WORKER = re.compile(r"Caught \w+ in DataLoader worker process")
_WORKERS_FRAME = re.compile(r'^  File "(.+)", line (\d{1,9}), in (\w+|<\w+>)$', re.MULTILINE)

Frame = tuple[str, int, str]  # file, line and function

_open: dict[int, Failures] = {}  # by process id, since a forked child must not speak for its parent


class Failures:
    """What is saved is only a suspect: the job may yet catch the exception, and go on."""

    def __init__(self, folder: RankFolder, growth: GrowthWatch) -> None:
        self._folder = folder
        self._growth = growth
        self._overruns: dict[tuple[int, int], dict[str, Any]] = {}  # the last, by its step and exception's id
        self._writing = threading.Lock()
        self._saved_at: float | None = None
        self._last_uncaught = getattr(sys, "last_value", None)
        _open[os.getpid()] = self

    def look_for_uncaught(self) -> None:
        """Python keeps an exception that nothing caught. The process may be slow to end, or never end."""
        uncaught = getattr(sys, "last_value", None)
        if uncaught is not self._last_uncaught:
            self._last_uncaught = uncaught
            self.raised(uncaught)

    def raised(self, error: BaseException | None, *, rank_is_known: bool = True) -> None:
        chain = list(takewhile(lambda one: one is error or id(one) != self._growth.survived, _chain(error)))
        if not chain:
            return
        ran_out = next(filter(overrun.place_of, chain), None)
        if ran_out is not None:
            overrun.release_reserve()
        failure = {**_described([ran_out] if ran_out else chain), "rank_is_known": rank_is_known}
        self._save(failure)
        if ran_out is not None:  # The rest takes time and memory, either of which may fail us.
            key = self._growth.step, id(ran_out)
            self._overruns = {key: self._overruns.get(key) or self._growth.overrun(ran_out)}
            failure["overrun"] = self._overruns[key]
            self._save(failure)
        self._save({**failure, "lines": _users_lines(failure["frames"])})

    def exits(self, status: int) -> None:
        if self._saved_at is None:
            stack = stack_of(threading.get_ident())
            self._save({"status": status, "frames": _frames((frame, frame.f_lineno) for frame in stack)})

    def step_ended(self, when: float) -> None:
        with self._writing:
            if self._saved_at is not None and self._saved_at < when:
                self._saved_at = None
                self._folder.remove(FAILURE)

    def close(self) -> None:
        with self._writing:
            _open.pop(os.getpid(), None)

    def _save(self, failure: dict[str, Any]) -> None:
        """One exception is often seen several times on its way out. The first time counts."""
        with self._writing:
            if _open.get(os.getpid()) is self:
                self._saved_at = self._saved_at or time.time()
                self._folder.write_json(FAILURE, {**failure, "time": self._saved_at})


def unwinding() -> None:
    """The script cleans up, as in a `finally` block. Its peers may fail of that before it has ended."""
    if failures := _open.get(os.getpid()):
        failures.raised(sys.exc_info()[1])


def raised_early(error: Exception, *, rank_is_known: bool) -> None:
    """Before the process joined its job."""
    if failures := _open.get(os.getpid()):
        failures.raised(error, rank_is_known=rank_is_known)


def exit_called(args: Any, _kwargs: Any) -> None:
    """`torch.multiprocessing.spawn`, Hydra and many scripts catch an exception, and exit in the handler."""
    failures, code = _open.get(os.getpid()), args[0] if args else None
    has_failed = code != 0 if isinstance(code, int) else code is not None
    if failures and has_failed and threading.current_thread() is threading.main_thread():
        unwinding()
        failures.exits(int(code) if isinstance(code, int) else 1)


def _described(chain: list[Exception]) -> dict[str, Any]:
    error, reasons = chain[0], [_reason(one) for one in chain]
    # A collective in a `finally` block fails because of the exception that led there.
    if reasons[0] in (LOST_PEER, TIMEOUT) and reasons[-1] not in (LOST_PEER, TIMEOUT):
        return _described(chain[-1:])
    own_frames = _frames(reversed(list(traceback.walk_tb(error.__traceback__))))
    return {
        "exception": type(error).__name__,
        "reason": next(filter(None, reasons), ""),
        "frames": _workers_frames(message_of(error)) + own_frames,
        "worker_was_killed": any(_WORKER_KILLED.match(message_of(one)) for one in chain),
    }


def _chain(error: BaseException | None) -> list[Exception]:
    """The exception, and those during whose handling it was raised."""
    chain: list[Exception] = []
    while isinstance(error, Exception) and not any(error is one for one in chain):
        chain.append(error)
        error = error.__cause__ or error.__context__
    return chain


def _reason(error: Exception) -> str:
    first_line = message_of(error).partition("\n")[0]
    if overrun.place_of(error):
        return OUT_OF_MEMORY
    is_torchs = type(error).__module__.startswith("torch.distributed")
    if not (is_torchs or (isinstance(error, RuntimeError) and _BACKEND.search(first_line))):
        return ""
    if _LOST_PEER.search(first_line) or type(error).__name__ == "DistNetworkError":
        return LOST_PEER
    return TIMEOUT if _TIMEOUT.search(first_line) else ""


def _frames(places: Iterable[tuple[FrameType, int | None]]) -> list[Frame]:
    return [(frame.f_code.co_filename, line or 0, frame.f_code.co_name) for frame, line in places][
        :MOST_FRAMES
    ]


def _users_lines(frames: list[Frame]) -> list[list[Any]]:
    """The innermost frames of the user's code, as traces and censuses name them."""
    kinds = user_lines.FileKinds()
    own = [frame for frame in frames if kinds[frame[0]] == user_lines.USER]
    return [user_lines.described(user_lines.Frame(user_lines.USER, *frame)) for frame in own[:MOST_LINES]]


def _workers_frames(message: str) -> list[Frame]:
    """Innermost first. Only files that exist are believed, so nothing else of the message gets out."""
    found = _WORKERS_FRAME.findall(message) if _FROM_WORKER.match(message) else []
    frames = [(file, int(line), function) for file, line, function in reversed(found) if os.path.isfile(file)]
    return frames[:MOST_FRAMES]
