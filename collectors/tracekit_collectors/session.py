"""One rank's part in one job: counts its steps, and opens and closes the windows."""

from __future__ import annotations

import sys
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import torch

from tracekit_collectors.ending.fatal_signals import SignalGuard
from tracekit_collectors.ending.stopping import Stopper
from tracekit_collectors.protocol.options import Options
from tracekit_collectors.protocol.status import LONGEST_ERROR, Status, warn
from tracekit_collectors.recording import memory_limit, registry, settings
from tracekit_collectors.recording.adopt import Adopter
from tracekit_collectors.recording.dataflow.inspector import Inspector
from tracekit_collectors.recording.handover import Handover
from tracekit_collectors.recording.recorder import EndedStep, Recorders
from tracekit_collectors.recording.spans import Spans
from tracekit_collectors.recording.step_timer import MOST_TIMED, StepTimer
from tracekit_collectors.recording.updates import Updates
from tracekit_collectors.recording.window import Window
from tracekit_collectors.runtime import signals
from tracekit_collectors.steps.activities import Activities
from tracekit_collectors.steps.schedule import Schedule
from tracekit_collectors.steps.step_parts import StepParts
from tracekit_collectors.steps.step_rules import StepRule, rule_for
from tracekit_collectors.torch_api import distributed, torch_compat
from tracekit_collectors.torch_api.devices import capturing_graph, training_gpu_name

# A step rule that is wrong this often will not learn the job's pattern.
MOST_RETAKES = 3
# How long a profiler that the script starts on another thread waits for our window of a few steps to end.
OTHER_THREAD_SECONDS = 60.0
# Steps are timed from this many before a window. The timer leaves some out, such as those that compile.
TIMED_AHEAD = 2 * MOST_TIMED


class Session:
    """The hooks tell the step rule of the job's calls, and the rule tells the session where steps end."""

    def __init__(self, options: Options, staging: str) -> None:
        self.options = options
        self.staging = staging
        self.status = Status(staging, str(torch.__version__))
        self.rule = rule_for(options.step_on, self)
        self.adopter = Adopter(self.status)
        self.schedule = Schedule(options)
        self.parts = StepParts()
        self.activities = Activities()
        self.window: Window | None = None
        self.registered = False
        self.active = True
        self.trainer: threading.Thread | None = None
        self.trainer_id: int | None = None  # its `ident`
        self.updates = Updates()
        self.is_leaving = False  # whether it registered only to tell how it failed
        self.failed_with: BaseException | None = None  # what it was handling when it asked to exit, till then
        self.earlier_uncaught = getattr(sys, "last_value", None)  # as in a notebook
        self.inside: list[str] = []  # the kinds of call that the training thread is in
        self.guard = SignalGuard(lambda: self.finish(ending=True))
        self.stopper = Stopper(self.status, lambda: self.guard.busy) if options.stop else None
        self._step = 0  # the one now running
        self._quiet_until = 0.0  # Steps before this one are only counted and logged.
        self._timer = StepTimer(self.status)
        self._handover = Handover(self.status, self._timer)
        self._inspector = Inspector(self.status, options)
        self._observers = Recorders((), self)
        self._probes = Recorders((), self)
        self._disturbed = False  # whether we slow the step now running
        self._retakes = 0
        self._profiler_failed = False
        self._groups: dict[str, Any] = {}
        self._calls_before = 0  # The counts when the window began.
        self._compilations_before = 0
        for optimizer in list(settings.optimizers):
            self.rule.optimizer_built(optimizer)

    @property
    def has_stepped(self) -> bool:
        return self._step > 0

    def register(self) -> None:
        """This process is a rank, not a launcher or a worker: the parent should know of it."""
        if not self.registered:
            self.registered, self.failed_with = True, None
            self.status.fields.update(distributed.identity(), began=time.time())
            self._observers = Recorders(registry.STEP_OBSERVERS, self)
            if self.stopper is not None and not self.is_leaving:
                self.stopper.listen()
            self._report()

    def step_by_hand(self) -> None:
        if self.rule.name != "manual":
            self.rule = StepRule(self, "manual")
            self.count_again()
        self.register()
        self.rule.returned("manual")
        self.step_ended()

    def optimizer_stepped(self, optimizer: Any) -> None:
        """In a job that has several."""
        is_plain = not (self._disturbed or self.parts.evaluated)
        self.status.attempt("the cycle", self.updates.note, optimizer, self.activities.spent, is_plain)

    # What the step rule tells us.

    def step_ended(self) -> None:
        ended = tuple.__new__(EndedStep, (self._step, time.perf_counter(), self._disturbed))  # saves a call
        self._observers.step_ended(ended)
        self._step += 1
        if self._step >= self._quiet_until:
            self._attend_to(ended)

    def _attend_to(self, ended: EndedStep) -> None:
        """What is due at the end of a step in or near a window."""
        self._timer.end_step()
        if self._inspector.running:
            self._inspected_step_ended()
        self._probes.step_ended(ended)
        if self.schedule.recording:
            self._inspector.timed_step_ended(ended.ended_at)
        self._disturbed = False
        schedule = self.schedule
        if self.window is not None or schedule.warm_up_is_due(self._step):
            if capturing_graph():
                self._disturb_step()
                return
            with self.guard.saving():
                self._follow_schedule()
            if self.window is not None and self.window.memory.full:  # Only the main thread hears at once.
                self._window_is_full()
        elif schedule.upcoming and _is_power_of_two(self._step):
            self._report()  # Should the job be killed, the parent can still say how far it got.
        if self.adopter.export_abandoned():
            self._trace_exported()
        if self._handover.is_due(self._step, ended.ended_at):
            self._release()
        if schedule.windows_done and not schedule.upcoming and not self.adopter.live:
            self._inspector.begin_once(self._step)
        if self.stopper is not None:
            self.stopper.step_ended(ended.ended_at)
            if not (schedule.upcoming or self._inspector.is_due(self._step) or self.stopper.has_stopped):
                self._release()
                self.stopper.stop()
        self._prepare_next_step()

    def _inspected_step_ended(self) -> None:
        self._inspector.step_ended()
        if not self._inspector.running:
            self._report()

    def _prepare_next_step(self) -> None:
        timed_from = self.schedule.next_warm_up - TIMED_AHEAD
        is_inspected = self._inspector.is_due(self._step) or self._inspector.has_just_ended(self._step)
        if self._disturbed or is_inspected or self.window is not None or self.adopter.live:
            self._disturb_step()
        elif self._step >= timed_from or self._handover.holding:
            self._timer.begin_step()
        else:
            self._timer.clear()  # By the time of a further window, these would be out of date.
            if self.stopper is None and not self.adopter.has_unexported:
                self._quiet_until = min(timed_from, _next_power_of_two(self._step))

    def request_window(self, first_step: int, steps: int) -> None:
        self.schedule.request_window(first_step, steps)
        self._quiet_until = 0

    def steps_missed(self, count: int, *, inside_last_step: bool) -> None:
        self._step += count
        if inside_last_step:
            self._timer.discard_last_step()
        else:
            self._timer.discard_running_step()
        if not self.schedule.recording:
            return
        if self._retakes < MOST_RETAKES:  # The open step spans several iterations.
            self._retakes += 1
            self._retake(self._step + 1 + max(self.options.warmup, 1))
        else:
            self.status.note("some recorded steps span several iterations; choose a rule with --step-on")

    def count_again(self) -> None:
        if not self.schedule.windows_done:
            self._step = 0
        elif self._handover.holding:
            self._release()  # The steps from here on are of another kind than those that were recorded.
        self._timer.clear()
        self._timer.discard_running_step()
        steps_between_windows = 2 if self.window else 1  # Windows that touch can crash the profiler.
        self._retake(self._step + max(self.options.first_recorded, steps_between_windows))

    def weight_updates(self, optimizer: Any) -> int:
        return self.status.attempt("changes of the weights", torch_compat.weight_updates, optimizer) or 0

    def _disturb_step(self) -> None:
        """The time of the step now running says nothing about the job's own speed."""
        self._disturbed = True
        self._quiet_until = 0
        self._timer.discard_running_step()

    # The schedule.

    def _follow_schedule(self) -> None:
        if self.window is not None:
            self._use_profiler(self.window.end_step)
        schedule = self.schedule
        if schedule.end_is_due(self._step):
            schedule.end(self._step)
            self._disturb_step()  # Even a rank that records nothing waits for peers that are exporting.
            self._close_window()
        if self.window is None and not schedule.recording and schedule.warm_up_is_due(self._step):
            self._use_profiler(self._warm_up)
        if schedule.start_is_due(self._step):
            schedule.start(self._step)
            if self.window is not None:
                signals.install()  # In case torch was imported on another thread.
                self.guard.arm()
                self._use_profiler(self.window.record)
            if self.window is not None:
                self._window_begins()
        if self.window is not None and schedule.recording:
            self._use_profiler(self.window.begin_step, self._step)

    def _use_profiler(self, function: Callable[..., None], *args: Any) -> None:
        """If the profiler fails, there are no more windows. The step log, the watchdog and `--stop` go on."""
        try:
            function(*args)
        except Exception as error:
            if not self._profiler_failed:
                self._profiler_failed = True
                self._report_failure(error)
                self._close_window(keep=False, ending=True)
                self._report()

    def _warm_up(self) -> None:
        if self._profiler_failed or not self.options.records(self.status.fields["rank"]):
            return
        if self.adopter.live or (torch_compat.profiler_is_recording() and not self._inspector.running):
            self.status.fields["gave_way"] = True
            return
        self._inspector.interrupt("a further window began")
        self._release()
        limit_mb = memory_limit.limit_mb(self.status.fields["world_size"])
        self.window = Window(self.options, self.status, limit_mb, self._window_is_full)
        self.window.warm_up()

    def _window_begins(self) -> None:
        self._groups = self.status.attempt("the process groups", distributed.groups) or {}
        self._calls_before = sum(self.rule.calls.values())
        self._compilations_before = torch_compat.compilations()
        self._probes.end()
        self._probes = Recorders(registry.WINDOW_PROBES, self)

    def _retake(self, starts_at: int) -> None:
        self.schedule.restart_at(starts_at)
        self._quiet_until = 0
        self._close_window(keep=False)

    def _close_window(self, *, keep: bool = True, ending: bool = False) -> None:
        if self.window is not None and self.window.thread == threading.get_ident():
            with self.guard.saving():
                self._use_profiler(self._stop_and_export, self.window, keep, ending)
                self.guard.disarm()

    def _stop_and_export(self, window: Window, keep: bool, ending: bool) -> None:
        probed = self._probes.end()
        try:
            window.stop(ending=ending)
        finally:
            self.window = None
        try:
            if keep and window.spans is not None:
                options = self.options
                entry = self._describe(
                    window.spans, shapes=options.shapes, stacks=window.has_stacks, memory=options.memory
                )
                entry["metadata"].update(probed)
                if window.open_step is not None:
                    entry["metadata"]["partial_step"] = window.open_step
                self.status.add_window({**entry, "steps": window.steps}, window.export)
                self._inspector.window_exported()
                self._trace_exported()
        finally:
            window.free()

    def _describe(self, spans: Spans, *, shapes: bool, stacks: bool, memory: bool) -> dict[str, Any]:
        metadata = {"step_rule": self.rule.name, "shapes": shapes, "stacks": stacks, "memory": memory}
        compilations = torch_compat.compilations() - self._compilations_before
        return {
            "iteration": self._step,
            "trained": sum(self.rule.calls.values()) > self._calls_before,
            "spans": spans.logged,
            "metadata": {
                **metadata,
                "groups": self._groups,
                "compilations": compilations,
                **(self.status.attempt("the job's settings", settings.snapshot) or {}),
            },
        }

    def _trace_exported(self) -> None:
        self._disturb_step()
        self._handover.trace_exported(self._step)
        self._report()

    def _release(self) -> None:
        self._handover.release()
        self._report()

    def _report(self) -> None:
        if self.registered:
            upcoming = self.schedule.upcoming
            self.status.fields.update(
                steps=self._step,
                needed=(upcoming.first_step if upcoming else self._step) + 1,
                step_rule=self.rule.name,
                calls=dict(self.rule.calls),
            )
            # Until then, the only context may be a stray one on GPU 0.
            if self.has_stepped and not self.status.fields.get("gpu"):
                self.status.fields["gpu"] = self.status.attempt("which GPU trains", training_gpu_name)
            self.status.write()

    # A profiler of the script's own. Two at once crash the process, so ours gives way.

    def script_prepares(self, profiler: Any) -> None:
        deadline = time.monotonic() + OTHER_THREAD_SECONDS
        self.adopter.live.add(profiler)
        self._inspector.interrupt("the script's own profiler began")
        self._disturb_step()
        if self.window is not None:
            self.status.fields["gave_way"] = True
            self._close_window(keep=bool(self.window.steps))
        while (self.window is not None or self._inspector.running) and time.monotonic() < deadline:
            signals.pause(0.01)  # Only the training thread may stop it.
        if self.adopter.export_abandoned():
            self._trace_exported()

    def script_records(self) -> None:
        self.register()
        self._quiet_until = 0
        if self.options.records(self.status.fields["rank"]):
            self._window_begins()
            self.adopter.started()

    def script_stopped(self, profiler: Any) -> None:
        self.adopter.live.discard(profiler)
        spans = self.adopter.detach()
        if spans is not None:
            entry = self._describe(
                spans,
                shapes=bool(getattr(profiler, "record_shapes", False)),
                stacks=bool(getattr(profiler, "with_stack", False)),
                memory=bool(getattr(profiler, "profile_memory", False)),
            )
            entry["metadata"].update(self._probes.end(), step_rule="script")
            self.adopter.stopped(profiler, {**entry, "adopted": True})

    def script_exported(self, profiler: Any, path: Any) -> None:
        if self.adopter.exported(profiler, path):
            self._trace_exported()

    # Endings.

    def interrupt(self) -> None:
        """Training is over, though the process may go on."""
        self._inspector.interrupt()
        self._disturb_step()
        self._close_window(ending=True)

    def _window_is_full(self) -> None:
        if self.window is None or torch_compat.inside_backward() or capturing_graph():
            return  # It is not safe to stop now; we will be asked again.
        what_happened = "recording ended early" if self.schedule.recording else "profiling ended in warm-up"
        self.status.fields["overflowed"] = True
        self.status.note(
            f"{what_happened}, at the limit of {self.window.memory.limit_mb} MB for a window and its export; "
            f"record fewer steps, choose shorter ones with --step-on, or raise {memory_limit.LIMIT_VARIABLE}"
        )
        self.schedule.cancel()
        self.interrupt()

    def finish(self, *, ending: bool) -> None:
        """Ends this rank's part in the job. `ending` says that the process is about to exit."""
        if not self.active:
            return
        self.guard.wait_for_saving()  # The job may be exiting on one thread while another exports.
        with self.guard.saving():
            try:
                self._close_window(ending=ending)
                self.adopter.export_abandoned(ending=ending)
            except Exception as error:
                self.fail(error)
            self.active = False
            self.adopter.forget()
            self._end_recorders()
            self.status.fields["ended"] = time.time()
            self._release()
        if self.stopper is not None:
            self.stopper.close()

    def fail(self, error: Exception) -> None:
        """Gives up on this rank and leaves the job running."""
        if not self.active:
            return
        self.active = False
        self._report_failure(error)
        self.adopter.forget()
        with suppress(Exception):
            self._close_window(keep=False, ending=True)
        with suppress(Exception):
            self.register()
            self._end_recorders()
            self._release()

    def _report_failure(self, error: Exception) -> None:
        if self.status.fields["error"] is None:
            self.status.fields["error"] = f"{type(error).__name__}: {error}"[:LONGEST_ERROR]
            rank = self.status.fields.get("rank", "?")
            warn(f"rank {rank} is no longer profiled, and the job goes on ({self.status.fields['error']})")

    def _end_recorders(self) -> None:
        self._inspector.interrupt()
        self._probes.end()
        self._observers.end()

    def disarm(self) -> None:
        """In a forked child, which must not record, or handle signals, for its parent."""
        self.active = False
        self.adopter.detach()
        self._inspector.disarm()
        self.guard.disarm()
        if self.window is not None:
            self.window.disarm()


def _is_power_of_two(number: int) -> bool:
    return number & (number - 1) == 0


def _next_power_of_two(number: int) -> int:
    return 1 << number.bit_length()
