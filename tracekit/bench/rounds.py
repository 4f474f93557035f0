"""Launches the commands in rounds, until each answer is clear or the budget is spent."""

from collections.abc import Callable, Sequence
from operator import attrgetter

import numpy as np

from tracekit.bench import problems
from tracekit.bench.launch import Launch, launch_of
from tracekit.bench.plan import LEAST_ROUNDS, USUAL_ROUNDS, USUAL_SECONDS, Settings, Variant
from tracekit.bench.processes import Start, start_process
from tracekit.bench.results import Bench, Result, Series, results_of, timed_steps
from tracekit.bench.trials import Ending, Outcome, Trials, trials
from tracekit.collect.supervise import checked_options
from tracekit.text import duration, plural
from tracekit_collectors.protocol.trial import LEAST_STEPS, USUAL_STEPS

# Launches differ by more than steps do, so a launch need not step for longer than this.
_ENOUGH_SECONDS, _ENOUGH_STEPS = 1.0, 300
_FIRST_ROUND_SHARE = 0.1  # of the budget, at most, for its steps
_STEPPING_SHARE = 0.5  # of the budget, at most, if there were only the fewest rounds
_TIMED_AFTER_LONG_WARMUP = 20  # steps


def compare(
    variants: Sequence[Variant],
    settings: Settings,
    tell: Callable[[str], None],
    is_clear: Callable[[Result, Result], bool] = lambda result, _baseline: result.is_clear,
    start: Start = start_process,
) -> Bench:
    """The first variant is the baseline. After Ctrl-C, this returns what is known."""
    for variant in variants:
        variant.check()
    with trials(settings, start) as launcher:
        rounds = _Rounds(variants, settings, launcher, tell)
        tell(_announcement(len(variants), settings))
        going_on, least_steps = rounds.series, 0
        for number in range(settings.most_rounds):
            rounds.run(number, going_on if number % 2 == 0 else going_on[::-1], least_steps)
            baseline, *others = results_of(rounds.series, settings)
            open_questions = [
                series
                for series, result in zip(rounds.series[1:], others, strict=True)
                if not series.problem and (result.launches < LEAST_ROUNDS or not is_clear(result, baseline))
            ]
            going_on = [rounds.series[0], *open_questions]
            least_steps = max((result.sameness.needs_steps for result in others), default=0)
            if baseline.problem or not open_questions or not rounds.has_time_for(going_on, number + 1):
                break
        return rounds.bench()


def _announcement(commands: int, settings: Settings) -> str:
    least, most = (
        commands * min(rounds, settings.most_rounds) for rounds in (LEAST_ROUNDS, settings.most_rounds)
    )
    if settings.budget_s is not None:
        limit = f"{settings.budget_s:g} s are spent"
    else:
        limit = f"{USUAL_SECONDS:g} s and {commands * USUAL_ROUNDS} launches are spent"
    return (
        f"making {least} to {most} launches, until the answer is clear or {limit}; "
        "they write no checkpoint and join no tracker"
    )


def _enough_steps(launch: Launch | None) -> int:
    if launch is None or launch.steps < LEAST_STEPS:
        return USUAL_STEPS
    usual_seconds = float(np.median(launch.step_us[:, 1:])) / 1e6
    return int(np.clip(_ENOUGH_SECONDS / usual_seconds, USUAL_STEPS, _ENOUGH_STEPS))


class _Rounds:
    def __init__(
        self, variants: Sequence[Variant], settings: Settings, launcher: Trials, tell: Callable[[str], None]
    ) -> None:
        self.series = [Series(variant) for variant in variants]
        self._settings, self._launcher, self._tell = settings, launcher, tell
        self._options = checked_options(
            None, step_on=settings.step_on, lines=False, inspect=False, step_log=False, watchdog=False
        )
        self._steps = settings.steps  # per launch. If None, the first round finds a number.
        if self._steps is None and settings.warmup is not None:
            self._steps = settings.warmup + _TIMED_AFTER_LONG_WARMUP
        self._is_open_ended = self._steps is None
        self._why_few_steps: str | None = None
        self._is_out_of_time = False

    def run(self, number: int, order: Sequence[Series], least_steps: int) -> None:
        """`least_steps` is for the first command, should it have to show that it repeats itself so far."""
        per_command = (self._settings.budget_s or USUAL_SECONDS) / len(self.series)
        first_round = min(self._settings.first_round_s, _FIRST_ROUND_SHARE * per_command)
        for series in order:
            if self._is_out_of_time or self._launcher.interrupted:
                return
            steps = max(self._steps or 0, least_steps if series is self.series[0] else 0)
            outcome = self._launcher.run(
                series.variant,
                self._options,
                steps=None if self._is_open_ended and not number else steps,
                enough_seconds=max(first_round, _ENOUGH_SECONDS),
                most_seconds=_STEPPING_SHARE * per_command / LEAST_ROUNDS,
            )
            if outcome.ending is Ending.OUT_OF_TIME:
                self._is_out_of_time = True
            elif outcome.ending is not Ending.INTERRUPTED:
                self._add(series, number, outcome)

    def _add(self, series: Series, number: int, outcome: Outcome) -> None:
        name, least = series.variant.name, self._settings.least_steps
        series.seconds, series.problem = outcome.seconds, problems.failure(outcome)
        if not series.problem and outcome.steps < least:
            series.problem = problems.too_few_steps(outcome, least)
        heading = f"launch {self._launcher.launches}, {name}"
        if series.problem:
            self._tell(f"{heading}: {series.problem}")
            return
        launch = launch_of(outcome)
        steps = outcome.steps if launch is None else launch.steps
        wanted = self._steps or _enough_steps(launch)
        if outcome.ending is not Ending.FINISHED and steps < wanted:
            cause = f"is about to {problems.save_text(outcome.save)}" if outcome.save else "ends"
            self._why_few_steps = f"Each launch ends after {steps} steps, since {name} then {cause}."
        self._steps = max(min(wanted, steps), least)
        if launch is None or launch.steps < least:  # Another process than a rank began the save.
            self._tell(f"{heading}: ended after {plural(steps, 'step')}, and is not timed")
            return
        series.launches[number] = launch
        span = timed_steps(self.series, self._settings)
        assert span is not None
        self._tell(
            f"{heading}: {duration(launch.mean_step_us(*span))} per step{self._so_far(series, number)}"
        )

    def _so_far(self, series: Series, number: int) -> str:
        """The ratio, once the round has both of its launches."""
        others = self.series[1:] if series is self.series[0] else [series]
        if number not in self.series[0].launches:
            return ""
        results = dict(zip(map(id, self.series), results_of(self.series, self._settings), strict=True))
        texts = []
        for result in (results[id(other)] for other in others if number in other.launches):
            interval = f" ({result.ratio_low:.3f} to {result.ratio_high:.3f})" if result.ratio_low else ""
            texts.append(
                f"; {result.variant.name} / {self.series[0].variant.name} = {result.ratio:.3f}{interval}"
            )
        return "".join(texts)

    def has_time_for(self, order: Sequence[Series], rounds_done: int) -> bool:
        ends_at = self._launcher.seconds + sum(map(attrgetter("seconds"), order))
        if self._settings.budget_s is not None:
            self._is_out_of_time = ends_at > self._settings.budget_s
        else:
            self._is_out_of_time = ends_at > USUAL_SECONDS and rounds_done >= USUAL_ROUNDS
        return not self._is_out_of_time and not self._launcher.interrupted

    def bench(self) -> Bench:
        launcher = self._launcher
        warmup, steps = timed_steps(self.series, self._settings) or (None, None)
        notes = [self._why_few_steps] if self._why_few_steps else []
        for series in self.series:
            if warmup and any(launch.compiled_until > warmup for launch in series.launches.values()):
                notes.append(
                    f"{series.variant.name} still compiles in the timed steps. Give a larger `--warmup`."
                )
        results = results_of(self.series, self._settings)
        is_open = any(not (result.is_clear or result.problem) for result in results[1:])
        if is_open and self._is_out_of_time and not results[0].problem:
            notes.append("The time ran out before the answer was clear. Give a larger `--budget`.")
        return Bench(results, launcher.launches, launcher.seconds, steps, warmup, launcher.interrupted, notes)
