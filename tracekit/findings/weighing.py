"""What each suspect is worth, by replay where that can tell."""

from collections import Counter
from collections.abc import Callable
from dataclasses import replace
from functools import reduce
from itertools import combinations
from operator import mul
from typing import Any

from tracekit.findings.remedy import sentences
from tracekit.findings.settings import settled
from tracekit.findings.suspect import SMALLEST_SHARE, Basis, Suspect
from tracekit.job.counted_steps import mean_step_ns
from tracekit.job.job import Job
from tracekit.replay.simulate import Edit, Outcome, Replay
from tracekit.replay.whatif import is_reliable

Row = dict[str, Any]

_MOST_PAIRED = 3  # each pair costs a replay, so only the largest suspects are tried in pairs
_TOO_LARGE_TO_CLEAR = 0.15  # of the step: a ceiling this high is reported even if replay finds no gain
_MOSTLY = 0.5
_WEIGHT_OF_ESTIMATE = 1 / 3  # in the order: its speed-up is assumed, so it leads only by a wide margin
_NOTICEABLY_MORE = 1.05  # a saving within this factor of the time that is named reads as the same figure


def weighed(job: Job, suspects: list[Suspect], load_replay: Callable[[], Replay]) -> list[Row]:
    """A row for each suspect that is worth fixing: the largest saving first."""
    replay = load_replay() if any(suspect.repair or suspect.settings for suspect in suspects) else None
    if replay and not is_reliable(replay):
        replay = None
    if replay:
        suspects = [one for suspect in suspects for one in settled(suspect, replay)]
    step_ns = mean_step_ns(job)
    smallest_ns = SMALLEST_SHARE * step_ns
    measured = [suspect for suspect in suspects if suspect.basis != Basis.ESTIMATE]

    rows = _one_after_another(measured, replay, smallest_ns)
    if replay and not rows:
        rows = _only_together(measured, replay, smallest_ns)
    if not rows:
        ceilings = [suspect for suspect in measured if suspect.basis == Basis.BOUND]
        large = [suspect for suspect in ceilings if suspect.bound_ns >= _TOO_LARGE_TO_CLEAR * step_ns]
        rows = [_row(suspect, suspect.bound_ns, Basis.BOUND) for suspect in large]

    estimates, for_later = [], []
    for suspect in suspects:
        if suspect.basis == Basis.ESTIMATE:
            alone = _one_after_another([suspect], replay, smallest_ns)
            estimates += alone
            for_later += [] if alone else _once_fixed(rows, suspect, replay, smallest_ns)
    return _largest_first(rows + estimates) + _largest_first(for_later)


def _largest_first(rows: list[Row]) -> list[Row]:
    """A ceiling overstates its fix, so it follows a replayed setting for a fault with a higher ceiling."""
    with_a_setting = [row for row in rows if row["settings"] and row["saving_basis"] == Basis.REPLAY.value]

    def place(row: Row) -> tuple[float, bool, float]:
        rivals = with_a_setting if row["saving_basis"] == Basis.BOUND.value else []
        ahead_ns = [rival["saving_ns"] for rival in rivals if rival["bound_ns"] > row["saving_ns"]]
        weight = _WEIGHT_OF_ESTIMATE if row["saving_basis"] == Basis.ESTIMATE.value else 1
        return -min([weight * row["saving_ns"], *ahead_ns]), bool(ahead_ns), -row["saving_ns"]

    return sorted(rows, key=place)


def _one_after_another(suspects: list[Suspect], replay: Replay | None, smallest_ns: float) -> list[Row]:
    """Credits each suspect only with what those before it leave, so that a symptom gives way to its cause."""
    repairs = _Repairs(replay) if replay else None
    rows = []
    unmodelled_ns = 0.0  # the savings of causes that replay cannot take out of their symptoms
    explained_ns: Counter[str] = Counter()  # by kind of symptom
    for suspect in suspects:
        if explained_ns[suspect.kind] > _MOSTLY * suspect.named_ns:
            continue  # Its title would describe the cause once more.
        suspect = replace(suspect, bound_ns=suspect.bound_ns - explained_ns[suspect.kind])
        basis, least_ns = suspect.basis, max(smallest_ns, suspect.least_ns)
        if repairs and suspect.repair:
            saving_ns = repairs.weigh(suspect, suspect.repair(repairs.replay), least_ns) - unmodelled_ns
        else:
            saving_ns = suspect.bound_ns
            basis = Basis.BOUND if basis == Basis.REPLAY else basis
        if basis != Basis.REPLAY:
            saving_ns = min(saving_ns, suspect.bound_ns)
        if saving_ns >= least_ns:
            rows.append(_row(suspect, saving_ns, basis))
            unmodelled_ns += 0 if suspect.repair else saving_ns
            explained_ns.update(dict.fromkeys(suspect.symptoms, round(saving_ns)))
    return rows


def _once_fixed(found: list[Row], suspect: Suspect, replay: Replay | None, smallest_ns: float) -> list[Row]:
    """Faster kernels gain nothing while the GPU waits for the CPU, but they are the next thing to fix."""
    edits = [row["repair"](replay) for row in found if replay and row["repair"]]
    if not (replay and suspect.repair and edits):
        return []
    fixed = reduce(mul, edits)
    saving_ns = replay.run(fixed).step_ns - replay.run(fixed * suspect.repair(replay)).step_ns
    saving_ns = min(saving_ns, suspect.bound_ns)
    caveat = "Alone, this fix gains little: the saving is for after the findings above are fixed."
    later = replace(suspect, evidence=sentences(suspect.evidence, caveat))
    return [_row(later, saving_ns, suspect.basis)] if saving_ns >= smallest_ns else []


def _row(suspect: Suspect, saving_ns: float, basis: Basis) -> Row:
    evidence = suspect.evidence
    if saving_ns > _NOTICEABLY_MORE * suspect.named_ns:
        evidence = sentences(
            evidence, f"A fix can save more than the time named, because {suspect.why_more}."
        )
    return vars(suspect) | {
        "cause": suspect.cause or suspect.kind,
        "evidence": evidence,
        "sites": [one.as_output() for one in suspect.sites],
        "saving_ns": saving_ns,
        "saving_basis": basis.value,
    }


def _only_together(suspects: list[Suspect], replay: Replay, smallest_ns: float) -> list[Row]:
    """Two faults can limit the step at once, so that repairing either alone gains nothing."""
    suspects = [suspect for suspect in suspects if suspect.bound_ns >= suspect.least_ns]
    largest = sorted(suspects, key=lambda suspect: -suspect.bound_ns)[:_MOST_PAIRED]
    repairs = [(suspect, suspect.repair(replay)) for suspect in largest if suspect.repair]
    pairs = [
        (replay.baseline_ns - replay.run(edit * other_edit).step_ns, suspect, other)
        for (suspect, edit), (other, other_edit) in combinations(repairs, 2)
    ]
    if not pairs:
        return []
    saving_ns, suspect, other = max(pairs, key=lambda pair: pair[0])
    both = replace(
        suspect,
        evidence=sentences(
            suspect.evidence, f"The saving needs a second fix as well, of `{other.kind}`.", f"{other.title}."
        ),
        advice=sentences(suspect.advice, other.advice),
        why_more="it counts both fixes",
    )
    basis = Basis.REPLAY if suspect.basis == other.basis == Basis.REPLAY else Basis.BOUND
    return [_row(both, saving_ns, basis)] if saving_ns >= smallest_ns else []


class _Repairs:
    """Weighs each repair alone and on top of those accepted before it, and takes the smaller saving."""

    def __init__(self, replay: Replay) -> None:
        self.replay = replay
        self._accepted: Edit | None = None
        self._unchanged = {"mean": replay.baseline_ns, "slowest rank": replay.slowest_baseline_ns}
        self._after_accepted = self._unchanged

    def weigh(self, suspect: Suspect, edit: Edit, smallest_ns: float) -> float:
        # A save ends a step. If it ends the window, the others' wait for it falls after the recording, and
        # only the rank that saves shows its cost.
        measure = "slowest rank" if "checkpoint" in (suspect.kind, suspect.cause) else "mean"
        after = _step_lengths(self.replay.run(edit))
        saving_ns = self._unchanged[measure] - after[measure] + suspect.beyond_repair_ns
        if self._accepted and saving_ns >= smallest_ns:
            edit = edit * self._accepted
            after = _step_lengths(self.replay.run(edit))
            saving_ns = min(
                saving_ns, self._after_accepted[measure] - after[measure] + suspect.beyond_repair_ns
            )
        if saving_ns >= smallest_ns:
            self._accepted, self._after_accepted = edit, after
        return saving_ns


def _step_lengths(outcome: Outcome) -> dict[str, float]:
    return {"mean": outcome.step_ns, "slowest rank": outcome.slowest_ns}
