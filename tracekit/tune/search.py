"""The loop: record, try the first setting that a finding names, keep it if it wins, and look again."""

import os
import tempfile
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

from tracekit.bench.plan import LEAST_ROUNDS, Settings
from tracekit.bench.processes import Start, start_process
from tracekit.bench.results import FASTER, UNCLEAR
from tracekit.bench.sameness import DIFFERS
from tracekit.collect.redact import redact
from tracekit.findings.setting import Value
from tracekit.job.frameworks import frameworks
from tracekit.loaded import Loaded, has_traces, job_of
from tracekit.report.json_values import records
from tracekit.text import plural
from tracekit.tune.edits import edits_for
from tracekit.tune.launches import Launches
from tracekit.tune.trials import Measured, Outcome, Proposal, Trial, Tuning, proposals

MOST_TRIALS = 8
MOST_ROUNDS = 20  # A gain that this many cannot tell from noise is not worth an edit.


def tune(
    command: Sequence[str],
    settings: Settings,
    tell: Callable[[str], None],
    most_trials: int = MOST_TRIALS,
    start: Start = start_process,
) -> Tuning:
    """After Ctrl-C, this returns what is known."""
    settings = replace(settings, most_rounds=min(settings.most_rounds, MOST_ROUNDS))
    tell(_announcement(settings, most_trials))
    tuning = Tuning(redact(command, os.environ))
    with tempfile.TemporaryDirectory(prefix="tracekit-tune-", ignore_cleanup_errors=True) as folder:
        launches = Launches(command, settings, Path(folder).resolve(), tell, start)
        try:
            _Search(tuning, launches, settings.allow_numerics, tell).run(most_trials)
        except KeyboardInterrupt:  # between two launches
            launches.interrupted = True
    tuning.notes += launches.notes
    tuning.interrupted, tuning.launches, tuning.seconds = (
        launches.interrupted,
        launches.count,
        launches.seconds,
    )
    return tuning


def _announcement(settings: Settings, most_trials: int) -> str:
    least, most = 2 * LEAST_ROUNDS, 2 * settings.most_rounds
    within = "" if settings.budget_s is None else f", within {settings.budget_s:g} s"
    return (
        f"making 1 launch to find what is slow, then {least + 1} to {most + 1} launches for each setting "
        f"that a finding names: at most {1 + most_trials * (most + 1) + most} launches{within}; "
        "they write no checkpoint and join no tracker"
    )


class _Search:
    def __init__(
        self, tuning: Tuning, launches: Launches, allow_numerics: bool, tell: Callable[[str], None]
    ) -> None:
        self._tuning, self._launches, self._tell = tuning, launches, tell
        self._allow_numerics = allow_numerics
        self._kept: dict[str, Value] = {}
        self._proposed: list[Proposal] = []

    def run(self, most_trials: int) -> None:
        tuning, launches = self._tuning, self._launches
        recording = launches.record({})
        if recording.run is None:
            tuning.problem = recording.problem
            return
        self._look_at(recording.run)
        while (waiting := self._untried()) and not launches.interrupted:
            if len(tuning.trials) >= most_trials or not launches.has_time_to_measure:
                limit = "--max-trials" if len(tuning.trials) >= most_trials else "--budget"
                tuning.notes.append(f"{_listed(waiting)} not tried. Give a larger `{limit}`.")
                break
            self._tell(f"trial {len(tuning.trials) + 1}: {waiting[0]}, for {waiting[0].finding['id']}")
            self._try(waiting)
        if numerics := [one for one in self._proposed if one.changes_numerics and not self._allow_numerics]:
            tuning.notes.append(
                f"{_listed(numerics)} not tried: give `--allow-numerics` to accept other rounding."
            )
        if len(tuning.kept) > 1 and launches.has_time_to_measure and not launches.interrupted:
            self._tell(f"measuring the {plural(len(self._kept), 'kept setting')} together")
            together = launches.measure({}, self._kept, still_to_come=0)
            if (
                together.after.ratio_high is not None
                or together.after.problem
                or together.training == DIFFERS
            ):
                tuning.overall = together

    def _look_at(self, run: Loaded) -> None:
        self._tuning.findings_left = records(run.findings())
        self._proposed = proposals(run)

    def _untried(self) -> list[Proposal]:
        """A setting is tried again only if it won, and the same finding now asks for another value."""

        def rules_out(trial: Trial, one: Proposal) -> bool:
            earlier = trial.proposal
            goes_further = earlier.finding["id"] == one.finding["id"] and earlier.value != one.value
            return earlier.setting == one.setting and not (trial.outcome == Outcome.KEPT and goes_further)

        waiting: dict[str, Proposal] = {}
        for one in self._proposed:
            is_allowed = self._allow_numerics or not one.changes_numerics
            if is_allowed and not any(rules_out(trial, one) for trial in self._tuning.trials):
                waiting.setdefault(one.setting, one)
        return list(waiting.values())

    def _try(self, waiting: list[Proposal]) -> None:
        """The recording shows whether the setting takes effect and, if it wins, what is slow next."""
        proposal, tuning, launches = waiting[0], self._tuning, self._launches
        values = self._kept | {proposal.setting: proposal.value}
        recording = launches.record(values)
        effects = [effect for effect in recording.effects if effect.setting == proposal.setting]
        applied = [effect for effect in effects if not effect.refused]
        run = recording.run
        if launches.interrupted:
            trial = Trial(proposal, Outcome.INTERRUPTED)
        elif run is None or not has_traces(run):
            trial = Trial(proposal, Outcome.FAILED, recording.problem or "It left no trace.")
        elif not applied:
            why = effects[0].text if effects else "the job already has it, or does not use what it changes"
            trial = Trial(proposal, Outcome.NO_EFFECT, f"It changed nothing: {why}.")
        else:
            findings_after = {one.finding["id"] for one in waiting} - {proposal.finding["id"]}
            last_comparison = bool(findings_after or tuning.kept)
            measured = launches.measure(self._kept, values, len(findings_after) + last_comparison)
            edits = edits_for(applied, frameworks(job_of(run)))
            trial = Trial(proposal, _outcome(measured, launches.interrupted), measured=measured, edits=edits)
        tuning.trials.append(trial)
        self._tell(f"{proposal}: {trial.outcome.words}")
        if trial.outcome == Outcome.KEPT:
            assert run is not None
            tuning.overall = None if self._kept else trial.measured
            self._kept, tuning.findings_left = values, []
            if not launches.interrupted:
                self._look_at(run)


def _outcome(measured: Measured, interrupted: bool) -> Outcome:
    result = measured.after
    if result.is_win:
        return Outcome.KEPT
    if result.problem or measured.before.problem:
        return Outcome.FAILED
    if result.training == DIFFERS:
        return Outcome.CHANGES_TRAINING
    if interrupted:
        return Outcome.INTERRUPTED
    if result.speed == FASTER:
        return Outcome.UNVERIFIED
    return Outcome.UNCLEAR if result.speed == UNCLEAR else Outcome.NO_GAIN


def _listed(proposed: list[Proposal]) -> str:
    names = list(dict.fromkeys(f"`{one}`" for one in proposed))
    return f"{', '.join(names)} {'was' if len(names) == 1 else 'were'}"
