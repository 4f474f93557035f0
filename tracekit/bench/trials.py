"""One trial: launches a command under guard, watches it, and ends it."""

import json
import os
import shutil
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from enum import Enum, auto
from pathlib import Path
from typing import Any

from tracekit.bench.plan import Settings, Variant
from tracekit.bench.processes import (
    Start,
    Started,
    end_all,
    ending_signals,
    has_unguarded_torch,
    start_process,
)
from tracekit.bench.workplace import Workplace, command_line
from tracekit.collect.redact import possible_secrets
from tracekit.collect.supervise import job_environment
from tracekit_collectors.protocol import trial
from tracekit_collectors.protocol.options import Options

_POLL_SECONDS = 0.1
_LOG_TAIL_BYTES = 1 << 16
# How long start-up may take, with compilation. Under a budget it gets a third, so that others can go on.
_START_SECONDS = 900.0
_START_SHARE = 1 / 3
_LEAST_START_SECONDS = 20.0
_LEAST_PATIENCE_SECONDS = 10.0
# Once it steps, a job may pause for this long, or for this many of its longest steps.
_PAUSE_SECONDS, _PAUSE_STEPS = 60.0, 10
# After a save has ended the trial, the rank may still have a trace to export.
_HANDOVER_SECONDS = 120.0


class Ending(Enum):
    FINISHED = auto()  # after the planned steps
    EXITED = auto()
    SAVE = auto()
    HUNG = auto()
    UNGUARDED = auto()
    OUT_OF_TIME = auto()
    INTERRUPTED = auto()


@dataclass(frozen=True)
class Outcome:
    """What a trial left. `records` are as the ranks wrote them."""

    ending: Ending
    seconds: float
    status: int | None = None
    steps: int = 0  # of the rank that got least far
    ranks: int = 0  # that stepped
    records: list[dict[str, Any]] = field(default_factory=list)
    save: dict[str, Any] | None = None
    quiet_seconds: float = 0.0  # since the last step
    saw_python: bool = False
    log: str = ""
    secrets: Sequence[str] = ()  # which no quote from the log may show


class Trials:
    """Launches commands one after another, within one budget."""

    def __init__(self, workplace: Workplace, settings: Settings, start: Start) -> None:
        self.workplace = workplace
        self.interrupted = False
        self.launches = 0
        self._settings, self._start = settings, start
        self._began = time.monotonic()
        self._longest_launch = 0.0  # of those that did not hang

    @property
    def seconds(self) -> float:
        return time.monotonic() - self._began

    def interrupt(self, *_: object) -> None:
        self.interrupted = True

    def run(self, variant: Variant, options: Options, staging: Path | None = None, **plan: Any) -> Outcome:
        """With `staging`, the job is recorded into it as by `collect`. `plan` has fields of `Orders`."""
        place = self.workplace
        self.launches += 1
        folder = place.folder / str(self.launches)
        (folder / trial.SCRATCH).mkdir(parents=True)
        orders = trial.Orders(
            folder=str(folder),
            journal=str(place.journal),
            writable=[*place.writable, *([os.path.realpath(staging)] if staging else [])],
            home=place.home,
            owner=trial.process_name(os.getpid()),
            timed=staging is None,
            **plan,
        )
        environment = job_environment(place.environment(variant, orders), options, staging or folder)
        secrets = possible_secrets(variant.words, environment)
        watch = _Watch(folder, self._patience)
        try:
            first = self._start(command_line(variant), environment, folder / "output")
        except OSError as error:
            return Outcome(Ending.EXITED, 0.0, status=127, log=str(error), secrets=secrets)
        try:
            while (ending := self._our_ending() or watch.ending(first)) is None:
                time.sleep(_POLL_SECONDS)
            status = first.poll()
        finally:
            end_all(first, orders.to_json())
            outcome_of_save = next(iter(watch.reports(trial.SAVE)), None)
            place.undo(outcome_of_save and outcome_of_save["path"])
        outcome = replace(watch.outcome(ending, status), secrets=secrets)
        shutil.rmtree(folder, ignore_errors=True)
        if ending is not Ending.HUNG:
            self._longest_launch = max(self._longest_launch, outcome.seconds)
        return outcome

    def _our_ending(self) -> Ending | None:
        if self.interrupted:
            return Ending.INTERRUPTED
        budget = self._settings.budget_s
        return Ending.OUT_OF_TIME if budget is not None and self.seconds > budget else None

    def _patience(self, longest_step: float | None) -> float:
        """How long to wait for the next step. `longest_step` is None during start-up."""
        if self._settings.hang_after_s is not None:
            return self._settings.hang_after_s
        seconds = _START_SECONDS if longest_step is None else max(_PAUSE_SECONDS, _PAUSE_STEPS * longest_step)
        if self._settings.budget_s is None:
            return seconds
        least = _LEAST_START_SECONDS if longest_step is None else _LEAST_PATIENCE_SECONDS
        share = max(self._settings.budget_s * _START_SHARE, least, 2 * self._longest_launch)
        return min(seconds, share)


@contextmanager
def trials(settings: Settings, start: Start = start_process) -> Iterator[Trials]:
    """Within the block, Ctrl-C ends the trial that is running, and sets `interrupted`."""
    with tempfile.TemporaryDirectory(prefix="tracekit-bench-", ignore_cleanup_errors=True) as folder:
        launcher = Trials(Workplace(Path(folder), settings.writable), settings, start)
        with ending_signals(launcher.interrupt):
            yield launcher


class _Watch:
    """Follows one trial through the files that its processes leave."""

    def __init__(self, folder: Path, patience: Callable[[float | None], float]) -> None:
        self._folder, self._patience = folder, patience
        self._began = self._last_change = time.monotonic()
        self._progress: dict[str, int] = {}
        self._longest_step: float | None = None
        self._first_seen: dict[str, float] = {}  # by the suffix of a report
        self._finished: set[str] = set()
        self._records_read: set[str] = set()

    def ending(self, first: Started) -> Ending | None:
        has_exited = first.poll() is not None
        now = time.monotonic()
        self._follow_steps(now)
        if self._named(trial.SAVE):
            is_late = now - self._first_seen.setdefault(trial.SAVE, now) > _HANDOVER_SECONDS
            return Ending.SAVE if has_exited or is_late or self._named(trial.SETTLED) else None
        if self._have_finished(now):
            return Ending.FINISHED
        if has_exited:
            return Ending.EXITED
        if not self._progress and has_unguarded_torch(first, self._folder):
            return Ending.UNGUARDED
        return Ending.HUNG if now - self._last_change > self._patience(self._longest_step) else None

    def outcome(self, ending: Ending, status: int | None) -> Outcome:
        now = time.monotonic()
        self._follow_steps(now)
        stepped = [steps for steps in self._progress.values() if steps]
        with (self._folder / "output").open("rb") as output:
            output.seek(max(output.seek(0, os.SEEK_END) - _LOG_TAIL_BYTES, 0))
            log = output.read().decode(errors="replace")
        return Outcome(
            ending,
            now - self._began,
            status,
            steps=min(stepped, default=0),
            ranks=len(stepped),
            records=self.reports(trial.RECORD),
            save=next(iter(self.reports(trial.SAVE)), None),
            quiet_seconds=now - self._last_change,
            saw_python=bool(self._named(trial.GUARDED)),
            log=log,
        )

    def reports(self, suffix: str) -> list[Any]:
        return [self._report(name, suffix) for name in sorted(self._named(suffix))]

    def _report(self, name: str, suffix: str) -> Any:
        return json.loads((self._folder / (name + suffix)).read_bytes())

    def _named(self, suffix: str) -> set[str]:
        return {name.removesuffix(suffix) for name in os.listdir(self._folder) if name.endswith(suffix)}

    def _follow_steps(self, now: float) -> None:
        progress = {}
        for name in self._named(trial.PROGRESS):
            with suppress(ValueError):
                progress[name] = int((self._folder / (name + trial.PROGRESS)).read_bytes() or 0)
        if progress != self._progress:
            if max(self._progress.values(), default=0) >= trial.EARLY_STEP:
                self._longest_step = max(self._longest_step or 0.0, now - self._last_change)
            self._progress, self._last_change = progress, now

    def _have_finished(self, now: float) -> bool:
        """Ranks that never step, such as a parameter server, are not waited for long."""
        for name in self._named(trial.RECORD) - self._records_read:
            self._records_read.add(name)
            if self._report(name, trial.RECORD).get("finished", True):
                self._finished.add(name)
        if not self._finished:
            return False
        waited = now - max(self._first_seen.setdefault(trial.RECORD, now), self._last_change)
        missing = self._progress.keys() - self._records_read
        return not missing or waited > max(_LEAST_PATIENCE_SECONDS, _PAUSE_STEPS * (self._longest_step or 0))
