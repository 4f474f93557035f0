"""Decides where one iteration ends, from the calls that the job makes. Knows nothing of torch."""

from __future__ import annotations

import weakref
from collections import Counter
from typing import Any, Protocol

# An optimizer that has been stepping has fallen silent after this many passes without a step.
PATIENCE = 256
# Unless the job has accumulated more before: then the limit is this many times the most so far.
PATIENCE_FACTOR = 4
# A first update is awaited for this many passes: 8 million tokens in microbatches of 512.
LONGEST_ACCUMULATION = 16384
# More optimizer steps than this without a pass are not one update. DeepSpeed makes one per parameter group.
LONGEST_UPDATE = 1024

# Empty once `zero_grad` can tell the rule nothing more, which switches its hook off.
awaits_zero_grad = [True]


class Listener(Protocol):
    def step_ended(self) -> None: ...

    def steps_missed(self, count: int, *, inside_last_step: bool) -> None:
        """Steps turn out to have ended unannounced: inside the step that was announced last, or since."""

    def count_again(self) -> None:
        """What was counted so far was set-up, not training."""

    def weight_updates(self, optimizer: Any) -> int:
        """A number that grows whenever the optimizer's parameters are changed, by whatever means."""


class StepRule:
    """Hears the outermost calls of the training thread, each as it returns. This one ignores them all."""

    def __init__(self, listener: Listener, name: str) -> None:
        self.name = name
        self.calls: Counter[str] = Counter()
        self.has_several_optimizers = False  # that have stepped
        self._listener = listener

    def optimizer_built(self, optimizer: Any) -> None:
        pass

    def inner_optimizer_stepped(self, optimizer: Any) -> None:
        """One that another optimizer, a scaler or a backward hook drives."""

    def gradients_cleared(self) -> None:
        pass

    def returned(self, kind: str, subject: Any = None, in_closure: bool = False) -> None:
        """`kind` is optimizer, pipeline, backward, forward, or grad, which stands in for backward."""
        self.calls[kind] += 1
        if kind == "grad" and self.calls["backward"]:
            return
        if kind == "backward" and self.calls[kind] == 1 and self.calls["grad"]:
            self._forget("backward")
        self._heard("backward" if kind == "grad" else kind, subject, in_closure)

    def _heard(self, kind: str, subject: Any, in_closure: bool) -> None:
        pass

    def _forget(self, kind: str) -> None:
        pass


class Counted(StepRule):
    """`backward:2`: every second backward pass ends a step."""

    def __init__(self, listener: Listener, name: str) -> None:
        super().__init__(listener, name)
        self._kind, _, every = name.partition(":")
        self._every = int(every or 1)
        self._count = 0

    def _heard(self, kind: str, subject: Any, in_closure: bool) -> None:
        if kind == self._kind:
            self._count += 1
            if self._count % self._every == 0:
                self._listener.step_ended()

    def _forget(self, kind: str) -> None:
        if kind == self._kind:
            self._count = 0
            self._listener.count_again()


class Automatic(StepRule):
    """Ends a step when the last optimizer returns; where none steps, at each pipeline or backward pass.

    The end must be known as it happens, so "the last optimizer" is a prediction. At first it is the one
    that leaves no optimizer unused. From then on, it is the one that completes `_regular`: the optimizer
    calls that every iteration so far has made. An iteration is over for certain once a pass has run and
    either its end was announced or one of its optimizers comes round again; if it was not announced, the
    listener hears that it was missed. An optimizer's first step starts the learning afresh.
    """

    def __init__(self, listener: Listener) -> None:
        super().__init__(listener, "auto")
        self._unused: weakref.WeakSet[Any] = weakref.WeakSet()  # optimizers that have yet to step
        self._numbers: weakref.WeakKeyDictionary[Any, int] = weakref.WeakKeyDictionary()
        self._regular: set[tuple[int, int]] = set()  # Calls are (optimizer, its nth call in a row).
        self._earlier: set[tuple[int, int]] = set()  # this iteration's, before the last pass
        self._latest: set[tuple[int, int]] = set()  # and since
        self._announced = False  # whether the listener has heard of this iteration's end
        self._seen_pass = False
        self._passes = 0  # since the last optimizer step
        self._most_passes = 0
        self._gradients_unused = False  # whether `zero_grad` came before any optimizer used them
        self._updates_at_first_pass = 0
        # Set while each iteration is some backward passes and then this optimizer. Such an iteration teaches
        # the rule nothing, so it takes a short cut.
        self._sole_optimizer: weakref.ref[Any] | None = None

    def optimizer_built(self, optimizer: Any) -> None:
        if optimizer not in self._numbers:
            self._unused.add(optimizer)
            self._sole_optimizer = None
            awaits_zero_grad[:] = [True]

    def inner_optimizer_stepped(self, optimizer: Any) -> None:
        self._unused.discard(optimizer)

    def gradients_cleared(self) -> None:
        self._gradients_unused = self._passes > 0
        if self._sole_optimizer:  # No optimizer is unused, until a further one is built.
            awaits_zero_grad.clear()

    def returned(self, kind: str, subject: Any = None, in_closure: bool = False) -> None:
        sole, passes = self._sole_optimizer, self._passes
        if sole and kind == "backward" and passes < PATIENCE and self.calls[kind]:
            self.calls[kind] += 1
            self._passes += 1
        elif sole and kind == "optimizer" and 0 < passes <= self._most_passes and sole() is subject:
            self.calls[kind] += 1
            self._passes, self._gradients_unused = 0, False
            self._listener.step_ended()
        else:
            super().returned(kind, subject, in_closure)

    def _heard(self, kind: str, subject: Any, in_closure: bool) -> None:
        if kind == "optimizer":
            self._sole_optimizer = None
            self._optimizer_stepped(subject)
        elif kind != "forward":
            self._sole_optimizer = None
            self._passed(kind, in_closure)

    def _forget(self, kind: str) -> None:
        if self.name == kind:
            self._sole_optimizer = None
            self.name, self._passes = "auto", 0
            self._regular, self._earlier, self._latest = set(), set(), set()
            self._announced = False
            self._listener.count_again()

    def _passed(self, kind: str, in_closure: bool) -> None:
        if not self._seen_pass:  # Loading a checkpoint steps the optimizers once, to create their state.
            self._seen_pass = True
            self._unused.update(self._numbers)
            self._forget("optimizer")
        if kind == "pipeline":
            self._forget("backward")
        elif self.name == "pipeline":
            return
        self._passes += 1
        if self.name != kind:
            if in_closure or self._expects_optimizer():
                return
            self.name = kind
            if self._passes > 1:
                self._listener.steps_missed(self._passes - 1, inside_last_step=False)
        self._listener.step_ended()

    def _expects_optimizer(self) -> bool:
        if self.name == "optimizer":
            return self._passes <= max(PATIENCE, PATIENCE_FACTOR * self._most_passes)
        if not self._unused or self._gradients_unused or self._passes > LONGEST_ACCUMULATION:
            return False
        if self._passes % PATIENCE != 1:
            return True
        # While gradients accumulate, the weights stay as they are. If they change, the job updates them in a
        # way that we cannot see, such as by hand or in a compiled graph.
        updates = sum(map(self._listener.weight_updates, list(self._unused)))
        if self._passes == 1:
            self._updates_at_first_pass = updates
        return updates == self._updates_at_first_pass

    def _optimizer_stepped(self, optimizer: Any) -> None:
        after_pass = self._passes > 0 or not self._seen_pass or len(self._latest) > LONGEST_UPDATE
        self._most_passes = max(self._most_passes, self._passes)
        if self.name not in ("auto", "optimizer"):
            self._forget(self.name)
        self.name, self._passes, self._gradients_unused = "optimizer", 0, False
        number = self._numbers.get(optimizer)
        is_new = number is None
        if number is None:
            number = self._numbers[optimizer] = self.calls["optimizer"]
            self.has_several_optimizers = len(self._numbers) > 1
        if self._unused:
            self._unused.discard(optimizer)

        if after_pass:
            self._earlier, self._latest = self._earlier | self._latest, set()
            if self._announced:
                self._learn()
            self._announced = False
        if (number, 0) in self._earlier:
            self._listener.steps_missed(1, inside_last_step=self._announced)
            self._learn()
        if is_new:
            self._regular = set()
        nth = 0
        while (number, nth) in self._latest:
            nth += 1
        self._latest.add((number, nth))

        calls_so_far = self._earlier | self._latest
        complete = self._regular <= calls_so_far if self._regular else not self._unused
        if complete and not self._announced:
            if self._unused:
                self._unused.clear()
            self._announced = True
            if self._seen_pass and self._regular == calls_so_far == {(number, 0)} and not self._earlier:
                self._sole_optimizer = weakref.ref(optimizer)
            self._listener.step_ended()

    def _learn(self) -> None:
        """The calls before the last pass made up a whole iteration."""
        in_every_iteration = self._regular & self._earlier
        self._regular = in_every_iteration or self._earlier
        self._earlier = set()


def rule_for(step_on: str, listener: Listener) -> StepRule:
    return Automatic(listener) if step_on == "auto" else Counted(listener, step_on)
