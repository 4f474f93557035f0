"""Starting a trial's command, and ending every process that came of it."""

import os
import signal
import subprocess
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from threading import current_thread, main_thread
from typing import Any, Protocol

import psutil

from tracekit.collect.command import signal_on_our_death
from tracekit_collectors.protocol.trial import GUARDED, TRIAL_VARIABLE, process_name

_ENDING_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
# Freeing a GPU's memory takes a while, and the next launch needs it.
_DYING_SECONDS = 60.0
# multiprocessing's resource tracker removes the job's semaphores and shared memory once the job is gone.
_TIDYING_SECONDS = 2.0


class Started(Protocol):
    pid: int

    def poll(self) -> int | None: ...


Start = Callable[[Sequence[str], Mapping[str, str], Path], Started]


def start_process(command: Sequence[str], environment: Mapping[str, str], log: Path) -> Started:
    """In a session of its own, so that Ctrl-C does not reach the job's handlers, which may save."""
    with log.open("ab") as output:
        return subprocess.Popen(
            command,
            env=environment,
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            start_new_session=True,
            preexec_fn=signal_on_our_death(signal.SIGKILL),
        )


def end_all(first: Started, orders: str) -> None:
    """All are stopped before any is killed, so that none can react to another's death."""
    while members := _members(first.pid, orders):
        stopped: set[psutil.Process] = set()
        while running := members - stopped:
            _signal_each(running, signal.SIGSTOP)
            stopped |= running
            members = _members(first.pid, orders)
        tidying = set(filter(_is_resource_tracker, stopped))
        _signal_each(stopped - tidying, signal.SIGKILL)
        _signal_each(tidying, signal.SIGCONT)
        all_died = _wait_until_dead(stopped - tidying, _DYING_SECONDS)
        if not _wait_until_dead(tidying, _TIDYING_SECONDS):
            _signal_each(tidying, signal.SIGKILL)
        if not all_died:  # It is stuck in a driver, or is not ours to end.
            break
    first.poll()


def has_unguarded_torch(first: Started, folder: Path) -> bool:
    """Whether a process has loaded torch without our `sitecustomize`, as under `python -I`."""

    def is_guarded(pid: int) -> bool:
        return (folder / (process_name(pid) + GUARDED)).exists()

    with suppress(psutil.Error):
        top = psutil.Process(first.pid)
        for process in (top, *top.children(recursive=True)):
            # A process leaves its mark before it loads torch, and may do both while we look.
            if not is_guarded(process.pid) and _has_loaded_torch(process.pid) and not is_guarded(process.pid):
                parent = process.ppid()  # A child that was just forked has yet to leave its mark.
                if not (is_guarded(parent) and _has_loaded_torch(parent)):
                    return True
    return False


def open_files() -> set[str]:
    """Of all processes on this host that we may look into."""
    processes = psutil.process_iter(["open_files"])
    return {file.path for process in processes for file in process.info["open_files"] or ()}


@contextmanager
def ending_signals(handler: Callable[..., None]) -> Iterator[None]:
    """Within the block, Ctrl-C and its kin call `handler`, unless they are ignored, as under nohup."""
    earlier: dict[int, Any] = {}
    for number in _ENDING_SIGNALS if current_thread() is main_thread() else ():
        if signal.getsignal(number) != signal.SIG_IGN:
            earlier[number] = signal.signal(number, handler)
    try:
        yield
    finally:
        for restored, previous in earlier.items():
            signal.signal(restored, previous)


def _members(session: int, orders: str) -> set[psutil.Process]:
    """Those in the trial's session or with its variable, and their descendants. Launchers leave sessions."""
    found = set()
    for process in psutil.process_iter():
        with suppress(psutil.Error, OSError):
            if os.getsid(process.pid) == session or process.environ().get(TRIAL_VARIABLE) == orders:
                found.add(process)
    for process in list(found):
        with suppress(psutil.Error):
            if not any(other.pid == process.ppid() for other in found):
                found.update(process.children(recursive=True))
    return set(filter(_is_alive, found))


def _is_alive(process: psutil.Process) -> bool:
    with suppress(psutil.Error):
        return bool(process.is_running() and process.status() != psutil.STATUS_ZOMBIE)
    return False


def _is_resource_tracker(process: psutil.Process) -> bool:
    with suppress(psutil.Error):
        return any("multiprocessing.resource_tracker" in word for word in process.cmdline())
    return False


def _has_loaded_torch(pid: int) -> bool:
    with suppress(OSError):
        return b"/libtorch_python" in Path(f"/proc/{pid}/maps").read_bytes()
    return False


def _signal_each(processes: set[psutil.Process], number: int) -> None:
    for process in processes:
        with suppress(psutil.Error):
            process.send_signal(number)


def _wait_until_dead(processes: set[psutil.Process], seconds: float) -> bool:
    deadline = time.monotonic() + seconds
    while any(map(_is_alive, processes)):
        if time.monotonic() > deadline:
            return False
        time.sleep(0.01)
    return True
