"""Running totals of where a rank's wall time goes. They are kept step by step, so merged rows lose nothing.

Calls such as `Trainer.evaluate` are timed. What a step takes beyond those and beyond the usual step goes to
the profiler if one ran, to evaluation if `model.eval()` was called, and to stalls if it is long.
"""

from __future__ import annotations

import copy
import statistics
from collections import Counter, deque
from typing import Any, NamedTuple

from tracekit_collectors.protocol.step_log import SHORTEST_STALL_SECONDS, WARM_UP_STEPS, is_stall
from tracekit_collectors.steps.activities import Spent

USUAL_OF_STEPS = 9  # The usual step is the median of this many, which follows a slowdown within five.
FEWEST_FOR_USUAL = 5
MOST_WAITING = 1000  # steps that wait for the usual step to be known, as under a long window

_NOTHING = Spent()


class _Step(NamedTuple):
    number: int
    steps: int  # Steps that ended unannounced come with the next one that was.
    seconds: float  # less the timed evaluation, generation and checkpoints
    timed: Spent
    profiled: bool
    evaluated: bool


class WallClock:
    """Times are by `time.perf_counter`. The part `training` is what the others leave."""

    def __init__(self, began_at: float) -> None:
        self.on_accelerator = False
        self._began_at = self._until = began_at
        self._spent = self._before_first_step = _NOTHING
        self._steps, self._number = 0, -1
        self._seconds: dict[str, float] = {}
        self._counts: Counter[str] = Counter()  # of the steps that held each part
        self._recent: deque[_Step] = deque(maxlen=USUAL_OF_STEPS)
        self._waiting: list[_Step] = []

    def step_ended(
        self, number: int, ended_at: float, spent: Spent, *, profiled: bool, evaluated: bool
    ) -> None:
        """`spent` is the total since the process began."""
        timed = _NOTHING if spent is self._spent else self._timed_since_last_step(spent)
        seconds = ended_at - self._until - timed.evaluation - timed.generation - timed.checkpoints
        count = max(number - self._number, 1)  # The numbers may start over.
        self._until, self._spent, self._number = ended_at, spent, number
        is_first = not self._steps
        self._steps += count
        if is_first:
            self._before_first_step = timed
            self._add_untrained("start_up", seconds, timed)
            return
        step = _Step(number, count, seconds, timed, profiled, evaluated)
        if not profiled:
            self._recent.append(step)
        is_plain = timed is _NOTHING and not (profiled or evaluated) and seconds < SHORTEST_STALL_SECONDS
        if not is_plain:
            self._waiting.append(step)
        if self._waiting and (len(self._recent) >= FEWEST_FOR_USUAL or len(self._waiting) >= MOST_WAITING):
            self._settle()

    def totals(
        self, now: float, spent: Spent, *, ended: bool, evaluated_until: float | None
    ) -> dict[str, Any]:
        """For the heartbeat. `evaluated_until` is how far a `model.eval()` since the last step reaches."""
        final = copy.copy(self)
        final._seconds, final._counts = dict(self._seconds), self._counts.copy()
        final._settle()
        timed = self._timed_since_last_step(spent)
        rest = now - self._until - timed.evaluation - timed.generation - timed.checkpoints
        if self._steps and evaluated_until is not None and self._infers_evaluation(timed):
            inferred = min(max(evaluated_until - self._until - timed.checkpoints, 0.0), rest)
            timed, rest = timed.plus("evaluation", inferred), rest - inferred
        part: str | None
        if not self._steps:
            part = "start_up"
        elif ended:
            part = "shutdown"
        else:
            part = "stalls" if is_stall(rest, self._usual_seconds(rest), self.on_accelerator) else None
        final._add_untrained(part, rest, timed)
        return {
            "elapsed_s": now - self._began_at,
            "steps": self._steps,
            "seconds": final._seconds,
            "counts": final._counts,
            "before_first_step": (self._before_first_step if self._steps else timed)._asdict(),
        }

    def _timed_since_last_step(self, spent: Spent) -> Spent:
        return Spent._make(now - before for now, before in zip(spent, self._spent))  # noqa: B905

    def _add_untrained(self, part: str | None, seconds: float, timed: Spent) -> None:
        """Time before the first step's end or after the last one's. Nothing in it recurs."""
        for name, amount in ((part, seconds), *timed._replace(epoch_start=0.0)._asdict().items()):
            if name is not None and amount > 0:
                self._seconds[name] = self._seconds.get(name, 0.0) + amount

    def _settle(self) -> None:
        waiting, self._waiting = self._waiting, []
        for step in waiting:
            self._split(step)

    def _split(self, step: _Step) -> None:
        usual = self._usual_seconds(step.seconds / step.steps) * step.steps
        excess = max(step.seconds - usual, 0.0)
        # An epoch's first batch counts only as far as it makes its step longer than the usual one.
        parts = step.timed._replace(epoch_start=min(step.timed.epoch_start, excess))._asdict()
        excess -= parts["epoch_start"]
        if step.evaluated and self._infers_evaluation(step.timed):
            parts["evaluation"] = excess
        elif step.profiled:
            parts["profiling"] = excess
        elif is_stall(usual + excess, usual, self.on_accelerator):
            parts["start_up" if step.number <= WARM_UP_STEPS else "stalls"] = excess
        for name, seconds in parts.items():
            if seconds > 0:
                self._seconds[name] = self._seconds.get(name, 0.0) + seconds
                self._counts[name] += 1

    def _usual_seconds(self, otherwise: float) -> float:
        return statistics.median_low([step.seconds / step.steps for step in self._recent] or [otherwise])

    def _infers_evaluation(self, timed: Spent) -> bool:
        """Not where a timed call explains the `eval()`, nor where most steps call it, as on a teacher."""
        is_rare = 2 * sum(step.evaluated for step in self._recent) <= len(self._recent)
        return is_rare and not (timed.evaluation or timed.generation)
