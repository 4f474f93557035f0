"""Steps that become slower and stay so: at once (a slowdown), or little by little (a drift)."""

from itertools import pairwise

import numpy as np
import pandas as pd

from tracekit.job.history.change import SLOWER, Change, part_and_ranks
from tracekit.job.history.series import Series, weighted_median
from tracekit.job.slower import Margin, is_slower
from tracekit.model.columns import Array

# Fewer slow rows in a row than this are spikes.
FEWEST_ROWS = 5
_MARGIN = Margin(share=SLOWER - 1, share_of_one=SLOWER - 1, ranges=0)
# A slowdown that grows or eases by less than this factor is still the same one.
_SAME_SLOWDOWN = 1.5
# A split must explain this many variances. Noise alone reaches about 2 log(n), which is under 20 here.
_SPLIT_VARIANCES = 25
_MOST_SEGMENTS = 200

_BLOCKS, _FEWEST_BLOCKS = 20, 6
_SMALLEST_DRIFT = 1.1
# A drift rises from block to block (Spearman's correlation), and no two blocks hold this much of its rise.
_STEADY_RISE, _JUMP_SHARE = 0.85, 0.45


def drift(series: Series) -> Change | None:
    medians, steps, first = series.column("median_us"), series.column("steps"), series.column("step")
    block_count = min(_BLOCKS, len(medians) // FEWEST_ROWS)
    if block_count < _FEWEST_BLOCKS:
        return None
    block_of_row = (np.cumsum(steps) - steps) * block_count // steps.sum()
    levels = pd.Series(medians).groupby(block_of_row).median()
    lowest, end = levels.min(), levels.iloc[-1]
    if end < _SMALLEST_DRIFT * lowest:
        return None
    # It starts at the last block that is still near the lowest, which passes over warm-up and a flat start.
    start = levels.index[levels <= lowest + 0.05 * (end - lowest)][-1]
    rising = levels.loc[start:]
    if len(rising) < _FEWEST_BLOCKS:
        return None
    is_steady = np.corrcoef(rising.rank(), np.arange(len(rising)))[0, 1] >= _STEADY_RISE
    if not is_steady or rising.diff(2).max() > _JUMP_SHARE * (end - lowest):
        return None
    before, since = rising.iloc[0], block_of_row >= start
    lost_us = float(((series.column("level_us") - before) * steps)[since].sum())
    ends = [np.flatnonzero(block_of_row == block) for block in (start, levels.index[-1])]
    part, ranks = part_and_ranks(series, *ends)
    return Change("drift", int(first[since][0]), series.last_step, before, end, lost_us, True, part, ranks)


def slowdowns(series: Series) -> list[Change]:
    """Each is measured against all the earlier steps that were not slow."""
    medians = series.column("median_us")
    episodes: list[tuple[Array, Array]] = []  # the usual rows before each, and its slow rows
    usual = np.arange(0)
    for begin, end in pairwise(_boundaries(medians)):
        rows = np.arange(begin, end)
        level = np.median(medians[rows])
        if not (len(usual) and is_slower(_quartiles(series, rows), _quartiles(series, usual), _MARGIN)):
            usual = np.append(usual, rows)
            continue
        if episodes and episodes[-1][1][-1] == begin - 1:
            ratio = level / np.median(medians[episodes[-1][1]])
            if 1 / _SAME_SLOWDOWN < ratio < _SAME_SLOWDOWN:
                rows = np.append(episodes.pop()[1], rows)
        episodes.append((usual, rows))
    return [_slowdown(series, usual, slow) for usual, slow in episodes]


def _quartiles(series: Series, rows: Array) -> list[float]:
    """They stand for the steps, of which a long job always has some slow and some fast ones."""
    medians = series.column("median_us")[rows]
    lower, upper = np.quantile(medians, [0.25, 0.75])
    return [lower, weighted_median(medians, series.column("steps")[rows]), upper]


def _slowdown(series: Series, usual: Array, slow: Array) -> Change:
    medians, steps, first = series.column("median_us"), series.column("steps"), series.column("step")
    before, after = (weighted_median(medians[rows], steps[rows]) for rows in (usual, slow))
    ongoing = slow[-1] == len(medians) - 1
    last_step = series.last_step if ongoing else int(first[slow[-1]] + steps[slow[-1]]) - 1
    # Profiled steps have no row, but were slow too.
    lost_us = (after - before) * (last_step - first[slow[0]] + 1)
    part, ranks = part_and_ranks(series, usual, slow)
    return Change(
        "slowdown", int(first[slow[0]]), last_step, before, after, lost_us, bool(ongoing), part, ranks
    )


def _boundaries(medians: Array) -> list[int]:
    """The rows at which the level changes, with both ends, by binary segmentation of the logarithms.

    A running median comes first. It removes spikes, and leaves the edge of a lasting change where it is.
    """
    logarithms = np.log(np.maximum(medians, 1))
    smooth = (
        pd.Series(logarithms).rolling(2 * FEWEST_ROWS - 1, center=True, min_periods=1).median().to_numpy()
    )
    boundaries, waiting = {0, len(medians)}, [(0, len(medians))]
    while waiting and len(boundaries) < _MOST_SEGMENTS:
        begin, end = waiting.pop(0)
        count = end - begin
        if count < 2 * FEWEST_ROWS:
            continue
        # For normal noise, the median jump between neighbours is about one standard deviation.
        deviation = max(float(np.median(np.abs(np.diff(logarithms[begin:end])))), 0.01)
        sizes = np.arange(FEWEST_ROWS, count - FEWEST_ROWS + 1)
        sums = np.cumsum(smooth[begin:end] - smooth[begin:end].mean())[sizes - 1]
        explained = sums**2 * count / (sizes * (count - sizes))
        if explained.max() > _SPLIT_VARIANCES * deviation**2:
            split = _sharpened(logarithms, begin, begin + int(sizes[explained.argmax()]), end)
            boundaries.add(split)
            waiting += [(begin, split), (split, end)]
    return sorted(boundaries) if len(medians) else []


def _sharpened(values: Array, begin: int, split: int, end: int) -> int:
    """The nearby split that best sorts the raw values between the two levels; noise blurs a smoothed edge."""
    nearby = range(
        max(split - FEWEST_ROWS, begin + FEWEST_ROWS), min(split + FEWEST_ROWS, end - FEWEST_ROWS) + 1
    )
    low, high = nearby[0], nearby[-1]
    left, right = (
        np.median(values[max(low - FEWEST_ROWS, begin) : split]),
        np.median(values[split : high + FEWEST_ROWS]),
    )
    prefers_left = np.abs(values[low:high] - right) - np.abs(values[low:high] - left)
    return low + int(np.cumsum([0, *prefers_left]).argmax())
