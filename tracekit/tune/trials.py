"""What `tune` tries, and what it learns."""

import math
from dataclasses import dataclass, field, replace
from enum import Enum
from typing import Any

from tracekit.bench.intervals import Ratio
from tracekit.bench.results import Result
from tracekit.findings.setting import SETTINGS, Value
from tracekit.loaded import Loaded, has_traces
from tracekit.report.json_values import records


@dataclass(frozen=True)
class Proposal:
    """One setting of a finding's fix."""

    setting: str
    value: Value
    finding: dict[str, Any]  # its row of the table
    predicted_share: float | None  # of the step, for the finding's whole fix

    def __str__(self) -> str:
        return f"{self.setting} unset" if self.value is None else f"{self.setting}={self.value}"

    @property
    def changes_numerics(self) -> bool:
        return SETTINGS[self.setting].changes_numerics


def proposals(run: Loaded) -> list[Proposal]:
    """The most promising first."""
    step_us = float(run.ledger()["step_us"].mean()) if has_traces(run) else None
    return [
        Proposal(fix["setting"], fix["value"], finding, _share(finding["saving_us"], step_us))
        for finding in records(run.findings())
        for fix in finding["fix"]
        if "setting" in fix
    ]


def _share(saving_us: float | None, step_us: float | None) -> float | None:
    return min(saving_us / step_us, 1) if saving_us and step_us else None


@dataclass(frozen=True)
class Edit:
    """A change that the user makes to get what a trial measured."""

    setting: str
    value: Value
    text: str
    file: str | None = None  # None for the command's environment, or a framework's own setting
    line: int | None = None
    source: str = ""  # that line


class Outcome(Enum):
    KEPT = "kept"
    NO_GAIN = "no_gain"
    UNCLEAR = "unclear"  # The launches scatter too much to tell.
    CHANGES_TRAINING = "changes_training"
    UNVERIFIED = "unverified"  # It is faster, but its training could not be compared.
    NO_EFFECT = "no_effect"
    FAILED = "failed"
    INTERRUPTED = "interrupted"

    @property
    def words(self) -> str:
        return self.value.replace("_", " ")


@dataclass(frozen=True)
class Measured:
    """A job with changed settings beside the job without them."""

    before: Result
    after: Result
    other_draws: bool  # The change gives the dataset other random numbers, which both sides were kept from.

    @property
    def training(self) -> str:
        return "close" if self.other_draws and self.after.training == "same" else self.after.training


@dataclass(frozen=True)
class Trial:
    proposal: Proposal
    outcome: Outcome
    note: str = ""
    measured: Measured | None = None  # on top of the settings that were kept before it
    edits: tuple[Edit, ...] = ()

    def __str__(self) -> str:
        """With the value that the job really got."""
        return str(replace(self.proposal, value=self.value))

    @property
    def value(self) -> Value:
        return next((edit.value for edit in self.edits), self.proposal.value)


@dataclass
class Tuning:
    """It is complete after every trial, so that an interrupted run can be reported."""

    command: list[str]  # without secrets
    trials: list[Trial] = field(default_factory=list)
    overall: Measured | None = None  # all kept settings beside the job as it is
    findings_left: list[dict[str, Any]] = field(default_factory=list)  # of the latest recording
    notes: list[str] = field(default_factory=list)
    problem: str | None = None  # why the job could not be recorded
    interrupted: bool = False
    launches: int = 0
    seconds: float = 0

    @property
    def kept(self) -> list[Trial]:
        return [trial for trial in self.trials if trial.outcome == Outcome.KEPT]

    @property
    def ratio(self) -> Ratio | None:
        """The step with all kept settings over the step without. None if that is not known to be a gain."""
        if self.overall:
            return self.overall.after.step if self.overall.after.is_win else None
        if self.problem:
            return None
        steps = [trial.measured.after.step for trial in self.kept if trial.measured]
        # Each was measured on top of the earlier ones, so the ratios multiply. Their intervals do not.
        product = math.prod(step.value for step in steps if step)
        return Ratio(float(product), None, None)

    @property
    def edits(self) -> list[Edit]:
        """A setting that was raised twice has only its last value."""
        latest = {trial.proposal.setting: trial for trial in self.kept}
        return [edit for trial in latest.values() for edit in trial.edits]
