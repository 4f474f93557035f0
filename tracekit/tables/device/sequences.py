"""Which small kernels keep running one after another, so that one fused kernel could replace them?"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pandas as pd

from tracekit.job.job import Each, Job
from tracekit.model.activity import Activity
from tracekit.model.arrays import group
from tracekit.model.columns import Array
from tracekit.model.table import Table
from tracekit.model.terms import Mode, WorkKind
from tracekit.model.vocabulary.rules import compute_class
from tracekit.summary.device import kernel_keys
from tracekit.summary.flop_counts import FAMILIES
from tracekit.tables.details import averaged, counted, stacked, summed

_SMALL_NS = 30_000  # a few launches' worth; fusing longer kernels saves little of their time
_LONGEST_PATTERN = 12  # tokens; the search takes time in proportion
_MOST_PATTERNS = 25  # rows of the table from one file

SEQUENCES = Table(
    "sequences",
    "Frequent runs of small kernels on one stream, as candidates for fusion. No kernel is in two rows. "
    "Means for one chosen rank and counted step.",
    {
        "sequence": "The operators that launched them, in order; `x3` marks a repeat.",
        "kernels": "Its length. Each is under 30 us, and no part of a product, convolution or attention.",
        "calls": "How often it runs per step.",
        "launches_saved": "Launches per step that fusing it would save.",
        "device_us": "Its kernels' time per step.",
        "gaps_us": "Time per step that the stream stood idle between them.",
        "full_name": "The kernels' short names.",
    },
    "The counted steps hold no recurring run of small GPU kernels.",
)


class _Occurrences(NamedTuple):
    """Every place at which a pattern of one length occurs."""

    length: int  # in tokens
    start: Array  # the first token
    pattern: Array  # a code that is equal for equal patterns
    launches_saved: Array


def _occurrences(token: Array, run: Array, size: Array) -> Iterator[_Occurrences]:
    """`run` is the unbroken run of small kernels that each token is in, and `size` its number of kernels."""
    kernels_before = np.append(0, np.cumsum(size))
    start = np.arange(len(token))
    pattern = np.zeros(len(token), np.int64)
    for length in range(1, _LONGEST_PATTERN + 1):
        last = np.minimum(start + length - 1, len(token) - 1)
        in_one_run = (start + length <= len(token)) & (run[last] == run[start])
        start = start[in_one_run]
        pattern = group(pattern[in_one_run], token[last[in_one_run]])[0]
        # A pattern that overlaps its own last occurrence is a shorter one repeated, and is left to that.
        order = np.argsort(pattern, kind="stable")
        is_new = np.diff(pattern[order]) != 0
        is_clear = np.diff(start[order]) >= length
        kept = order[np.append(True, is_new | is_clear)[: len(order)]]
        kernels = kernels_before[start[kept] + length] - kernels_before[start[kept]]
        yield _Occurrences(length, start[kept], pattern[kept], launches_saved=kernels - 1)


def _frequent(token: Array, run: Array, size: Array, steps: int) -> Iterator[tuple[Array, int]]:
    """Where each pattern of tokens starts, and its length.

    A greedy cover: take the pattern that saves most launches, strike out its tokens, and look again.
    """
    candidates = list(_occurrences(token, run, size))
    taken = np.zeros(len(token), bool)
    for _ in range(_MOST_PATTERNS):
        taken_before = np.append(0, np.cumsum(taken))
        best_gain, best_starts, best_length = 0.0, np.zeros(0, np.int64), 0
        for length, start, pattern, launches_saved in candidates:
            free = taken_before[start + length] == taken_before[start]
            gain = np.bincount(pattern[free], weights=launches_saved[free], minlength=1)
            recurs = np.bincount(pattern[free], minlength=1) > steps
            gain = gain * (recurs | (length == 1))
            if gain.max() > best_gain:
                best_gain, best_length = gain.max(), length
                best_starts = start[free & (pattern == gain.argmax())]
        if not best_gain:
            return
        taken[(best_starts[:, None] + np.arange(best_length)).ravel()] = True
        yield best_starts, best_length


def sequence_rows(activity: Activity) -> pd.DataFrame:
    if activity.mode != Mode.GPU:
        return pd.DataFrame()
    keys, key = kernel_keys(activity)
    by_stream = np.argsort(activity.work.queue, kind="stable")
    work, key, step = activity.work.take(by_stream), key[by_stream], activity.work_step[by_stream]

    operator_class = [compute_class("", name, False, activity.rules) for name in keys.operator]
    multiplies = np.isin(keys.kernel_class, FAMILIES) | np.isin(operator_class, FAMILIES)
    small = (work.end - work.start < _SMALL_NS) & (work.kind == WorkKind.COMPUTE)
    small &= (step >= 0) & ~multiplies[key]
    follows_small = np.append(False, small[:-1] & (np.diff(work.queue) == 0) & (np.diff(step) == 0))
    work, key, step, follows_small = work.take(small), key[small], step[small], follows_small[small]
    if not len(work):
        return pd.DataFrame()

    # A token is a kernel with the number of times that it runs in a row.
    label = group(keys.name, keys.operator)[0][key]
    first = np.flatnonzero(~follows_small | np.append(True, np.diff(label) != 0))  # kernel of each token
    bounds = np.append(first, len(work))
    size = np.diff(bounds)
    token = group(label[first], size)[0]
    run = np.cumsum(~follows_small)[first]
    busy_before = np.append(0, np.cumsum(work.end - work.start))

    parts = []
    for starts, length in _frequent(token, run, size, steps=len(set(step))):
        low, high = bounds[starts], bounds[starts + length]  # the kernels of each occurrence
        busy = busy_before[high] - busy_before[low]
        gaps = np.maximum(work.end[high - 1] - work.start[low] - busy, 0)
        tokens = [
            (key[first[one]], f" x{size[one]}" if size[one] > 1 else "")
            for one in range(starts[0], starts[0] + length)
        ]
        parts.append(
            summed({"step": step[low]}, calls=1, device_ns=busy, gaps_ns=gaps).assign(
                sequence=", ".join((keys.operator[one] or keys.name[one]) + times for one, times in tokens),
                full_name=", ".join(keys.name[one] + times for one, times in tokens),
                kernels=high[0] - low[0],
            )
        )
    return stacked(*parts) if parts else pd.DataFrame()


def sequences(job: Job, each: Each) -> pd.DataFrame:
    if not len(rows := counted(job, each, sequence_rows)):
        return SEQUENCES.frame()
    rows = averaged(job, rows, ["sequence", "kernels", "full_name"], ["calls", "device_ns", "gaps_ns"])
    rows["launches_saved"] = rows["calls"] * (rows["kernels"] - 1)
    return SEQUENCES.frame(rows.sort_values("launches_saved", ascending=False, kind="stable"))
