"""Tells steady growth from a cache that has filled, a list that each epoch clears, and the heap's noise."""

from typing import NamedTuple

import numpy as np

from tracekit.model.columns import Array

_PARTS = 4
_WARM_UP_SHARE = 0.1  # of the steps
_LATE_STARTS = (0.5, 0.75)  # A leak may begin late, as with the first evaluation.
_LEAST_SHARE_OF_MEAN = 0.4  # of the growth from one part to the next
_LEAST_KEPT_PACE = 0.6  # A cache that is hit ever more often slows down, and a leak does not.
_LEVELS = 50  # Growth has ceased if the last of these many levels has lasted much longer than any other.


class Trend(NamedTuple):
    first_step: int
    last_step: int
    bytes_per_step: float

    @property
    def steps(self) -> int:
        return self.last_step - self.first_step

    @property
    def grown_bytes(self) -> float:
        return self.steps * self.bytes_per_step


def steady_growth(step: Array, used: Array) -> Trend | None:
    """Over the longest stretch that lasts until the last reading. `step` is in order."""
    if len(step) < _PARTS:
        return None
    highest = np.maximum.accumulate(used)
    warm, *late = np.searchsorted(step, step[0] + np.ptp(step) * np.array([_WARM_UP_SHARE, *_LATE_STARTS]))
    warm = min(warm, len(step) - _PARTS)
    for start in (warm, *late):
        if not _is_steady(step[start:], used[start:], highest[start:]):
            continue
        rate = _rate(step[start:], used[start:])
        if rate > 0 and rate >= _LEAST_KEPT_PACE * _rate(step[warm:start], used[warm:start]):
            return Trend(int(step[start]), int(step[-1]), rate)
    return None


def _is_steady(step: Array, used: Array, highest: Array) -> bool:
    """The lowest level of each part must rise, and to heights that the job has not had before."""
    if len(step) < _PARTS:
        return False
    starts = np.searchsorted(step, np.linspace(step[0], step[-1], _PARTS, endpoint=False))
    if len(set(starts)) < _PARTS:
        starts = np.arange(_PARTS) * len(step) // _PARTS
    paces = np.diff(floors := np.minimum.reduceat(used, starts)) / np.maximum(np.diff(step[starts]), 1)
    return bool(
        paces.min() > max(_LEAST_SHARE_OF_MEAN * paces.mean(), 0)
        and paces[-1] >= _LEAST_KEPT_PACE * paces[0]
        and highest[-1] - highest[0] >= (floors[-1] - floors[0]) / 2
        and not _has_levelled_off(step, highest)
    )


def _has_levelled_off(step: Array, highest: Array) -> bool:
    reached = step[np.searchsorted(highest, np.linspace(highest[0], highest[-1], _LEVELS, endpoint=False))]
    return bool(step[-1] - reached[-1] > 2 * np.diff(reached).max())


def _rate(step: Array, used: Array) -> float:
    """The median slope between readings that are half of the stretch apart."""
    half = len(step) // 2
    if not half:
        return 0.0
    return float(np.median((used[half:] - used[:-half]) / np.maximum(step[half:] - step[:-half], 1)))
