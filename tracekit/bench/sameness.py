"""Whether a command trains as the first one does."""

import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from tracekit.bench import rounding
from tracekit.bench.intervals import critical_t
from tracekit.bench.launch import Evidence
from tracekit.bench.plan import LEAST_ROUNDS
from tracekit.bench.rounding import Difference, Tolerance

SAME, CLOSE, DIFFERS, UNKNOWN = "same", "close", "differs", "unknown"

_ALPHA = 0.01  # for all the figures of an unseeded job together
_WITHIN_SCATTER = 2.0  # standard deviations of one launch
_LEAST_SCATTER = 2e-3  # of a figure that is a logarithm


class Sameness(NamedTuple):
    word: str
    note: str  # a sentence
    from_step: int | None = None
    needs_launches: bool = False  # whether more of them could settle it
    needs_steps: int = 0  # in a further launch of the first command
    is_repeatable: bool = True  # False if the launches could only be compared by their scatter


def sameness(
    ours: Sequence[Evidence], theirs: Sequence[Evidence], name: str, allow_numerics: bool = False
) -> Sameness:
    """`ours` are the launches of the first command, which is called `name`."""
    is_coarse = allow_numerics or ours[0].half_precision
    tolerance = rounding.HALF_PRECISION if is_coarse else rounding.SINGLE_PRECISION
    steps = min(one.steps for one in (*ours, *theirs))
    found = _over_common_steps(
        [one.until(steps) for one in ours], [one.until(steps) for one in theirs], name, tolerance
    )
    if found.word not in (SAME, CLOSE):
        return found
    (longest, *other_own), (their_longest, *_) = (
        sorted(side, key=lambda one: -one.steps) for side in (ours, theirs)
    )
    further = min(longest.steps, their_longest.steps)
    if further == steps or not found.is_repeatable or longest.losses is None or not _is_finite(longest):
        return found._replace(note=f"{found.note} That is over {steps} steps.")
    if not _is_finite(their_longest.until(further)):
        return Sameness(
            DIFFERS, f"Its loss or its parameters become infinite or NaN, unlike those of {name}."
        )
    difference = rounding.later_difference(longest, their_longest, tolerance, steps)
    if difference is None:
        return found._replace(
            note=f"{found.note} That is over {steps} steps; one pair of launches agrees over {further}."
        )
    if not other_own or other_own[0].steps < further:
        note = f"They agree over {steps} steps. Then {difference.text}, but so may two launches of {name}."
        return Sameness(UNKNOWN, note, needs_launches=True, needs_steps=further)
    if rounding.later_difference(longest, other_own[0], tolerance, steps) is None:
        return _differs(difference)
    return found._replace(
        note=f"{found.note} That is over {steps} steps; later, {name} does not repeat itself."
    )


def _over_common_steps(
    ours: Sequence[Evidence], theirs: Sequence[Evidence], name: str, tolerance: Tolerance
) -> Sameness:
    if not all(map(_is_finite, ours)):
        return Sameness(UNKNOWN, f"The loss or the parameters of {name} are not finite.")
    if not all(map(_is_finite, theirs)):
        return Sameness(
            DIFFERS, f"Its loss or its parameters become infinite or NaN, unlike those of {name}."
        )
    first = max(ours, key=lambda one: one.parameters is not None)
    has_losses = all(one.losses is not None for one in (*ours, *theirs))
    has_parameters = any(rounding.has_parameters(first, one) for one in theirs)
    is_trained = has_parameters and not np.array_equal(first.early_parameters, first.parameters)  # type: ignore[arg-type]
    if not has_losses and not is_trained:
        return Sameness(
            UNKNOWN, "No scalar loss reaches backward, and no trained parameters can be compared."
        )
    seen = " and ".join(["losses"] * has_losses + ["parameters"] * has_parameters)
    batch = _other_batch(ours, theirs, name)

    if has_parameters and all(rounding.are_identical(first, one) for one in theirs) and not batch:
        return Sameness(SAME, f"The {seen} are identical.")
    difference = _first_difference(first, theirs, tolerance)
    if batch and not difference:
        return Sameness(UNKNOWN, f"The {seen} agree, but {batch.text}.")
    if setting := batch or _other_setting(ours, theirs, name):
        return _differs(setting)
    if difference is None:
        return _within_rounding(first, theirs, has_parameters)
    if len(ours) < 2:
        return Sameness(UNKNOWN, f"They differ, but so may two launches of {name}.", needs_launches=True)
    if _first_difference(first, ours, tolerance) is None:
        return _differs(difference)
    if elements := _other_value(ours, theirs, lambda one: one.batch and one.batch.elements):
        return _differs(
            Difference(f"its input has {elements[1]:,} elements, and that of {name} {elements[0]:,}", 0)
        )
    return _against_scatter(ours, theirs, name, tolerance)


def _differs(difference: Difference) -> Sameness:
    return Sameness(DIFFERS, f"{difference.text[0].upper()}{difference.text[1:]}.", difference.step)


def _is_finite(launch: Evidence) -> bool:
    return all(values is None or np.isfinite(values).all() for values in (launch.losses, launch.parameters))


def _first_difference(first: Evidence, others: Sequence[Evidence], tolerance: Tolerance) -> Difference | None:
    return next(filter(None, (rounding.beyond_rounding(first, one, tolerance) for one in others)), None)


def _within_rounding(first: Evidence, theirs: Sequence[Evidence], has_parameters: bool) -> Sameness:
    errors = [rounding.loss_errors(first, one) for one in theirs]
    worst = max((float(np.abs(each).max()) for each in errors if each is not None), default=0.0)
    losses = (
        f"differ by at most {rounding.percent(worst)}, as rounding explains" if worst else "are identical"
    )
    if has_parameters:
        both = f"The losses {losses}, and the parameters" if first.losses is not None else "The parameters"
        return Sameness(CLOSE, f"{both} agree within rounding.")
    if first.parameters is None or all(one.parameters is None for one in theirs):
        may_come = len(theirs) < LEAST_ROUNDS
        return Sameness(UNKNOWN, f"The losses {losses}, but the parameters were not seen.", None, may_come)
    return Sameness(CLOSE, f"The losses {losses}. The parameters are laid out differently, and not compared.")


def _other_value(
    ours: Sequence[Evidence], theirs: Sequence[Evidence], value_of: Callable[[Evidence], Any]
) -> tuple[Any, Any] | None:
    """Both sides' values, if each side has one in all its launches, and the two differ."""
    first, second = value_of(ours[0]), value_of(theirs[0])
    is_steady = all(value_of(one) == first for one in ours) and all(value_of(one) == second for one in theirs)
    if not is_steady or not first or not second:
        return None
    is_equal = np.shape(first) == np.shape(second) and np.allclose(first, second, rtol=1e-6, atol=0)
    return None if is_equal else (first, second)


def _other_batch(ours: Sequence[Evidence], theirs: Sequence[Evidence], name: str) -> Difference | None:
    """An input that is only shaped differently has as many elements."""
    samples = _other_value(ours, theirs, lambda one: one.batch and one.batch.samples)
    first, second = ours[0].batch, theirs[0].batch
    if samples is None or first is None or second is None or 0 < first.elements == second.elements:
        return None
    if not (first.is_certain and second.is_certain) and ours[0].layout != theirs[0].layout:
        return None  # The model is split in another way, so the counts mean different things.
    return Difference(f"its model gets {samples[1]:,} samples per step, and that of {name} {samples[0]:,}", 0)


def _other_setting(ours: Sequence[Evidence], theirs: Sequence[Evidence], name: str) -> Difference | None:
    """These tell even where the loss scatters too much, or has had no time to show it."""

    def listed(values: Sequence[float]) -> str:
        return " and ".join(f"{value:.6g}" for value in values)

    for step in range(min(len(one.learning_rates) for one in (*ours, *theirs))):
        if rates := _other_value(ours, theirs, lambda one, step=step: one.learning_rates[step]):  # type: ignore[misc]
            return Difference(
                f"the learning rate differs from step {step} on: {listed(rates[1])}, where {name} has "
                f"{listed(rates[0])}",
                step,
            )
    for key, _ in ours[0].hyperparameters:
        if values := _other_value(ours, theirs, lambda one, key=key: dict(one.hyperparameters).get(key)):  # type: ignore[misc]
            return Difference(
                f"its optimizer has {key} {listed(values[1])}, and that of {name} {listed(values[0])}", 0
            )
    return None


class _Figure(NamedTuple):
    text: str  # as in "the losses differ"
    step: int | None
    ours: list[float]
    theirs: list[float]
    least_scatter: float


def _against_scatter(
    ours: Sequence[Evidence], theirs: Sequence[Evidence], name: str, tolerance: Tolerance
) -> Sameness:
    """For a job whose launches differ among themselves. A two-sample t-test on each of a few figures."""
    counts = len(ours), len(theirs)
    unseeded = f"Two launches of {name} differ too"
    figures = list(_figures(ours, theirs, tolerance))
    if min(counts) < LEAST_ROUNDS or not figures:
        return Sameness(UNKNOWN, f"{unseeded}, and there are too few launches to tell.", needs_launches=True)
    freedom, weight = sum(counts) - 2, math.prod(counts) / sum(counts)
    critical = critical_t(freedom, weight, _ALPHA / len(figures))
    doubtful = None
    for figure in figures:
        variances = np.var(figure.ours, ddof=1), np.var(figure.theirs, ddof=1)
        pooled = math.sqrt(np.average(variances, weights=np.subtract(counts, 1)))
        gap = abs(np.mean(figure.theirs) - np.mean(figure.ours))
        if gap * math.sqrt(weight) > critical * max(pooled, figure.least_scatter):
            return _differs(Difference(f"{figure.text}, far beyond the scatter of {name}", figure.step))
        if gap > _WITHIN_SCATTER * max(min(pooled, math.sqrt(variances[0])), figure.least_scatter):
            doubtful = doubtful or figure
    if doubtful:
        note = f"{unseeded}, and it may be chance that {doubtful.text}. Seed the job to settle it."
        return Sameness(UNKNOWN, note, needs_launches=True)
    note = (
        f"{unseeded}; this is within their scatter, where a small change could hide unless you seed the job."
    )
    return Sameness(CLOSE, note, is_repeatable=False)


def _figures(ours: Sequence[Evidence], theirs: Sequence[Evidence], tolerance: Tolerance) -> Iterator[_Figure]:
    steps = ours[0].steps
    losses = [[one.losses for one in side if one.losses is not None] for side in (ours, theirs)]
    if list(map(len, losses)) == [len(ours), len(theirs)]:
        # Spans double in length: a seeded job scatters least in its first steps, an unseeded one over many.
        starts = [0, *(2**power for power in range(steps.bit_length()) if 2**power < steps)]
        for start, end in zip(starts, [*starts[1:], steps], strict=True):
            first, second = ([float(each[start:end].mean()) for each in side] for side in losses)
            least = (tolerance.first_loss + tolerance.loss_per_step * start) * float(np.abs(first).mean()) / 2
            yield _Figure(f"the losses differ from step {start} on", start, first, second, least)
        first, second = ([_log_size(np.diff(each)) for each in side] for side in losses)
        yield _Figure("the loss varies differently from step to step", None, first, second, _LEAST_SCATTER)
    reference = max(ours, key=lambda one: one.parameters is not None)
    with_parameters = [[one for one in side if _has_moved(reference, one)] for side in (ours, theirs)]
    if min(map(len, with_parameters)) >= LEAST_ROUNDS - 1:
        for text, measure in _PARAMETER_MEASURES.items():
            first, second = (
                [measure(one.early_parameters, one.parameters) for one in side] for side in with_parameters
            )
            yield _Figure(text, None, first, second, _LEAST_SCATTER)


def _has_moved(reference: Evidence, launch: Evidence) -> bool:
    """Whether it has both samples of the parameters, laid out as the reference's."""
    in_one_shape = np.shape(launch.early_parameters) == np.shape(launch.parameters)  # type: ignore[arg-type]
    return in_one_shape and rounding.has_parameters(reference, launch)


def _log_size(values: Any) -> float:
    return math.log(np.abs(values).mean() + np.finfo(float).tiny)


_PARAMETER_MEASURES: dict[str, Callable[[Any, Any], float]] = {
    "the parameters move by another distance": lambda early, last: _log_size(last - early),
    "the parameters end at another size": lambda _, last: _log_size(last),
    "another share of the parameters is trained": lambda early, last: float(np.mean(last != early)),
}
