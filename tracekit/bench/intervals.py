"""Intervals that hold however often one looks at them.

A bench looks after every round, and stops once the answer is clear. With an ordinary t interval, that would
find a difference between equal commands in about a quarter of all benches. These come from the Bayes factor
of the t-test, with a normal prior on the effect size. Where there is no effect it is a martingale, so by
Ville's inequality it ever reaches 1 / alpha with a probability of at most alpha.
"""

import math
from collections.abc import Sequence
from statistics import fmean, stdev
from typing import NamedTuple

ALPHA = 0.05
# One over the prior's variance. Effects of several standard deviations are found soonest, in 3 to 5 rounds.
_PRIOR_PRECISION = 0.1


class Ratio(NamedTuple):
    value: float
    low: float | None = None  # None with too few launches
    high: float | None = None


def critical_t(freedom: int, weight: float, alpha: float) -> float:
    """The t at which the Bayes factor is 1 / alpha. An estimate's variance is that of one value / weight."""
    shrinkage = _PRIOR_PRECISION / (weight + _PRIOR_PRECISION)
    bound = (alpha**2 * shrinkage) ** (1 / (freedom + 1))
    return math.sqrt(freedom * (1 - bound) / (bound - shrinkage)) if bound > shrinkage else math.inf


def paired_ratio(pairs: Sequence[tuple[float, float]], alpha: float = ALPHA) -> Ratio:
    """Of the second over the first. The two were measured in one round, so slow drift cancels."""
    logs = [math.log(second / first) for first, second in pairs]
    count, mean = len(logs), fmean(logs)
    critical = critical_t(count - 1, count, alpha) if count > 2 else math.inf
    if math.isinf(critical):
        return Ratio(math.exp(mean))
    radius = critical * stdev(logs) / math.sqrt(count)
    return Ratio(math.exp(mean), math.exp(mean - radius), math.exp(mean + radius))
