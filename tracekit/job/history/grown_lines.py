"""The lines in which a change's added time is spent, from the slow samples of the training thread."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np
import pandas as pd

from tracekit.job.history.change import Change
from tracekit.job.history.series import Series
from tracekit.read.live import LineSamples

_FEWEST_SAMPLES = 15  # among the slow steps, and among the usual ones
_STANDARD_ERRORS = 3.0  # by which a line's share must rise. On a host that is just busy, none does.
_LEAST_OF_GROWTH = 0.25
_MOST_LINES = 2


def with_grown_lines(change: Change, series: Series, samples: Mapping[int, LineSamples]) -> Change:
    """Ranks that wait for another grow in an innocent line, so one counts only if it grew on all suspects."""
    suspects = change.ranks or tuple(series.by_rank["rank"].unique().tolist())
    if change.kind == "spikes" or not all(rank in samples for rank in suspects):
        return change
    frame = pd.concat([_labelled(change, series, samples[rank]).assign(rank=rank) for rank in suspects])
    sizes = frame.groupby(["slow", "rank"]).size()
    if len(sizes) < 2 * len(suspects) or sizes.groupby("slow").sum().min() < _FEWEST_SAMPLES:
        return change

    usual_us, slow_us = _step_times(change)

    def share_of_growth(rows: pd.DataFrame) -> "pd.Series[float]":
        shares = pd.crosstab(rows["line"], rows["slow"], normalize="columns")
        return (shares[True] * slow_us - shares[False] * usual_us) / max(slow_us - usual_us, 1)

    growth = share_of_growth(frame)
    on_ranks = pd.concat([share_of_growth(rows) for _, rows in frame.groupby("rank")], axis=1)
    on_all = on_ranks.reindex(growth.index).fillna(0).min(axis=1) >= _LEAST_OF_GROWTH / 2
    named = growth[(growth >= _LEAST_OF_GROWTH) & on_all & _rose_beyond_chance(frame)]
    return replace(change, lines=tuple(named.nlargest(_MOST_LINES).index))


def _labelled(change: Change, series: Series, samples: LineSamples) -> pd.DataFrame:
    """The samples of unprofiled steps that either show the change, or serve as the usual ones."""
    names = np.array([f"{file}:{line} in {function}" for file, line, function in samples.lines])
    steps = np.array(samples.step, dtype=np.int64)
    first, last = change.first_step, change.last_step
    if change.period is not None:
        is_near = (steps > first - change.period) & (steps <= last)
        slow = is_near & ((steps - first) % change.period == 0)
        usual = is_near & ~slow
    elif change.kind == "drift":
        progress = (steps - first) / max(last - first, 1)
        usual, slow = (progress >= 0) & (progress < 1 / 2), (progress >= 1 / 2) & (progress <= 1)
    else:
        usual, slow = steps < first, (steps >= first) & (steps <= last)
    starts, counts = series.column("step"), series.column("steps")
    row = np.searchsorted(starts, steps, "right") - 1
    kept = (usual | slow) & (row >= 0) & (steps < (starts + counts)[row])
    return pd.DataFrame({"line": names[np.array(samples.line, dtype=np.int64)[kept]], "slow": slow[kept]})


def _step_times(change: Change) -> tuple[float, float]:
    """Of the usual and the slow steps. Those of a drift are its two halves."""
    inset = (change.after_us - change.before_us) / 4 if change.kind == "drift" else 0
    return change.before_us + inset, change.after_us - inset


def _rose_beyond_chance(frame: pd.DataFrame) -> "pd.Series[bool]":
    """The two-proportion z-test, for each line."""
    counts = pd.crosstab(frame["line"], frame["slow"])
    shares, pooled = counts / counts.sum(), counts.sum(axis=1) / len(frame)
    error = (pooled * (1 - pooled) * (1 / counts.sum()).sum()) ** 0.5
    rose: pd.Series[bool] = shares[True] - shares[False] > _STANDARD_ERRORS * error
    return rose
