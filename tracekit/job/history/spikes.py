"""Single steps that are much slower than their neighbours, and the periods in which they come."""

import math
from collections import Counter
from dataclasses import replace

import numpy as np

from tracekit.job.history.change import Change, part_and_ranks
from tracekit.job.history.series import Series
from tracekit.model.columns import Array
from tracekit_collectors.protocol.step_log import WARM_UP_STEPS, is_stall

# A spike is this many times its neighbours. Without a period to vouch for it, it must be a stall.
_SPIKE = 1.5
# Shorter spikes count too if this many, each this many times its neighbours, take this share of the run.
# The spikes of that size on a busy host take 2% or so.
_FREQUENT_COUNT, _FREQUENT_SPIKE, _FREQUENT_SHARE = 5, 2.0, 0.05
_SHORTEST_PERIOD = 2
_PERIODS_TRIED = 8
_MOST_PERIODS = 3
_COVERAGE = 0.8  # Of the steps that a period predicts, at least this share must be spikes.
_MOST_MISSED = 1  # If more spikes than this fail to come in a row, the pattern has ended.
_LIKE_SIZE = 1 / 3  # A smaller spike than this share of the usual one neither begins nor ends a pattern.
_ENOUGH_TO_END = 4  # With fewer spikes than this, a period must go on to the end of the log.
_CHANCE = 0.01  # the highest accepted probability that other spikes fall into such a pattern


def spikes(series: Series) -> list[Change]:
    """Periodic spikes, and then the remaining ones as one change."""
    levels, slowest = series.column("level_us"), series.column("slowest_us")
    remaining = np.flatnonzero(slowest >= _SPIKE * levels)
    usual = np.flatnonzero(slowest < _SPIKE * levels)
    changes: list[Change] = []
    while len(changes) < _MOST_PERIODS and (found := _best_period(series, remaining)):
        period, rows = found
        changes.append(_change(series, usual, rows, period))
        remaining = np.setdiff1d(remaining, rows)
    irregular = _beyond_noise(series, remaining)
    return changes + ([_change(series, usual, irregular, None)] if len(irregular) else [])


def longer_ones(series: Series, periodic: Change) -> Change | None:
    """Those of some periodic spikes that are far longer than the rest, as when rarer work falls into them."""
    rows = np.flatnonzero(np.isin(series.column("slowest_step"), periodic.spike_steps))
    slowest = series.column("slowest_us")[rows]
    is_longer = slowest >= _FREQUENT_SPIKE * periodic.after_us
    if is_longer.sum() < 2:
        return None
    longer = _change(series, rows[~is_longer], rows[is_longer], None)
    distances = np.unique(np.diff(longer.spike_steps))
    period = int(distances[0]) if len(distances) == 1 and is_longer.sum() > 2 else None
    lost_us = float((slowest[is_longer] - periodic.after_us).sum())
    kind = "periodic_spike" if period else "spikes"
    return replace(longer, kind=kind, period=period, before_us=periodic.after_us, lost_us=lost_us)


def _beyond_noise(series: Series, rows: Array) -> Array:
    """Those of the spikes without a period that are long, or that together take a fair share of the run."""
    rows = rows[series.column("slowest_step")[rows] > WARM_UP_STEPS]
    levels, slowest = series.column("level_us")[rows], series.column("slowest_us")[rows]
    excess = slowest - levels
    is_clear = slowest >= _FREQUENT_SPIKE * levels
    if is_clear.sum() >= _FREQUENT_COUNT and excess[is_clear].sum() >= _FREQUENT_SHARE * series.total_us:
        return np.asarray(rows[is_clear])
    return np.asarray(rows[is_stall(slowest / 1e6, levels / 1e6, on_accelerator=False)])


def _best_period(series: Series, rows: Array) -> tuple[int, Array] | None:
    """The period that explains most of these spikes' time, and its spikes."""
    if len(rows) < 2:
        return None
    steps = series.column("slowest_step")[rows]
    excess = (series.column("slowest_us") - series.column("level_us"))[rows]
    candidates: set[int] = set()
    # Small spikes between the large ones would hide their distance, so each size is looked at by itself.
    for smallest in (0, *(np.sort(excess)[-2] / factor for factor in (2, 8))):
        distances = Counter(np.diff(steps[excess >= smallest]).tolist())
        candidates.update(distance for distance, _ in distances.most_common(_PERIODS_TRIED))
    fits = []
    for period in sorted(candidate for candidate in candidates if candidate >= _SHORTEST_PERIOD):
        phase_of = np.unique(steps % period, return_inverse=True)[1]
        on_time = np.flatnonzero(phase_of == np.bincount(phase_of, excess).argmax())
        # Noise puts spikes on time as well, long before a pattern begins or after it has ended.
        unbroken = on_time[_costliest_run(series, steps[on_time], excess[on_time], period)]
        for tried in (on_time, unbroken):
            members = tried[_without_small_ends(excess[tried])]
            rivals = int((np.delete(excess, members) >= np.median(excess[members]) / 2).sum())
            if _is_periodic(series, steps[members], period, rivals):
                fits.append((float(excess[members].sum()), period, rows[members]))
                break
    return max(fits, key=lambda fit: fit[:2])[1:] if fits else None


def _costliest_run(series: Series, steps: Array, excess: Array, period: int) -> Array:
    """For each spike, whether it is in the costliest series of them that has no long break."""
    due_rows = np.flatnonzero(_spike_is_due(series, steps[0], period))
    place = np.searchsorted(series.column("step")[due_rows], steps, "right")
    run = np.cumsum(np.diff(place, prepend=place[0]) > _MOST_MISSED + 1)
    return np.asarray(run == np.bincount(run, excess).argmax())


def _without_small_ends(excess: Array) -> slice:
    of_like_size = np.flatnonzero(excess >= _LIKE_SIZE * np.median(excess))
    return slice(of_like_size[0], of_like_size[-1] + 1)


def _spike_is_due(series: Series, spike_step: int, period: int) -> Array:
    """For each row, whether one of its steps is a whole number of periods away from that spike."""
    return np.asarray((spike_step - series.column("step")) % period < series.column("steps"))


def _is_periodic(series: Series, steps: Array, period: int, rivals: int) -> bool:
    """`rivals` counts the spikes of like size that are not among `steps`."""
    if len(steps) < 2:
        return False
    first, counts = series.column("step"), series.column("steps")
    last = steps[-1] if len(steps) >= _ENOUGH_TO_END else series.last_step
    holds_one = _spike_is_due(series, steps[0], period)
    predicted = int((holds_one & (first + counts > steps[0]) & (first <= last)).sum())
    if len(steps) < _COVERAGE * predicted:
        return False
    if len(steps) == 2:  # Any two have a distance. `if step % period == 0` also fixes the first one's place.
        return not rivals and period >= 10 and abs(int(steps[0]) - period) <= 1
    pairs = math.comb(len(steps) + rivals, 2)
    return bool(pairs * (rivals / len(first)) ** (len(steps) - 2) <= _CHANCE)


def _change(series: Series, usual: Array, rows: Array, period: int | None) -> Change:
    levels, slowest = series.column("level_us")[rows], series.column("slowest_us")[rows]
    steps = series.column("slowest_step")[rows]
    first_step, last_step = int(steps[0]), int(steps[-1])
    count, lost_us = len(rows), float((slowest - levels).sum())
    if period is not None:
        # A row of many steps shows only one of its spikes, and a profiled step has no row.
        count = (last_step - first_step) // period + 1
        lost_us = count * _mean_excess_us(series, rows, period)
    is_single = series.column("steps")[rows] == 1
    part, ranks = part_and_ranks(series, usual, rows[is_single] if is_single.any() else rows)
    return Change(
        kind="spikes" if period is None else "periodic_spike",
        first_step=first_step,
        last_step=last_step,
        before_us=float(np.median(levels)),
        after_us=float(np.median(slowest)),
        lost_us=lost_us,
        ongoing=period is not None and last_step + 2 * period > series.last_step,
        part=part,
        ranks=ranks,
        period=period,
        count=count,
        spike_steps=tuple(steps.tolist()),
        calls_eval=bool((series.column("evaluated")[rows] > 0).all() and _rarely_evaluates(series, usual)),
    )


def _mean_excess_us(series: Series, rows: Array, period: int) -> float:
    """The slowest of several spikes in one row would overstate them, so that row's total is used."""
    steps, levels = series.column("steps")[rows], series.column("level_us")[rows]
    holds_several = (steps > period) & (series.column("profiled")[rows] == 0)
    spikes_held = np.where(holds_several, steps / period, 1)
    total_excess = (series.column("duration_us")[rows] - steps * levels).clip(min=0)
    excess = np.where(holds_several, total_excess, series.column("slowest_us")[rows] - levels)
    return float(excess.sum() / spikes_held.sum())


def _rarely_evaluates(series: Series, usual: Array) -> bool:
    """Some loops call `eval()` in every step, as on a teacher model."""
    return not len(usual) or bool(np.median(series.column("evaluated")[usual]) == 0)
