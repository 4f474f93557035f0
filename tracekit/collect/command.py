"""Runs the command as if we were not there: same terminal, same signals, same exit status."""

import ctypes
import os
import shutil
import signal
import subprocess
import sys
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from types import FrameType
from typing import Any, NoReturn

import psutil

_ENDING = ("SIGINT", "SIGTERM", "SIGHUP", "SIGQUIT")
_FORWARDED = (*_ENDING, "SIGUSR1", "SIGUSR2")
_PR_SET_PDEATHSIG = 1
_SHELLS = ("sh", "bash", "dash", "zsh", "ksh", "busybox")
GRACE_SECONDS = 40.0  # for ranks that outlive an interrupted command; torchrun gives its workers 30
WITNESS_SECONDS = 0.25  # `cat` dies of a signal within this time, even on a busy machine.


class Command:
    """The job shares our process group, so the terminal treats it as it would without us.

    A signal to the group (Ctrl-C, a scheduler) therefore reaches it directly, and passing that on would
    deliver it twice; a signal to us alone must be passed on. An idle `cat` in the same group tells the two
    apart: it dies of the first kind only.
    """

    def __init__(self, command: Sequence[str], environment: Mapping[str, str]) -> None:
        self.interrupted = False
        self._behind_shell: dict[int, list[psutil.Process]] = {}  # by the signal that only the shell got
        self._received: list[int] = []
        self._handlers: dict[int, Any] = {}
        for name in _FORWARDED:
            number = getattr(signal, name, None)
            if number is not None and signal.getsignal(number) != signal.SIG_IGN:  # as under nohup
                self._handlers[number] = signal.signal(number, self._receive)
        self._witness = _start_witness()
        try:
            self._process = subprocess.Popen(
                command,
                env=environment,
                close_fds=False,  # MPI launchers and make hand down open files.
                preexec_fn=signal_on_our_death(signal.SIGTERM),
            )
        except OSError:
            self.close()
            raise

    def wait(self, ranks: Callable[[], Iterable[int]] = tuple) -> int:
        """The exit status, negative for a signal. `ranks` gives the ids of the processes that record."""
        while (status := self._process.poll()) is None:
            while self._received:
                self._pass_on(self._received.pop(0))
            with suppress(subprocess.TimeoutExpired):
                self._process.wait(0.1)
        self._dismiss_witness()
        # A shell that dies of our signal has not passed it on to the command for which it was meant.
        meant = self._behind_shell.get(-status, [])
        for process in meant:
            _send(process, -status)
        if self.interrupted or status < 0:
            self._wait_for([*meant, *_processes(ranks())])
        return status

    def close(self) -> None:
        """Restores this process's own signal handlers."""
        self._dismiss_witness()
        for number, handler in self._handlers.items():
            signal.signal(number, handler)

    def _receive(self, number: int, _frame: FrameType | None) -> None:
        self._received.append(number)
        self.interrupted |= signal.Signals(number).name in _ENDING

    def _pass_on(self, number: int) -> None:
        if self._witness is not None:
            with suppress(subprocess.TimeoutExpired):
                self._witness.wait(WITNESS_SECONDS)
            if self._witness.returncode is not None:
                went_to_group = self._witness.returncode == -number
                self._dismiss_witness()
                self._witness = _start_witness()
                if went_to_group:
                    return
        behind_shell = _behind_shells(self._process.pid)
        self._process.send_signal(number)
        if number != signal.SIGINT:
            self._behind_shell[number] = behind_shell
            return
        # A shell that waits for a command ignores SIGINT, and counts on the terminal to reach the command.
        for process in behind_shell:
            _send(process, number)

    def _dismiss_witness(self) -> None:
        if self._witness is not None:
            self._witness.kill()
            self._witness.communicate()
            self._witness = None

    def _wait_for(self, processes: list[psutil.Process]) -> None:
        """They may be saving a window. A further signal ends the wait. What still runs is left running."""
        deadline = time.monotonic() + GRACE_SECONDS
        self._received.clear()
        while any(map(_is_running, processes)) and not self._received and time.monotonic() < deadline:
            time.sleep(0.05)


def signal_on_our_death(number: int) -> Callable[[], Any] | None:
    """For `preexec_fn`: the child gets this signal if we die. Only Linux can do that."""
    if sys.platform != "linux":
        return None
    return partial(ctypes.CDLL(None).prctl, _PR_SET_PDEATHSIG, int(number), 0, 0, 0)


def _start_witness() -> "subprocess.Popen[bytes] | None":
    cat = shutil.which("cat") or shutil.which("cat", path=os.defpath)
    with suppress(OSError):
        return subprocess.Popen([cat], stdin=subprocess.PIPE, stdout=subprocess.DEVNULL) if cat else None
    return None


def _send(process: psutil.Process, number: int) -> None:
    with suppress(psutil.Error):
        process.send_signal(number)


def _processes(pids: Iterable[int]) -> list[psutil.Process]:
    found = []
    for pid in pids:
        with suppress(psutil.Error):
            found.append(psutil.Process(pid))
    return found


def _is_running(process: psutil.Process) -> bool:
    with suppress(psutil.Error):
        return bool(process.is_running() and process.status() != psutil.STATUS_ZOMBIE)
    return False


def _behind_shells(pid: int) -> list[psutil.Process]:
    """If this process is a shell, the commands for which it is waiting."""
    with suppress(psutil.Error):
        process = psutil.Process(pid)
        if Path(process.exe()).name in _SHELLS:
            waited_for = filter(_is_in_foreground, process.children())
            return [each for child in waited_for for each in (child, *_behind_shells(child.pid))]
    return []


def _is_in_foreground(process: psutil.Process) -> bool:
    """A shell has the commands that it starts with `&` ignore SIGINT, which psutil does not show."""
    with suppress(OSError):
        if os.getpgid(process.pid) != os.getpgrp():
            return False
        ignored = Path(f"/proc/{process.pid}/status").read_bytes().partition(b"SigIgn:")[2].split()[0]
        inherited = signal.getsignal(signal.SIGINT) == signal.SIG_IGN
        return inherited or not int(ignored, 16) & 1 << signal.SIGINT - 1
    return False


def exit_like(status: int) -> NoReturn:
    """Ends this process as the job ended: with its status, or by its signal."""
    if status < 0:
        import resource

        for stream in (sys.stdout, sys.stderr):
            with suppress(OSError, ValueError):
                stream.flush()
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))  # Our core would overwrite the job's.
        with suppress(OSError):
            signal.signal(-status, signal.SIG_DFL)
        os.kill(os.getpid(), -status)
    sys.exit(status if status >= 0 else 128 - status)
