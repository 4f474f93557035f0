"""Whether two launches differ by no more than a change in the order of arithmetic explains.

Rounding errors begin at the precision of the numbers, and grow smoothly as training amplifies them. A change
to what is computed shows as a jump in the loss, or in the parameters right after the first updates.
"""

from typing import NamedTuple

import numpy as np

from tracekit.bench.launch import Evidence
from tracekit.model.columns import Array
from tracekit_collectors.protocol.trial import EARLY_STEP


class Tolerance(NamedTuple):
    first_loss: float  # relative; in step 0
    loss_per_step: float  # What each further step adds to that, even if there was no error so far.
    mean_loss: float  # over a few steps, in which errors of either sign cancel
    early_parameters: float  # a share of one step's update
    parameters: float  # a share of how far they moved in all


# The first leaves room for fused optimizers, threads and accumulation; the second for bfloat16 and TF32.
SINGLE_PRECISION = Tolerance(1e-5, 2e-5, 1e-3, 2e-4, 0.03)
HALF_PRECISION = Tolerance(1e-2, 2e-4, 5e-3, 0.03, 0.2)
_LARGEST_GROWTH = 30  # of the error, from one step to the next
_AVERAGED_STEPS = 10
# After this many steps, two runs drift apart about as the square of the step's number.
_DRIFT_STEPS = 50
_FLOAT_EPSILON = float(np.finfo(np.float32).eps)
# After this many steps that agree in every bit, the arithmetic is known to be the same.
_IDENTICAL_STEPS = 5


class Difference(NamedTuple):
    text: str
    step: int | None = None  # the first that shows it


def are_identical(first: Evidence, second: Evidence) -> bool:
    """In all that both recorded."""
    errors = loss_errors(first, second)
    if errors is not None and errors.any():
        return False
    return not has_parameters(first, second) or first.checksum == second.checksum


def has_parameters(first: Evidence, second: Evidence) -> bool:
    """Whether both have them from the same step, in the same layout."""
    both = first.parameters is not None and second.parameters is not None
    return both and (first.steps, first.layout) == (second.steps, second.layout)


def loss_errors(first: Evidence, second: Evidence) -> Array | None:
    """By step, relative to the first's loss. A loss near zero is not allowed to magnify them."""
    if first.losses is None or second.losses is None:
        return None
    steps = min(first.steps, second.steps)
    sizes, gaps = np.abs(first.losses[:steps]), second.losses[:steps] - first.losses[:steps]
    return np.asarray(gaps / np.maximum(sizes, max(sizes.mean() / 10, np.finfo(float).tiny)))


def beyond_rounding(first: Evidence, second: Evidence, tolerance: Tolerance) -> Difference | None:
    errors = loss_errors(first, second)
    same_arithmetic = (
        errors is not None and not errors[:_IDENTICAL_STEPS].any() and _start_alike(first, second)
    )
    if errors is not None and (difference := _in_losses(errors, tolerance, same_arithmetic)):
        return difference
    return (
        _in_parameters(first, second, tolerance, same_arithmetic) if has_parameters(first, second) else None
    )


def later_difference(
    first: Evidence, second: Evidence, tolerance: Tolerance, steps: int
) -> Difference | None:
    """For two long launches that agree over `steps` steps."""
    errors = loss_errors(first, second)
    if errors is None:
        return None
    same_arithmetic = not errors[:steps].any() and _start_alike(first, second)
    return _in_losses(errors, tolerance, same_arithmetic)


def _start_alike(first: Evidence, second: Evidence) -> bool:
    ours, theirs = first.early_parameters, second.early_parameters
    return ours is not None and theirs is not None and np.array_equal(ours, theirs)


def _in_losses(signed: Array, tolerance: Tolerance, same_arithmetic: bool) -> Difference | None:
    errors = np.abs(signed)
    so_far = np.maximum.accumulate(np.concatenate([[0.0], errors[:-1]]))
    floor = tolerance.first_loss + tolerance.loss_per_step * np.arange(len(errors))
    allowed = np.maximum(floor, _LARGEST_GROWTH * so_far)
    recent_mean = np.convolve(signed, np.ones(_AVERAGED_STEPS))[: len(errors)] / _AVERAGED_STEPS
    too_large = errors > (SINGLE_PRECISION.first_loss if same_arithmetic else allowed)
    drift = np.maximum(np.arange(len(errors)) / _DRIFT_STEPS, 1) ** 2
    too_large |= np.abs(recent_mean) > tolerance.mean_loss * drift
    if not too_large.any():
        return None
    shown_at = int(np.argmax(too_large))
    is_jump = errors[shown_at] > _LARGEST_GROWTH * so_far[shown_at] and not same_arithmetic
    step = (
        shown_at
        if is_jump
        else int(np.argmax(errors > (0 if same_arithmetic else tolerance.first_loss / 10)))
    )
    return Difference(f"the losses differ from step {step} on, by up to {percent(errors.max())}", step)


def _in_parameters(
    first: Evidence, second: Evidence, tolerance: Tolerance, same_arithmetic: bool
) -> Difference | None:
    """By the median, since Adam turns the rounding of a gradient that should be zero into full steps."""
    early, other_early = first.early_parameters, second.early_parameters
    last, other_last = first.parameters, second.parameters
    assert last is not None and other_last is not None
    if early is None or other_early is None or not early.shape == other_early.shape == last.shape:
        return None if first.checksum == second.checksum else Difference("the parameters differ at the end")
    distance, other_distance = np.abs(last - early), np.abs(other_last - other_early)
    moved = (distance > 0) | (other_distance > 0)
    if same_arithmetic or not moved.any():
        is_equal = np.allclose(last, other_last, rtol=tolerance.first_loss, atol=0)
        return None if is_equal else Difference(f"the parameters differ after step {first.steps - 1}")
    usual_distance = float(np.median(np.maximum(distance, other_distance)[moved]))
    last_bits = 4 * _FLOAT_EPSILON * float(np.median(np.abs(last[moved])))
    # Updates partly cancel, so one update is nearer to this than to the distance over the number of steps.
    update = usual_distance / np.sqrt(first.steps - EARLY_STEP)
    for step, gap, allowed in (
        (EARLY_STEP - 1, early - other_early, tolerance.early_parameters * update),
        (first.steps - 1, last - other_last, tolerance.parameters * usual_distance),
    ):
        if np.median(np.abs(gap[moved])) > allowed + last_bits:
            return Difference(
                f"the parameters differ after step {step}, by more than rounding explains", step
            )
    if np.mean((distance > 0) != (other_distance > 0)) > tolerance.parameters * moved.mean():
        return Difference("some parameters are trained by only one of the two")
    return None


def percent(share: float) -> str:
    return f"{np.format_float_positional(100 * share, 2, fractional=False, trim='-')}%"
