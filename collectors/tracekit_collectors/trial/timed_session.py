"""A rank in a trial: the step rule finds its steps, and they are timed with no profiler."""

from __future__ import annotations

import os
import resource
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from typing import Any, NamedTuple

import torch

from tracekit_collectors import process
from tracekit_collectors.protocol import trial
from tracekit_collectors.protocol.options import Options
from tracekit_collectors.session import Session
from tracekit_collectors.torch_api import devices, distributed, torch_compat
from tracekit_collectors.torch_api.patching import wrap
from tracekit_collectors.trial.learning import Learning
from tracekit_collectors.trial.waiting import wait_to_be_killed

# When the ranks choose the number of steps. Even slow ones must get past warm-up, and the record stay small.
FEWEST_STEPS, MOST_STEPS = 8, 2000
# The step that a rank proposes as the last lies this far ahead, so that no peer has passed it.
NOTICE_STEPS = 3

_watching_modules: list[bool] = []  # the gate of the hook on every module's call


class _Boundary(NamedTuple):
    host_seconds: float
    gpu_event: Any
    compilations: int


class TimedSession(Session):
    orders: trial.Orders

    def __init__(self, options: Options, staging: str) -> None:
        super().__init__(options, staging)
        _install_hooks()
        self._clock = devices.GpuClock()
        self._progress: int | None = None  # a file descriptor
        self._last_step = self.orders.steps
        self.count_again()

    def register(self) -> None:
        if not self.registered:
            self.registered = True
            self.status.fields.update(distributed.identity())
            self._progress = os.open(self.orders.own_file(trial.PROGRESS), os.O_CREAT | os.O_WRONLY, 0o666)

    def count_again(self) -> None:
        self._learning = Learning()
        self._learning_error: str | None = None
        self._ends: list[_Boundary] = []
        self._step = 0
        _watch_modules()

    def steps_missed(self, count: int, *, inside_last_step: bool) -> None:
        """A step is the time between two ends that were seen, which is the same in every launch."""

    def step_ended(self) -> None:
        _wait_for_other_devices()
        self._ends.append(_Boundary(time.perf_counter(), self._clock.mark(), torch_compat.compilations()))
        self._step += 1
        if self._progress is not None:
            os.pwrite(self._progress, b"%12d" % self._step, 0)
        self.observe(Learning.step_ended)
        if self._step == trial.EARLY_STEP:
            _stop_watching_modules()
        self._last_step = self._last_step or self._agreed_last_step()
        if self._last_step is not None and self._step >= self._last_step and not devices.capturing_graph():
            devices.synchronize_gpus()
            self._write_record(finished=True)
            wait_to_be_killed(self.orders)

    def observe(self, method: Callable[..., Any], *args: Any) -> Any:
        """Calls a method of `Learning`. If one fails, the steps are still timed."""
        try:
            return None if self._learning_error else method(self._learning, *args)
        except Exception as error:
            self._learning_error = repr(error)
            return None

    def _agreed_last_step(self) -> int | None:
        """The first rank that has seen enough proposes one. A link appears whole, and only once."""
        path = os.path.join(self.orders.folder, trial.LAST_STEP)
        steps = self._step + NOTICE_STEPS
        if steps >= FEWEST_STEPS:
            seconds = self._ends[-1].host_seconds - self._ends[trial.EARLY_STEP - 1].host_seconds
            is_enough = steps >= trial.USUAL_STEPS and seconds >= self.orders.enough_seconds
            if is_enough or steps >= MOST_STEPS or seconds >= self.orders.most_seconds:
                with suppress(FileExistsError):
                    os.symlink(str(steps), path)
        return int(os.readlink(path)) if os.path.lexists(path) else None

    def finish(self, *, ending: bool) -> None:
        """The job ends by itself, or is about to save."""
        if self.active and ending and self._ends:
            devices.drain_gpus()
            self._write_record(finished=False)
        self.active = False

    def fail(self, error: Exception) -> None:
        self.orders.report(trial.RECORD, {"error": repr(error)})
        wait_to_be_killed(self.orders)

    def script_records(self) -> None:
        """The script's own profiler is part of what is timed."""

    def _write_record(self, *, finished: bool) -> None:
        ends = self._ends
        record = {
            "rank": self.status.fields["rank"],
            "finished": finished,
            "step_us": list(map(self._elapsed_us, ends, ends[1:])),
            "compiled_until": [end.compilations for end in ends].index(ends[-1].compilations) + 1,
            **_peak_memory(),
            "learning": self.observe(Learning.evidence, finished),
            "learning_error": self._learning_error,
        }
        self.orders.report(trial.RECORD, record)

    def _elapsed_us(self, start: _Boundary, end: _Boundary) -> float:
        """A GPU passes an event once the host has queued it and all earlier work is done."""
        on_gpu = self._clock.elapsed_us(start.gpu_event, end.gpu_event)
        return (end.host_seconds - start.host_seconds) * 1e6 if on_gpu is None else on_gpu


def _wait_for_other_devices() -> None:
    """`GpuClock` has no events on these, so the host's clock must not run ahead of them."""
    for kind in devices.devices_in_use():
        if kind != "cuda":
            getattr(torch, kind).synchronize()
    if sys.platform == "darwin" and torch.backends.mps.is_available():
        torch.mps.synchronize()


def _peak_memory() -> dict[str, Any]:
    if gpus := devices.gpus_in_use():
        return {"peak_bytes": max(map(torch.cuda.max_memory_allocated, gpus)), "memory_of": "GPU"}
    if sys.platform == "linux":  # Its `ru_maxrss` includes the parent's peak before `exec`.
        with open("/proc/self/status", "rb") as file:
            peak = int(file.read().partition(b"VmHWM:")[2].split()[0]) * 1024
    else:
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return {"peak_bytes": peak, "memory_of": "process"}


def _for_learning(hook: Callable[[Learning, Any, Any], Any]) -> Callable[[Any, Any], Any]:
    def enter(args: Any, kwargs: Any) -> Any:
        session = process.current()
        return session.observe(hook, args, kwargs) if isinstance(session, TimedSession) else None

    return enter


@cache
def _install_hooks() -> None:
    """Around the collector's own, which `patch` would take for these."""
    engine: Any = torch_compat.patchable_engine_class()
    engine.run_backward = wrap(engine.run_backward, _for_learning(Learning.backward_begins))
    torch.amp.GradScaler.scale = wrap(torch.amp.GradScaler.scale, _for_learning(Learning.scaling))


@cache
def _module_calls() -> tuple[Any, Any]:
    """`Module.__call__` as it was, and with our hook."""
    plain = torch.nn.Module.__call__
    return plain, wrap(plain, _for_learning(Learning.module_called), _watching_modules)


def _watch_modules() -> None:
    _watching_modules[:] = [True]
    torch.nn.Module.__call__ = _module_calls()[1]


def _stop_watching_modules() -> None:
    """Code that was compiled with the wrapper in place would be compiled again without it."""
    _watching_modules.clear()
    plain, watched = _module_calls()
    if not torch_compat.compilations() and torch.nn.Module.__call__ is watched:
        torch.nn.Module.__call__ = plain
