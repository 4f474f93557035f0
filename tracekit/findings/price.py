"""What fixing each suspect would save, by replay where that can tell."""

import math
from collections.abc import Callable
from dataclasses import replace
from itertools import combinations
from typing import NamedTuple

from tracekit.findings.finding import Basis
from tracekit.findings.noise import MIN_SAVING_SHARE
from tracekit.findings.remedy import sentences
from tracekit.findings.settings import with_best_setting
from tracekit.findings.suspect import Suspect
from tracekit.job.counted_steps import mean_step_ns
from tracekit.job.job import Job
from tracekit.replay.simulate import Edit, Replay
from tracekit.replay.whatif import is_reliable

_MOST_PAIRED = 3  # each pair costs a replay, so only the largest suspects are tried in pairs
_TOO_LARGE_TO_CLEAR = 0.15  # of the step: a ceiling this high is reported even if replay finds no gain
WEIGHT_OF_ESTIMATE = 1 / 3  # in the order: its speed-up is assumed, so it leads only by a wide margin
_NOTICEABLY_MORE = 1.05  # a saving within this factor of the time that is named reads as the same figure
_NOTICEABLY_LESS = 0.85
_WHY_LESS = "The step shrinks by less than the time named, because other work then sets the pace."
_ONLY_LATER = "Alone, this fix gains little: the saving is for after the findings above are fixed."


class _Lengths(NamedTuple):
    step_ns: float  # the mean step
    slowest_ns: float  # that of the rank for which it is longest


def priced(job: Job, suspects: list[Suspect], load_replay: Callable[[], Replay]) -> list[Suspect]:
    """The suspects that are worth fixing, with their savings, the largest first."""
    replay = load_replay() if any(suspect.repair or suspect.settings for suspect in suspects) else None
    if replay and not is_reliable(replay):
        replay = None
    if replay:
        suspects = [one for suspect in suspects for one in with_best_setting(suspect, replay)]
    prices = _Prices(replay, min_saving_ns=MIN_SAVING_SHARE * mean_step_ns(job))
    measured = [suspect for suspect in suspects if suspect.basis != Basis.ESTIMATE]
    estimates = [suspect for suspect in suspects if suspect.basis == Basis.ESTIMATE]

    found = prices.worth_fixing(measured) or prices.best_pair(measured)
    if not found:
        ceilings = [suspect for suspect in measured if suspect.basis == Basis.BOUND]
        large = [one for one in ceilings if one.bound_ns >= _TOO_LARGE_TO_CLEAR * mean_step_ns(job)]
        found = [_with_saving(suspect, suspect.bound_ns) for suspect in large]
    return _largest_first(found + prices.worth_fixing(estimates)) + _largest_first(prices.for_later)


class _Prices:
    """Replays each repair alone and on top of those accepted before it, and takes the smaller saving."""

    def __init__(self, replay: Replay | None, min_saving_ns: float) -> None:
        self._replay, self._min_saving_ns = replay, min_saving_ns
        self._accepted: Edit | None = None
        self._after_accepted = _Lengths(0, 0)
        # Faster kernels gain nothing while the GPU waits for the CPU, but they are the next thing to fix.
        self.for_later: list[Suspect] = []

    def worth_fixing(self, suspects: list[Suspect]) -> list[Suspect]:
        return [finding for finding in map(self._price, suspects) if finding]

    def _price(self, suspect: Suspect) -> Suspect | None:
        least_ns = max(self._min_saving_ns, suspect.least_ns)
        if not (self._replay and suspect.repair):
            ceiling = replace(suspect, basis=Basis.BOUND) if suspect.basis == Basis.REPLAY else suspect
            return _with_saving(ceiling, suspect.bound_ns) if suspect.bound_ns >= least_ns else None

        alone = suspect.repair(self._replay)
        after = _lengths(self._replay, alone)
        saving_ns = _saving_ns(suspect, _lengths(self._replay), after)
        is_estimate = suspect.basis == Basis.ESTIMATE
        if is_estimate and saving_ns >= least_ns:  # An assumed speed-up takes nothing from other findings.
            return _with_saving(suspect, saving_ns)
        edit = alone * self._accepted if self._accepted else alone
        if self._accepted and (is_estimate or saving_ns >= least_ns):
            after = _lengths(self._replay, edit)
            on_top_ns = _saving_ns(suspect, self._after_accepted, after)
            saving_ns = on_top_ns if is_estimate else min(saving_ns, on_top_ns)
        if saving_ns < least_ns:
            return None
        if is_estimate:
            later = replace(suspect, evidence=sentences(suspect.evidence, _ONLY_LATER))
            self.for_later.append(_with_saving(later, saving_ns))
            return None
        self._accepted, self._after_accepted = edit, after
        return _with_saving(suspect, saving_ns)

    def best_pair(self, suspects: list[Suspect]) -> list[Suspect]:
        """Two faults can limit the step at once, so that repairing either alone gains nothing."""
        if not (replay := self._replay):
            return []
        large = [suspect for suspect in suspects if suspect.bound_ns >= suspect.least_ns]
        largest = sorted(large, key=lambda suspect: -suspect.bound_ns)[:_MOST_PAIRED]
        repairs = [(suspect, suspect.repair(replay)) for suspect in largest if suspect.repair]
        pairs = [
            (replay.baseline_ns - replay.run(edit * other_edit).step_ns, suspect, other)
            for (suspect, edit), (other, other_edit) in combinations(repairs, 2)
        ]
        if not pairs:
            return []
        saving_ns, suspect, other = max(pairs, key=lambda pair: pair[0])
        second = f"The saving needs a second fix as well, of `{other.kind}`."
        both = replace(
            suspect,
            evidence=sentences(suspect.evidence, second, f"{other.title}."),
            advice=sentences(suspect.advice, other.advice),
            why_more="it counts both fixes",
            basis=Basis.REPLAY if suspect.basis == other.basis == Basis.REPLAY else Basis.BOUND,
        )
        return [_with_saving(both, saving_ns)] if saving_ns >= self._min_saving_ns else []


def _lengths(replay: Replay, edit: Edit | None = None) -> _Lengths:
    if edit is None:
        return _Lengths(replay.baseline_ns, replay.slowest_baseline_ns)
    outcome = replay.run(edit)
    return _Lengths(outcome.step_ns, outcome.slowest_ns)


def _saving_ns(suspect: Suspect, before: _Lengths, after: _Lengths) -> float:
    # A save ends a step. If it ends the window, the others' wait for it falls after the recording, and only
    # the rank that saves shows its cost.
    is_save = "checkpoint" in (suspect.kind, suspect.cause)
    saving_ns = before.slowest_ns - after.slowest_ns if is_save else before.step_ns - after.step_ns
    return saving_ns if suspect.basis == Basis.REPLAY else min(saving_ns, suspect.bound_ns)


def _with_saving(suspect: Suspect, saving_ns: float) -> Suspect:
    exceeds_named = saving_ns > _NOTICEABLY_MORE * suspect.named_ns
    why = f"A fix can save more than the time named, because {suspect.why_more}." if exceeds_named else ""
    if suspect.removes_named and saving_ns < _NOTICEABLY_LESS * suspect.named_ns:
        why = _WHY_LESS
    return replace(suspect, saving_ns=saving_ns, evidence=sentences(suspect.evidence, why))


def _largest_first(found: list[Suspect]) -> list[Suspect]:
    """By saving, but a less certain saving follows a more certain one for a fault that costs more.

    That is a ceiling beside a replayed setting, and an estimate beside a cost that was measured.
    """
    with_a_setting = [one for one in found if one.settings and one.basis == Basis.REPLAY]
    measured = [one for one in found if one.basis != Basis.ESTIMATE and math.isfinite(one.named_ns)]

    def place(one: Suspect) -> tuple[float, bool, float]:
        weighed_ns, ahead = one.saving_ns, []
        if one.basis == Basis.ESTIMATE:
            weighed_ns *= WEIGHT_OF_ESTIMATE
            ahead = [rival for rival in measured if rival.named_ns > weighed_ns]
        elif one.basis == Basis.BOUND:
            ahead = [rival for rival in with_a_setting if rival.bound_ns > weighed_ns]
        return -min([weighed_ns, *(rival.saving_ns for rival in ahead)]), bool(ahead), -one.saving_ns

    return sorted(found, key=place)
