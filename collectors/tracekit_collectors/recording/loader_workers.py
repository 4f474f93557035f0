"""Samples the DataLoader's workers during a window, so that a wait for data gets the line that is slow.

Each worker has a thread of ours that sleeps on a Unix socket. Its rank connects and asks for samples, which
come as lines of JSON until it hangs up, or for one answer, such as its stack in a stall. The socket is in
Linux's abstract namespace, so it leaves no file behind.
"""

from __future__ import annotations

import json
import os
import socket
import struct
import sys
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterable
from contextlib import suppress
from types import FrameType
from typing import Any

from tracekit_collectors.recording.gil_turns import GilTurns
from tracekit_collectors.recording.recorder import EndedStep, Rank, WindowProbe
from tracekit_collectors.recording.user_lines import FileKinds, Frame, described, innermost_line
from tracekit_collectors.runtime.frames import stack_of
from tracekit_collectors.runtime.thread_times import thread_times
from tracekit_collectors.runtime.threads import start_thread
from tracekit_collectors.torch_api import torch_compat

INTERVAL_SECONDS = 0.01
_CREDENTIALS = struct.Struct("iII")  # of a socket's other end: its process, user and group
_SAMPLES, _STACK = b"s", b"k"  # what a rank can ask for
_ANSWER_SECONDS = 1.0  # for all workers together; one that holds its GIL never answers
_READ_BYTES = 1 << 20  # more than a socket holds

wanted: list[bool] = []  # It is empty unless lines are sampled.
answers: dict[bytes, Callable[[threading.Thread], Any]] = {}  # what a worker answers to a request of one byte
_workers_by_loader: dict[int, tuple[int, ...]] = {}  # their process ids


def enable(lines: bool) -> None:
    wanted[:] = [True] if lines and sys.platform == "linux" else []


def _address(pid: int) -> str:
    """Containers may share sockets and not process ids."""
    return f"\0tracekit-worker-{os.stat('/proc/self/ns/pid').st_ino}-{pid}"


def _peer(connection: socket.socket) -> tuple[int, ...]:
    return _CREDENTIALS.unpack(
        connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, _CREDENTIALS.size)
    )


# In a worker.


def worker_began(*_: Any) -> None:
    if wanted:
        start_thread("sampler", _serve, threading.current_thread())


def _serve(worker: threading.Thread) -> None:
    """Whatever fails here, the worker goes on and hears nothing of it."""
    with suppress(Exception), socket.socket(socket.AF_UNIX) as listener:
        listener.settimeout(None)
        listener.bind(_address(os.getpid()))
        listener.listen()
        while True:
            start_thread("sampler", _answer, listener.accept()[0], worker)


def _answer(connection: socket.socket, worker: threading.Thread) -> None:
    with suppress(Exception), connection:
        connection.settimeout(None)
        request = connection.recv(1) if _peer(connection)[1] == os.geteuid() else b""
        if request == _SAMPLES:
            _send_samples(connection, worker)
        elif request in answers:
            _send(connection, answers[request](worker))


def _stack(worker: threading.Thread) -> list[tuple[str, int, str]]:
    return [(one.f_code.co_filename, one.f_lineno or 0, one.f_code.co_name) for one in _fetching(worker)]


answers[_STACK] = _stack


def _fetching(worker: threading.Thread) -> list[FrameType]:
    return torch_compat.frames_of_fetch(stack_of(worker.ident or 0))


def _send(connection: socket.socket, value: Any) -> None:
    connection.sendall(json.dumps(value).encode() + b"\n", socket.MSG_NOSIGNAL)


def _send_samples(connection: socket.socket, worker: threading.Thread) -> None:
    """Until the rank hangs up. In a step of many seconds the socket fills, and we pause until it is read."""
    kind_of_file, turns = FileKinds(), GilTurns(worker)
    native_id = os.getpid()  # After a fork, `worker.native_id` may still be the parent's.
    try:
        while True:
            began_ns, before = time.perf_counter_ns(), thread_times(native_id)
            turns.sleep(INTERVAL_SECONDS)
            line = innermost_line(_fetching(worker), kind_of_file)
            now = thread_times(native_id)
            if not (before and now):
                return
            ran = now.since(before)
            _send(connection, [line, time.perf_counter_ns() - began_ns, ran.cpu_ns, ran.delay_ns])
    finally:
        turns.end()


# In a rank.


def workers_started(args: Any, kwargs: Any) -> None:
    _workers_by_loader[args[0]] = tuple(args[1])


def workers_ended(args: Any, kwargs: Any) -> None:
    _workers_by_loader.pop(args[0], None)


def workers_by_loader() -> list[tuple[int, ...]]:
    return list(_workers_by_loader.values())


def _worker_pids() -> list[int]:
    return [pid for pids in workers_by_loader() for pid in pids] if wanted else []


def _ask(pid: int, request: bytes) -> socket.socket | None:
    """The connection on which the answer comes. None if the worker does not listen. It never blocks."""
    connection = socket.socket(socket.AF_UNIX)
    connection.setblocking(False)
    with suppress(OSError):
        connection.connect(_address(pid))
        if _peer(connection)[0] == pid:
            connection.send(request, socket.MSG_NOSIGNAL)
            return connection
    connection.close()
    return None


def worker_stacks() -> list[list[Any]]:
    """Of the workers that are making a batch: the file, line and function of each frame, innermost first."""
    return answers_of(_worker_pids(), _STACK)


def answers_of(pids: Iterable[int], request: bytes) -> list[Any]:
    """Those that come in time, and are not empty."""
    given, deadline = [], time.monotonic() + _ANSWER_SECONDS
    for connection in list(filter(None, (_ask(pid, request) for pid in pids))):
        with connection, suppress(OSError, ValueError), connection.makefile("rb") as answer:
            connection.settimeout(max(deadline - time.monotonic(), 0.001))
            given.append(json.loads(answer.readline()))
    return list(filter(None, given))


class _Worker:
    """The rank's end of a worker's socket, and the sums of what came through it."""

    def __init__(self, connection: socket.socket) -> None:
        self._connection = connection
        self._unread = b""
        self.sampled_ns = self.cpu_ns = self.delay_ns = 0
        self.line_ns: Counter[Frame] = Counter()

    def read(self) -> None:
        with suppress(OSError):
            self._unread += self._connection.recv(_READ_BYTES)
        *samples, self._unread = self._unread.split(b"\n")
        for line, elapsed_ns, cpu_ns, delay_ns in map(json.loads, samples):
            self.sampled_ns += elapsed_ns
            if line:
                self.line_ns[Frame(*line)] += elapsed_ns
                self.cpu_ns += cpu_ns
                self.delay_ns += delay_ns

    def close(self) -> None:
        with self._connection, suppress(OSError):
            self._connection.shutdown(socket.SHUT_RDWR)  # A process forked meanwhile has a copy of it.


class LoaderWorkers(WindowProbe):
    def __init__(self, rank: Rank) -> None:
        self._workers: dict[int, _Worker] = {}
        self._connect()

    def step_ended(self, step: EndedStep) -> None:
        for worker in self._workers.values():
            worker.read()
        self._connect()

    def _connect(self) -> None:
        """A worker that is still starting is tried again after the next step."""
        for pid in _worker_pids():
            if pid not in self._workers and (connection := _ask(pid, _SAMPLES)):
                self._workers[pid] = _Worker(connection)

    def stop(self) -> dict[str, Any]:
        """Workers that loaded nothing, such as those for validation, are left out."""
        for worker in self._workers.values():
            worker.close()
        busy = [worker for worker in self._workers.values() if worker.line_ns]
        if not busy:
            return {}
        line_ns = sum((worker.line_ns for worker in busy), Counter[Frame]())
        record = {
            "lines": [described(line) for line in line_ns],
            "line_us": [ns // 1000 for ns in line_ns.values()],
            "sampled_us": [worker.sampled_ns // 1000 for worker in busy],
            "cpu_us": sum(worker.cpu_ns for worker in busy) // 1000,
            "delay_us": sum(worker.delay_ns for worker in busy) // 1000,
        }
        return {"workers": record}
