"""The one comparison of a step with another: that of a peer, or a usual step of the same rank."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd

from tracekit.job.job import Job
from tracekit.model.arrays import find, group, pick
from tracekit.model.columns import Array

_SHARE_OF_WORST = 0.25  # Beside a clear culprit, less than this share of its time is chance.

# It is given rows of a step index, a code and a time, and returns the time to compare each with.
Reference = Callable[[Array, Array, Array], Array]


def on_peer(baseline: Array) -> Reference:
    """The same code in the step of a peer. `baseline` holds that step index for each step index."""

    def reference(step: Array, code: Array, values: Array) -> Array:
        first = code.astype(np.int64) * len(baseline)
        return pick(values, find(first + step, first + baseline[step]), 0)

    return reference


def in_usual_step(job: Job, usual: Array) -> Reference:
    """The same code in the rank's usual step, among the step indices `usual`."""

    def reference(step: Array, code: Array, values: Array) -> Array:
        by_step = np.zeros((job.step_count, code.max(initial=0) + 1))
        by_step[step, code] = values
        return np.asarray(usual_of(job, by_step, usual)[step, code])

    return reference


def usual_of(job: Job, by_step: Array, usual: Array) -> Array:
    """For each step index, the low median of its rank's `usual` steps; its own value if there is none."""
    rank = np.repeat(job.rank, np.diff(job.first_step_index))
    medians = pd.DataFrame(by_step[usual]).groupby(rank[usual]).quantile(0.5, interpolation="lower")
    found = medians.reindex(rank).to_numpy(float).reshape(by_step.shape)
    return np.where(np.isnan(found), by_step, found)


def excess_share(
    step: Array, ns: Array, reference: Reference, levels: list[Array], *, times: float = 1
) -> Array:
    """For each row, the share of its time that exceeds the reference.

    `levels` are codes that group the rows, the finest first. At that one, a time counts only beyond `times`
    the reference. Small groups differ by chance, or since samples gave the same work another line. So their
    excesses are scaled down until they add up to no more than that of each larger group.
    """
    share = np.ones(len(ns))
    for code in levels:
        row, first = group(step, code)
        own_ns = np.bincount(row, ns, len(first))
        other_ns = reference(step[first], code[first], own_ns)
        excess_ns = np.where(own_ns > times * other_ns, own_ns - other_ns, 0)
        share *= np.minimum(excess_ns / np.maximum(np.bincount(row, share * ns, len(first)), 1), 1)[row]
        times = 1
    return share


def is_near_worst(ns: Any, worst_ns: Any = None) -> Any:
    """Which ranks or threads are named beside the worst. That is the largest of `ns`, unless it is given."""
    return ns >= _SHARE_OF_WORST * (ns.max() if worst_ns is None else worst_ns)
