"""Finds the saves that a process has in flight, so that `--stop` can wait for them.

Scripts save in too many ways for hooks to see them all, so this looks at what each thread is doing.
"""

from __future__ import annotations

import io
import os
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from types import CodeType, FrameType
from typing import Protocol

from tracekit_collectors.runtime import signals
from tracekit_collectors.runtime.frames import stack_of

LIMIT_VARIABLE = "TRACEKIT_SAVE_LIMIT_SECONDS"
# NCCL's default timeout. A save that takes longer would already be a danger to the job.
DEFAULT_LIMIT_SECONDS = 600
# Work that may or may not be a save is waited for this long, and for as long as the process writes data.
QUIET_SECONDS = 30.0
# More than a log grows by in that time, and less than the slowest disk takes of a checkpoint.
PROGRESS_BYTES = 1 << 20
POLL_SECONDS = 0.1

_SAVING_MODULES = (
    "torch.serialization",
    "torch.distributed.checkpoint",
    "safetensors",
    "torchsnapshot",
    "lightning.fabric.plugins.io",
    "lightning_fabric.plugins.io",
)
# A thread whose innermost frame is in one of these is waiting for something to do.
_IDLE_MODULES = (
    "threading",
    "queue",
    "selectors",
    "socket",
    "concurrent.futures.thread",
    "multiprocessing.connection",
    "multiprocessing.pool",
    "multiprocessing.queues",
    "multiprocessing.synchronize",
)
_BINARY_OUTPUTS = (io.BufferedWriter, io.BufferedRandom, io.FileIO)


class DeferredSaves(Protocol):
    """Saves that the training loop completes in a later step, with collectives."""

    def unfinished(self) -> int: ...

    def finish(self) -> None:
        """On the training thread of every rank."""


deferred: list[DeferredSaves] = []  # added by plug-ins, in the same order on every rank


def limit_seconds() -> int:
    text = os.environ.get(LIMIT_VARIABLE, "")
    return int(text) if text.isdecimal() else DEFAULT_LIMIT_SECONDS


class Saves:
    def __init__(self) -> None:
        self._routines: dict[threading.Thread, list[CodeType]] = {}

    def training_begins(self) -> None:
        """What a thread is busy with already, such as monitoring the job, will never be done."""
        busy = ((thread, frames) for thread, frames in _other_threads() if _is_busy(frames))
        self._routines = {thread: _functions(frames) for thread, frames in busy}

    def certain(self) -> bool:
        """Whether a save is in flight for certain."""
        return bool(self._in_flight()[0])

    def wait(self, on_waiting: Callable[[list[str]], None]) -> list[str]:
        """Returns what was still running when time ran out. `on_waiting` hears once of what we wait for."""
        began = last_progress = time.monotonic()
        written = _bytes_written()
        told = False
        while True:
            signals.pause(POLL_SECONDS)  # A save that was just handed to a thread needs time to show.
            certain, possible = self._in_flight()
            if not certain and not possible:
                return []
            now = time.monotonic()
            if certain or _bytes_written() >= written + PROGRESS_BYTES:
                last_progress, written = now, _bytes_written()
            if now - began > limit_seconds() or now - last_progress > QUIET_SECONDS:
                return certain + possible
            if not told:
                told = True
                on_waiting(certain + possible)

    def _in_flight(self) -> tuple[list[str], list[str]]:
        """Descriptions of what is certainly saving, and of what may be."""
        certain, possible = [], []
        for thread, frames in _other_threads():
            functions = _functions(frames)
            in_its_routine = functions == self._routines.get(thread, [])[: len(functions)]
            if _is_saving(frames):
                certain.append(f"a save in thread {thread.name!r}")
            elif thread is not threading.main_thread() and _is_busy(frames) and not in_its_routine:
                possible.append(f"thread {thread.name!r}")
        for pid in _child_processes():
            inherited = _files_being_written("self")
            if files := _files_being_written(str(pid)) - inherited:
                possible.append(f"a child process that writes {min(files)}")
        return certain, possible


def _other_threads() -> Iterator[tuple[threading.Thread, list[FrameType]]]:
    """The script's threads but this one, each with its frames, innermost first."""
    for thread in threading.enumerate():
        if thread is threading.current_thread() or thread.name.startswith("tracekit"):
            continue
        if frames := stack_of(thread.ident or 0):
            yield thread, frames


def _functions(frames: list[FrameType]) -> list[CodeType]:
    """The outermost first."""
    return [frame.f_code for frame in reversed(frames)]


def _module(frame: FrameType) -> str:
    return str(frame.f_globals.get("__name__"))


def _is_busy(frames: list[FrameType]) -> bool:
    waits_for_a_command = any(_module(frame) == "subprocess" for frame in frames)
    return waits_for_a_command or _module(frames[0]) not in _IDLE_MODULES


def _is_saving(frames: list[FrameType]) -> bool:
    """Inside a library that saves, or busy with a binary file that is open for writing. Logs are text."""
    if any(_module(frame).startswith(_SAVING_MODULES) for frame in frames):
        return True
    in_functions = [frame for frame in frames if frame.f_code.co_name != "<module>"]
    variables = (value for frame in in_functions for value in list(frame.f_locals.values()))
    return _is_busy(frames) and any(map(_is_open_for_saving, variables))


def _is_open_for_saving(value: object) -> bool:
    if type(value) not in _BINARY_OUTPUTS:  # isinstance would wake lazy proxies.
        return False
    assert isinstance(value, io.IOBase)
    with suppress(OSError, ValueError):
        is_log = "a" in str(getattr(value, "mode", ""))
        return value.writable() and not is_log and os.path.isfile(value.fileno())
    return False


def _child_processes() -> list[int]:
    """Those of `multiprocessing`, which Python ends or waits for on exit. Others outlive the job unharmed."""
    children = getattr(sys.modules.get("multiprocessing.process"), "_children", ())
    return [child.pid for child in list(children) if child.pid]


def _files_being_written(process: str) -> set[str]:
    """The regular files that a process has open for writing. Empty outside Linux."""
    files = set()
    with suppress(OSError):
        for descriptor in os.listdir(f"/proc/{process}/fd"):
            link = f"/proc/{process}/fd/{descriptor}"
            with suppress(OSError):
                path = os.readlink(link)
                writable = os.lstat(link).st_mode & 0o200  # The link's mode is that of the descriptor.
                if writable and os.path.isfile(path) and not path.startswith("/dev/"):
                    files.add(path)
    return files


def _bytes_written() -> int:
    """By this process and its children, to files and pipes. Zero outside Linux."""
    total = 0
    for process in ("self", *_child_processes()):
        with suppress(OSError), open(f"/proc/{process}/io") as file:
            total += sum(int(line.split()[1]) for line in file if line.startswith("wchar:"))
    return total
