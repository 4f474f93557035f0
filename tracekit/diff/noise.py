"""How large a difference of two means can step-to-step scatter explain?"""

import numpy as np

from tracekit.model.columns import Array

# Student's t, two-sided at 95%. It is nearly a straight line in 1 / freedom, so that is how it is interpolated.
_T = {
    1: 12.706,
    1.25: 8.028,
    1.5: 6.017,
    2: 4.303,
    2.5: 3.575,
    3: 3.182,
    4: 2.776,
    6: 2.447,
    10: 2.228,
    30: 2.042,
}


def critical_t(freedom: Array) -> Array:
    known = sorted(_T, reverse=True)
    return np.asarray(np.interp(1 / freedom, [0, *(1 / one for one in known)], [1.96, *map(_T.get, known)]))  # type: ignore[arg-type]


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
    a, b = before**2 / before_steps, after**2 / after_steps
    spread = a**2 / (before_steps - 1) + b**2 / (after_steps - 1)
    freedom = np.divide((a + b) ** 2, spread, out=np.ones(len(a)), where=spread > 0)
    return np.asarray(critical_t(freedom) * np.sqrt(a + b))
