"""Launches the job with overridden settings, as trials of `bench`, within one budget."""

import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from tracekit.api import load
from tracekit.bench.collecting import collect_safely
from tracekit.bench.plan import LEAST_ROUNDS, Settings, Variant
from tracekit.bench.processes import Start
from tracekit.bench.results import MARGIN, Result
from tracekit.bench.rounds import compare
from tracekit.bench.sameness import DIFFERS
from tracekit.collect.supervise import checked_options
from tracekit.errors import TracekitError
from tracekit.findings.setting import SETTINGS, Value
from tracekit.loaded import Loaded
from tracekit.tune.trials import Measured
from tracekit_collectors.protocol.overrides import (
    OVERRIDES_VARIABLE,
    RANDOM_DRAWS,
    Effect,
    Overrides,
    read_effects,
)

Values = Mapping[str, Value]

_MOVE_RANDOM_DRAWS = ("num_workers", "persistent_workers")
# A comparison may take this many times the launches that it needs at least, however much else is to be tried.
_LEAST_ROOM = 2
# A setting with no sign of a gain by then is given up. That can miss a small gain, but never claim one.
_ROUNDS_TO_SHOW_PROMISE = 6


@dataclass(frozen=True)
class Recording:
    run: Loaded | None
    effects: list[Effect]
    problem: str | None = None


class Launches:
    def __init__(
        self,
        command: Sequence[str],
        settings: Settings,
        folder: Path,
        tell: Callable[[str], None],
        start: Start,
    ) -> None:
        self.count, self.interrupted = 0, False
        self.notes: list[str] = []
        self._command, self._folder, self._tell, self._start = command, folder, tell, start
        self._settings = replace(settings, writable=[*settings.writable, folder])
        self._options = checked_options(None, step_on=settings.step_on, stop=True, inspect=False)
        self._began = time.monotonic()
        self._launch_seconds = 0.0  # of the latest recording

    @property
    def seconds(self) -> float:
        return time.monotonic() - self._began

    @property
    def has_time_to_measure(self) -> bool:
        """A recording takes longer than a timed launch, so half as many of those are counted."""
        left = self._seconds_left
        return left is None or left > LEAST_ROUNDS * self._launch_seconds

    @property
    def _seconds_left(self) -> float | None:
        budget = self._settings.budget_s
        return None if budget is None else max(budget - self.seconds, 0.01)

    def record(self, values: Values) -> Recording:
        variant, effects_file = self._variant("the job", values)
        output, began = self._folder / f"traces-{self.count}", self.seconds
        self.count += 1
        settings = replace(self._settings, budget_s=self._seconds_left)
        collected = collect_safely(variant, output, self._options, settings, self._tell, self._start)
        self._launch_seconds = self.seconds - began
        self.interrupted |= collected.interrupted
        effects = read_effects(effects_file)
        if not collected.folders or self.interrupted:
            return Recording(None, effects, collected.problem)
        try:
            return Recording(load(collected.folders[-1], cache=False), effects)
        except TracekitError as error:
            return Recording(None, effects, str(error))

    def measure(self, before: Values, after: Values, still_to_come: int) -> Measured:
        """`still_to_come` is the number of further comparisons for which the budget should leave room."""
        differing = {name for name, _ in after.items() - before.items()}
        same_draws = not differing.isdisjoint(_MOVE_RANDOM_DRAWS)
        # `--allow-numerics` must not widen the tolerance for a setting that leaves rounding alone.
        rounds_otherwise = any(SETTINGS[name].changes_numerics for name in differing)
        baseline, _ = self._variant("before", before, same_draws)
        changed, effects_file = self._variant("after", after, same_draws)
        budget_s = left = self._seconds_left
        if left is not None:
            least = _LEAST_ROOM * 2 * LEAST_ROUNDS * self._launch_seconds
            budget_s = min(left, max(left / (still_to_come + 1), least))
        settings = replace(self._settings, budget_s=budget_s, allow_numerics=rounds_otherwise)
        bench = compare([baseline, changed], settings, self._tell, _is_decided, self._start)
        self.count += bench.launches
        self.interrupted |= bench.interrupted
        self.notes += [note for note in bench.notes if note not in self.notes]
        other_draws = any(effect.setting == RANDOM_DRAWS for effect in read_effects(effects_file))
        return Measured(bench.results[0], bench.results[1], other_draws)

    def _variant(self, name: str, values: Values, same_draws: bool = False) -> tuple[Variant, str]:
        """With the file to which it reports its effects."""
        effects_file = str(self._folder / f"effects-{self.count}-{name}.txt")
        overrides = Overrides(dict(values), effects_file, same_draws)
        return Variant(name, self._command, {OVERRIDES_VARIABLE: overrides.to_json()}), effects_file


def _is_decided(result: Result, _baseline: Result) -> bool:
    """Whether it is known if the setting is kept. `bench` would go on, to narrow the interval."""
    cannot_win = result.ratio_low is not None and result.ratio_low > 1 - MARGIN
    if cannot_win or (result.launches >= _ROUNDS_TO_SHOW_PROMISE and (result.ratio or 1) > 1 - MARGIN):
        return True
    if result.sameness.needs_launches:
        return False
    return result.is_win or result.training == DIFFERS or result.is_clear
