"""`--stop`: ends every rank after the last window, in bounded time, with its saves complete.

The ranks agree through counters in the job's store, since a collective of ours could meet one of the job's:

1. The first rank to finish its windows raises `stopping`.
2. Each rank waits for its saves and adds itself to `ready`. A rank that is not going to finish, because it
   never steps or is blocked, does so from a listening thread.
3. Once all are ready, they complete the saves that need collectives, unless a rank is `absent`. The listening
   threads interrupt their main threads, and all add to `interrupted`.
4. All add to `left` and leave. Rank 0 often hosts the store, so it goes last.
"""

from __future__ import annotations

import atexit
import ctypes
import gc
import io
import os
import signal
import sys
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any, NoReturn

import torch

from tracekit_collectors.ending import saves
from tracekit_collectors.protocol.status import Status, warn
from tracekit_collectors.runtime import signals
from tracekit_collectors.runtime.frames import current_frames
from tracekit_collectors.runtime.threads import start_thread
from tracekit_collectors.torch_api import cuda_graphs, distributed, torch_compat
from tracekit_collectors.torch_api.devices import drain_gpus
from tracekit_collectors.torch_api.patching import argument

# How long a rank waits for the others, which may still be exporting a large trace. Their saves extend it.
PEER_SECONDS = 120.0
# A rank that has stepped before is taken to be blocked after this long, or after three of its longest steps.
BLOCKED_SECONDS = 30.0
BLOCKED_STEPS = 3
# A rank that has never stepped gets this long to begin.
NEVER_STEPPED_SECONDS = 2.0
# How long the script's `finally` blocks and exit handlers may take. Saves extend it.
EXIT_SECONDS = 60.0
# How long phases 3 and 4 may take. They are a few requests to the store.
HANDSHAKE_SECONDS = 10.0
# On gloo, a rank that is blocked in a collective wakes when its peers leave, and can then unwind. On NCCL it
# does not, and the watchdog fails the job when it finds that the peers are gone, so the rank must go at once.
UNWIND_ON_GLOO_SECONDS = 10.0
UNWIND_SECONDS = 0.2
# The store gets at most this many requests per second from all ranks together, to leave it room for the job.
STORE_REQUESTS_PER_SECOND = 2000
LISTEN_SECONDS = 1.0  # between two looks at `stopping`, while no step ends
POLL_SECONDS = 0.05  # between two looks at the other counters

_UNFINISHED = "--stop could not complete an asynchronous checkpoint, so do not resume from that one"

under_way: list[Stopper] = []  # Empty until this process is being stopped.


class Stopped(SystemExit):
    """What `--stop` raises in the job."""


class Stopper:
    """`exporting` says whether the training thread is busy with a trace."""

    def __init__(self, status: Status, exporting: Callable[[], bool]) -> None:
        self._status = status
        self._exporting = exporting
        self._saves = saves.Saves()
        self._last_step_at: float | None = None
        self._longest_step = 0.0
        self._taking_part = threading.Lock()  # Held for good by the thread that speaks for this rank.
        self._listener: threading.Thread | None = None
        self._closed = threading.Event()
        self.has_stopped = False
        self._exit_by: float | None = None

    def listen(self) -> None:
        self._saves.training_begins()
        if distributed.initialized() and torch.distributed.get_world_size() > 1:
            self._listener = start_thread("stop", self._listen)

    def step_ended(self, now: float) -> None:
        if self._last_step_at is None:
            self._saves.training_begins()
        else:
            self._longest_step = max(self._longest_step, now - self._last_step_at)
        self._last_step_at = now
        if self.has_stopped:  # The script has caught the exit, and trains on.
            self.lift_deadline()
            under_way.clear()

    def stop(self) -> None:
        """On the training thread, after the last window. Raises `Stopped`."""
        self.has_stopped = True
        drain_gpus(BLOCKED_SECONDS)  # Peers may need collectives that this rank has only queued.
        if self._taking_part.acquire(blocking=False):
            peers = _Peers()
            peers.add("stopping")
            everyone_is_here = self._get_ready(peers) and not peers.add("absent", 0)
            self._finish_deferred_saves(everyone_is_here)
            peers.leave()
        elif self._listener is not None:
            signals.as_the_job(self._listener.join)
        self._begin_exit()
        if any(queue.unfinished() for queue in saves.deferred):
            self._note(f"{_UNFINISHED}; not every rank reached the stop")
            raise Stopped(1)
        raise Stopped(0)

    def _finish_deferred_saves(self, everyone_is_here: bool) -> None:
        def give_up() -> None:  # Megatron waits for ever for a worker that has died.
            self._note(f"{_UNFINISHED}; {saves.LIMIT_VARIABLE} sets how long a save may take")
            _exit_now(1)

        for queue in saves.deferred:
            if everyone_is_here or not queue.unfinished():
                deadline = threading.Timer(saves.limit_seconds(), give_up)
                deadline.start()
                try:
                    signals.as_the_job(queue.finish)  # A write that failed is the job's own error.
                finally:
                    deadline.cancel()

    def lift_deadline(self) -> None:
        """What the process does from here on is the script's business."""
        self._exit_by = None

    def group_ends(self) -> None:
        """A rank that never stepped is leaving by itself: the others need not wait for it."""
        listening = self._listener is not None and self._last_step_at is None
        if listening and self._taking_part.acquire(blocking=False):
            peers = _Peers()
            for counter in ("absent", "ready", "interrupted", "left"):
                peers.add(counter)

    def close(self) -> None:
        """A thread that is inside torch when Python shuts down can abort the process, so ours ends first."""
        self.group_ends()
        self._closed.set()
        if self._listener is not None and self._listener is not threading.current_thread():
            self._listener.join(2 * HANDSHAKE_SECONDS)

    def _get_ready(self, peers: _Peers) -> bool:
        """Returns whether all ranks got ready in time."""

        def on_waiting(running: list[str]) -> None:
            if peers.add("waiting for saves") <= 1:
                warn(f"--stop waits up to {saves.limit_seconds()} s for {', '.join(running)}")

        peers.add("saving")
        unfinished = self._saves.wait(on_waiting)
        peers.add("saving", -1)
        if unfinished:
            self._note(
                f"--stop could not wait for {', '.join(unfinished)}; check any checkpoint that was being "
                f"written. {saves.LIMIT_VARIABLE} sets how long a save may take"
            )
        missing = peers.wait_until_ready()
        if missing:
            self._note(f"--stop gave up on {missing} of the ranks after {PEER_SECONDS:.0f} s")
            peers.add("absent")
        return not missing

    def _listen(self) -> None:
        """Speaks for a rank whose training thread is not going to reach the end of its windows."""
        interval = max(LISTEN_SECONDS, torch.distributed.get_world_size() / STORE_REQUESTS_PER_SECOND)
        heard_at = None
        with suppress(RuntimeError, ValueError):  # The script has destroyed its process group.
            while not self._closed.wait(interval) and distributed.initialized():
                now = time.perf_counter()
                if self._taking_part.locked():
                    return
                if heard_at is not None:
                    if self._is_left_behind(now, heard_at) and self._taking_part.acquire(blocking=False):
                        self._interrupt_main_thread()
                elif self._last_step_at is None or now - self._last_step_at > interval:
                    peers = _Peers()
                    heard_at = now if peers.add("stopping", 0) else None
                    if not peers.reachable:
                        return
                    del peers  # While we hold the store, the script could not start another on its port.

    def _is_left_behind(self, now: float, heard_at: float) -> bool:
        if self._exporting() or self.has_stopped:
            return False
        if self._last_step_at is None:
            return now - heard_at >= NEVER_STEPPED_SECONDS
        blocked = now - self._last_step_at > max(BLOCKED_SECONDS, BLOCKED_STEPS * self._longest_step)
        return blocked or now - heard_at > PEER_SECONDS - BLOCKED_SECONDS

    def _interrupt_main_thread(self) -> None:
        peers = _Peers()
        only_gloo = torch.distributed.get_backend() == "gloo"
        self._status.fields["stopped_by_peers"] = True
        peers.add("absent")
        self._get_ready(peers)
        main = threading.main_thread().ident or 0
        position = _position_of(main)
        interrupts = not self.has_stopped and not self._closed.is_set()
        if interrupts:
            self._begin_exit()
            # Unlike a signal, this needs no handler. It is raised as soon as the thread runs Python again.
            ctypes.pythonapi.PyThreadState_SetAsyncExc(ctypes.c_ulong(main), ctypes.py_object(Stopped))
        peers.leave()
        del peers
        patience = UNWIND_ON_GLOO_SECONDS if only_gloo else UNWIND_SECONDS
        if interrupts and not self._closed.wait(patience) and _position_of(main) == position:
            _exit_now()

    def _begin_exit(self) -> None:
        self._exit_by = time.monotonic() + EXIT_SECONDS
        if self not in under_way:
            under_way.append(self)
            atexit.register(self._at_exit)
            start_thread("exit", self._enforce_deadline)

    def _at_exit(self) -> None:
        if not under_way:
            return
        self._exit_by = time.monotonic() + EXIT_SECONDS
        if hasattr(signal, "alarm") and signal.getsignal(signal.SIGALRM) == signal.SIG_DFL:
            # The last resort, for a hang that lets no Python thread run.
            signal.alarm(int(EXIT_SECONDS) + saves.limit_seconds())
        if distributed.initialized():  # The early exit has skipped the script's own call.
            torch.distributed.destroy_process_group()

    def _enforce_deadline(self) -> None:
        while under_way:
            time.sleep(LISTEN_SECONDS)
            if self._exit_by is None or time.monotonic() < self._exit_by:
                continue
            if self._saves.certain():  # It is a `finally` block that saves; what follows gets its time too.
                unfinished = self._saves.wait(on_waiting=lambda _: None)
                if not unfinished:
                    self._exit_by = self._exit_by and time.monotonic() + EXIT_SECONDS
                    continue
            self._note(f"--stop ended a process that had not exited after {EXIT_SECONDS:.0f} s")
            _exit_now()

    def _note(self, message: str) -> None:
        self._status.note(message)
        self._status.write()


class _Peers:
    """The counters in the job's store. Without a store, or once it is gone, there is nobody to wait for."""

    def __init__(self) -> None:
        self._store: Any = None
        self._size, self._rank = 1, 0
        with suppress(AttributeError, RuntimeError, ValueError):
            if distributed.initialized():
                self._size, self._rank = torch.distributed.get_world_size(), torch.distributed.get_rank()
                self._store = torch_compat.default_store()
        self._prefix = f"tracekit/stop/{distributed.attempt()}/"

    @property
    def reachable(self) -> bool:
        return self._store is not None

    def add(self, counter: str, amount: int = 1) -> int:
        try:
            return 0 if self._store is None else int(self._store.add(self._prefix + counter, amount))
        except RuntimeError:
            self._store = None
            return 0

    def wait_until_ready(self) -> int:
        """Returns the number of ranks that are missing when time runs out."""
        self.add("ready")
        last_chance = time.monotonic() + saves.limit_seconds()
        while True:
            missing = self._wait_for_all("ready", PEER_SECONDS)
            if not missing or time.monotonic() > last_chance or not self.add("saving", 0):
                return missing

    def leave(self) -> None:
        self.add("interrupted")
        self._wait_for_all("interrupted", HANDSHAKE_SECONDS)
        self.add("left")
        if self._rank == 0:
            self._wait_for_all("left", HANDSHAKE_SECONDS)

    def _wait_for_all(self, counter: str, seconds: float) -> int:
        interval = max(POLL_SECONDS, self._size / STORE_REQUESTS_PER_SECOND)
        deadline = time.monotonic() + seconds + interval
        while (missing := self._size - self.add(counter, 0)) > 0 and self.reachable:
            if time.monotonic() > deadline:
                return missing
            signals.pause(interval)
        return 0


def destroying_group(args: Any, kwargs: Any) -> None:
    """The exit may have skipped the code that frees the CUDA graphs, and NCCL would wait for them."""
    if argument(args, kwargs, 0, "group") is None:
        cuda_graphs.release_all()


def _position_of(thread: int) -> tuple[int, int] | None:
    """Stays the same while the thread is blocked in one call."""
    frame = current_frames().get(thread)
    return None if frame is None else (id(frame.f_code), frame.f_lasti)


def _exit_now(status: int = 0) -> NoReturn:
    """Python cannot shut down while the main thread is blocked, so we flush the script's files for it."""
    for thing in (sys.stdout, sys.stderr, *gc.get_objects()):
        if type(thing) in (io.TextIOWrapper, io.BufferedWriter, io.BufferedRandom):
            with suppress(OSError, ValueError):
                thing.flush()
    os._exit(status)
