"""A drift or a slowdown as the samples show it: one line takes more and more of the step.

Step times also move with the load on the host, which can hide a drift or cut it into slowdowns.
"""

from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd

from tracekit.job.history.change import SLOWER, Change, part_and_ranks
from tracekit.job.history.series import Series
from tracekit.model.columns import Array
from tracekit.read.live import LineSamples

_BLOCKS, _FEWEST_STEPS = 40, 80
_STANDARD_ERRORS = 4.0  # Every line is tried against every shape.
# A jump is fitted in many places, so it must explain this many more variances than a steady rise.
_JUMP_HANDICAP = 6
_LEAST_FACTOR = 3  # on the line's time, both as it is and against the rest of the step
_LEAST_DRIFT = 1.1


def rising_line(
    series: Series, samples: Mapping[int, LineSamples], spikes: Sequence[Change]
) -> Change | None:
    """Its `before_us` is what the last steps would take without the line's growth."""
    if not samples or len(series.rows) < _FEWEST_STEPS:
        return None
    frame = pd.concat([_usual_samples(series, one, spikes) for one in samples.values()], ignore_index=True)
    frame["block"] = frame["step"] * _BLOCKS // (series.last_step + 1)
    sizes, lines = frame.groupby("block").size(), frame.explode("lines").dropna()
    if len(sizes) < _BLOCKS / 2 or not len(lines):
        return None
    counts = lines.groupby(["block", "lines"]).size().unstack(fill_value=0).reindex(sizes.index, fill_value=0)
    blocks = counts.index.to_numpy()
    # One row per shape: a steady rise, and then a jump at each block that leaves two on either side.
    shapes = np.vstack([(blocks + 0.5) / _BLOCKS, blocks >= blocks[2:-1, np.newaxis]])
    errors, usual, slow = _fits(shapes, counts.to_numpy(), sizes.to_numpy())
    scores = errors * np.abs(errors) - _JUMP_HANDICAP * (np.arange(len(shapes)) > 0)[:, np.newaxis]
    best = np.unravel_index(scores.argmax(), scores.shape)
    first_step = int(blocks[best[0] + 1] * (series.last_step + 1) / _BLOCKS) if best[0] else 1
    if errors[:, best[1]].max() < _STANDARD_ERRORS:
        return None
    own, is_late = counts.iloc[:, int(best[1])], blocks >= blocks[-_BLOCKS // 8]
    if own[is_late].sum() < slow[best] / 2 * sizes[is_late].sum():  # It has passed.
        return None
    before = blocks < (blocks[best[0] + 1] if best[0] else _BLOCKS // 10)
    # A share levels off as it grows, so a straight line overstates where it began.
    usual_share = min(float(usual[best]), own[before].sum() / max(sizes[before].sum(), 1))
    shares = (usual_share, float(slow[best]), own.sum() / sizes.sum())
    return _change(series, "slowdown" if best[0] else "drift", first_step, *shares)


def _usual_samples(series: Series, samples: LineSamples, spikes: Sequence[Change]) -> pd.DataFrame:
    """Those outside spikes, each with its lines. One that may wait for another rank has none."""
    names = [f"{file}:{line}" for file, line, *_ in samples.lines]
    lines = pd.Series(
        [
            [] if stack.may_wait and series.rank_count > 1 else [names[line] for line in stack.lines]
            for stack in samples.stacks
        ],
        dtype=object,
    )
    steps = np.array(samples.step, dtype=np.int64)
    kept = series.has_row_for(steps)
    for change in spikes:
        kept &= change.shown_in(steps) != 1
    return pd.DataFrame({"step": steps, "lines": lines.to_numpy()[samples.stack]})[kept]


def _fits(shapes: Array, counts: Array, sizes: Array) -> tuple[Array, Array, Array]:
    """By shape and line: the standard errors of the rise, and the line's share before and after it."""
    share, mean = counts.sum(axis=0) / sizes.sum(), (shapes @ sizes / sizes.sum())[:, np.newaxis]
    spread = ((shapes - mean) ** 2 @ sizes)[:, np.newaxis]
    rise = (shapes - mean) @ counts / spread
    errors = rise * np.sqrt(spread / np.maximum(share * (1 - share), 1e-9))
    return errors, np.clip(share - rise * mean, 0, 0.99), np.clip(share + rise * (1 - mean), 0, 0.99)


def _change(
    series: Series, kind: str, first_step: int, usual: float, slow: float, mean: float
) -> Change | None:
    """The last three are the line's shares: before the change, at its end, and over the whole job."""
    steps, levels = series.column("step"), series.column("level_us")
    progress = steps / series.last_step
    early, late = (
        (progress < 0.1, progress > 0.9) if kind == "drift" else (steps < first_step, steps >= first_step)
    )
    if not (early.any() and late.any()):
        return None
    earlier_us, after_us = (float(np.median(levels[rows])) for rows in (early, late))
    before_us = after_us * (1 - slow) / (1 - usual)
    # A share also rises when the rest of the step shrinks, as when a cache has become warm.
    has_grown = slow * min(after_us / earlier_us, after_us / before_us) >= _LEAST_FACTOR * usual
    if not has_grown or after_us < (_LEAST_DRIFT if kind == "drift" else SLOWER) * before_us:
        return None
    lost_us = float((levels * series.column("steps")).sum() * (mean - usual) / (1 - usual))
    part, ranks = part_and_ranks(series, np.flatnonzero(early), np.flatnonzero(late))
    ends = (first_step, series.last_step, before_us, after_us)
    return Change(kind, *ends, lost_us, True, part, ranks, is_from_shares=True)
