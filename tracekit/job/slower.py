"""The one test of whether some steps are slower than others."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike


@dataclass(frozen=True)
class Margin:
    share: float  # by which the median step must exceed the median of the others
    share_of_one: float  # the same where there is only one other step, whose variation is unknown
    ranges: float  # by which each step must exceed the longest of the others, in multiples of their range


def is_slower(durations: ArrayLike, others: ArrayLike, margin: Margin, jitter: float = 0) -> bool:
    """`durations` may be one number. A gap of no more than `jitter` is chance, whatever the margin."""
    durations, others = np.asarray(durations), np.asarray(others)
    if not len(others):
        return False
    share = margin.share if len(others) > 1 else margin.share_of_one
    stands_apart = durations.min() - others.max() > max(margin.ranges * np.ptp(others), jitter)
    return bool(stands_apart and np.median(durations) > (1 + share) * np.median(others))
