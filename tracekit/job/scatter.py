"""How large a difference of two means can step-to-step scatter explain?"""

import numpy as np

from tracekit.model.columns import Array

# Student's t, two-sided at 95%. It is nearly a straight line in 1 / freedom, and is interpolated so.
_FREEDOM = np.array([np.inf, 30, 10, 6, 4, 3, 2.5, 2, 1.5, 1.25, 1])
_T = np.array([1.960, 2.042, 2.228, 2.447, 2.776, 3.182, 3.575, 4.303, 6.017, 8.028, 12.706])


def critical_t(freedom: Array) -> Array:
    return np.asarray(np.interp(1 / freedom, 1 / _FREEDOM, _T))


def noise(before: Array, before_steps: int, after: Array, after_steps: int) -> Array:
    """Half the width of Welch's 95% interval, from each side's standard deviations.

    A side with one step is taken to scatter as the other does. With one step on both, nothing is known: NaN.
    """
    fewer, more = sorted((before_steps, after_steps))
    if more == 1:
        return np.full(len(before), np.nan)
    if fewer == 1:
        deviation = before if before_steps > 1 else after
        return np.asarray(critical_t(np.array(more - 1.0)) * deviation * np.sqrt(1 + 1 / more))
    # The variances of the two means and of their difference, and the Welch-Satterthwaite degrees of freedom.
    before_variance = before**2 / before_steps
    after_variance = after**2 / after_steps
    variance = before_variance + after_variance
    spread = before_variance**2 / (before_steps - 1) + after_variance**2 / (after_steps - 1)
    freedom = np.divide(variance**2, spread, out=np.ones(len(variance)), where=spread > 0)
    return np.asarray(critical_t(freedom) * np.sqrt(variance))
