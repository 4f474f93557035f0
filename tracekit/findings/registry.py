"""All rules, and the weighing that turns what they suspect into findings."""

from collections.abc import Callable
from dataclasses import replace
from itertools import combinations
from typing import Any

import numpy as np
import pandas as pd

from tracekit.analysis.excess import NAMED_FAULTS
from tracekit.analysis.job import Job
from tracekit.analysis.quality import cannot_tell
from tracekit.analysis.steps import mean_step_ns
from tracekit.findings import (
    checkpoint,
    data_loading,
    device_gaps,
    exposed_comm,
    gc_pause,
    host_bound,
    host_sync,
    pipeline_bubble,
    slow_kernel,
    slow_link,
    small_collectives,
    stage_imbalance,
    straggler,
)
from tracekit.findings.suspect import SMALLEST_SHARE, Suspect
from tracekit.model.columns import Array
from tracekit.model.table import Table
from tracekit.replay.simulate import Edit, Replay
from tracekit.replay.whatif import is_reliable

_PAIRED = 3

# Causes stand before their symptoms: each rule is credited only with what those above it leave.
RULES: tuple[Callable[[Job], list[Suspect]], ...] = (
    straggler.find,
    slow_link.find,
    checkpoint.find,
    gc_pause.find,
    data_loading.find,
    stage_imbalance.find,
    small_collectives.find,
    host_sync.find,
    slow_kernel.find,
    host_bound.find,
    exposed_comm.find,
    device_gaps.find,
    pipeline_bubble.find,
)

FINDINGS = Table(
    "findings",
    "What is worth fixing, the largest saving first. Savings under 3% of the step are left out.",
    {
        "kind": "The kind of fault.",
        "cause": "For a straggler, the kind that the fault would have on all ranks; else the same as `kind`.",
        "ranks": "The ranks that have it, most to blame first.",
        "saving_us": "By how much the mean step would shrink.",
        "saving_basis": "`replay`; or `bound`, where only an upper limit is known.",
        "title": "The finding in a sentence.",
        "evidence": "The numbers behind it.",
        "advice": "What to do.",
    },
    "Nothing would save 3% of the step, or events are missing so that the traces cannot tell.",
)


def findings(job: Job, load_replay: Callable[[], Replay]) -> pd.DataFrame:
    if cannot_tell(job):
        return FINDINGS.frame()
    suspects = [
        straggler.if_others_wait(job, suspect) if suspect.kind in NAMED_FAULTS else suspect
        for rule in RULES
        for suspect in rule(job)
    ]
    replay = load_replay() if any(suspect.repair for suspect in suspects) else None
    scales = _Scales(replay) if replay and is_reliable(replay) else None
    smallest, rows = SMALLEST_SHARE * mean_step_ns(job), []
    unmodelled = 0.0  # what causes that replay cannot take out may account for in their symptoms
    for suspect in suspects:
        saving, exact = suspect.bound_ns, False
        if scales and suspect.repair:
            saving, exact = scales.weigh(suspect, suspect.repair(scales.replay), smallest), suspect.exact
            saving -= unmodelled
        saving = saving if exact else min(saving, suspect.bound_ns)
        if saving >= smallest:
            rows.append(_row(suspect, saving, exact))
            unmodelled += 0 if suspect.repair else saving
    if scales and not rows:
        rows = _only_together(scales.replay, suspects, smallest)
    if not rows:  # no all-clear where replay cannot vouch for a large part of the step
        rows = [
            _row(one, one.bound_ns, False)
            for one in suspects
            if not one.exact and one.bound_ns >= 5 * smallest
        ]
    return FINDINGS.frame(sorted(rows, key=lambda row: -row["saving_ns"]))


def _row(suspect: Suspect, saving: float, exact: bool) -> dict[str, Any]:
    basis = "replay" if exact else "bound"
    return vars(suspect) | {
        "cause": suspect.cause or suspect.kind,
        "saving_ns": saving,
        "saving_basis": basis,
    }


def _only_together(replay: Replay, suspects: list[Suspect], smallest: float) -> list[dict[str, Any]]:
    """Two faults can limit the step at once, so that repairing either alone gains nothing."""
    largest = sorted(suspects, key=lambda suspect: -suspect.bound_ns)
    repairs = [(suspect, suspect.repair(replay)) for suspect in largest[:_PAIRED] if suspect.repair]
    pairs = [
        (replay.baseline_ns - replay.run(edit * other_edit).step_ns, suspect, other)
        for (suspect, edit), (other, other_edit) in combinations(repairs, 2)
    ]
    if not pairs:
        return []
    saving, suspect, other = max(pairs, key=lambda pair: pair[0])
    evidence = f"{suspect.evidence} The saving needs a second fix as well, of {other.kind}. {other.title}."
    both = replace(suspect, evidence=evidence, advice=f"{suspect.advice} Also: {other.advice}")
    return [_row(both, saving, suspect.exact and other.exact)] if saving >= smallest else []


class _Scales:
    """Weighs each repair alone and on top of those accepted before it, and takes the smaller saving."""

    def __init__(self, replay: Replay) -> None:
        self.replay = replay
        self._accepted: Edit | None = None
        self._unchanged = self._so_far = self._steps(None)

    def _steps(self, edit: Edit | None) -> Array:
        outcome = self.replay.run(edit)
        return np.array([outcome.step_ns, outcome.slowest_ns])

    def weigh(self, suspect: Suspect, edit: Edit, smallest: float) -> float:
        # A save ends a step. If it ends the window, the others' wait for it falls after the recording, and
        # only the rank that saves shows its cost.
        measure = int("checkpoint" in (suspect.kind, suspect.cause))
        steps = self._steps(edit)
        saving = (self._unchanged - steps)[measure]
        if self._accepted and saving >= smallest:
            edit = edit * self._accepted
            steps = self._steps(edit)
            saving = min(saving, (self._so_far - steps)[measure])
        if saving >= smallest:
            self._accepted, self._so_far = edit, steps
        return float(saving)
