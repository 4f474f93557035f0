"""Splits the training thread's time into the coarse parts of a step, by the host's clock alone.

The forward pass has no call of its own that is cheap to wrap. It is taken to be the time that leads up to a
backward pass, since the last batch, update, checkpoint or backward pass.
"""

from __future__ import annotations

from time import perf_counter

PARTS = ("data", "forward", "backward", "optimizer", "checkpoint")
_DATA, _FORWARD, _BACKWARD, _OPTIMIZER, _CHECKPOINT, _OTHER = range(len(PARTS) + 1)
# A pipeline schedule is not among these: its time goes to the passes inside it.
_PART_OF_CALL = {
    "data": _DATA,
    "forward": _FORWARD,
    "backward": _BACKWARD,
    "grad": _BACKWARD,
    "optimizer": _OPTIMIZER,
    "checkpoint": _CHECKPOINT,
}


class StepParts:
    """Only the training thread calls `enter` and `leave`."""

    def __init__(self) -> None:
        self.calls = 0  # While this grows, the rank is getting on, even if no step ends.
        self.evaluating = False  # from `model.eval()` until the next backward pass
        self.evaluated = False  # in the step now running
        self._open = [_OTHER]
        self._seconds = [0.0] * (_OTHER + 1)
        self._since = perf_counter()

    @property
    def saving(self) -> bool:
        return _CHECKPOINT in self._open

    @property
    def evaluated_until(self) -> float | None:
        """If `model.eval()` was called since the last step: the time of the last batch or other call."""
        return self._since if self.evaluated and self.evaluating else None

    def enter(self, kind: str) -> None:
        now = perf_counter()
        part, ending = _PART_OF_CALL.get(kind, _OTHER), self._open[-1]
        if part == _BACKWARD:
            self.evaluating = False
            if ending in (_OTHER, _OPTIMIZER):  # Lightning runs both passes in the optimizer's closure.
                ending = _FORWARD
        self._seconds[ending] += now - self._since
        self._since = now
        self._open.append(part)
        self.calls += 1

    def leave(self, _returned: bool = True) -> None:
        now = perf_counter()
        self._seconds[self._open.pop()] += now - self._since
        self._since = now

    def evaluation_began(self) -> None:
        self.evaluating = self.evaluated = True

    def take(self, now: float) -> tuple[list[float], bool]:
        """Ends a step. Returns the seconds of PARTS and of the rest, and whether it called `model.eval()`."""
        seconds, evaluated = self._seconds, self.evaluated
        seconds[self._open[-1]] += now - self._since
        self._seconds, self.evaluated, self._since = [0.0] * (_OTHER + 1), False, now
        return seconds, evaluated
