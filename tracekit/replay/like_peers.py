"""The edit that makes some ranks as quick as their peers."""

import numpy as np

from tracekit.job.peers.peers import baseline_steps
from tracekit.job.peers.side_by_side import baseline_rows
from tracekit.model.arrays import group, marked, pick
from tracekit.model.columns import Array
from tracekit.model.segments import REFILL_OWNERS
from tracekit.model.terms import Cause, Owner
from tracekit.replay.simulate import Edit, Replay


def like_peers(replay: Replay, slow_steps: Array) -> Edit:
    """Each of the given step indices takes no longer than its baseline over any kind of its own work.

    The excess is measured by kind (compute, memory, gaps, and host time by owner), since single kernels and
    operators differ by chance or by design. It is then taken from the labels that exceed the baseline's,
    each in proportion to its own excess.
    """
    labels = replay.labels
    baseline = baseline_steps(replay.job, being_fixed=slow_steps)
    is_slow = marked(slow_steps, len(baseline))
    compared_steps = is_slow | marked(baseline[slow_steps], len(baseline))
    is_compared = pick(compared_steps, labels.step, False) & (labels.cause != Cause.COMM_TRANSFER)
    factor = np.ones(len(labels))
    if not is_compared.any():
        return Edit(factor)

    # From here on, every array has one entry for each compared label.
    compared = labels.take(is_compared)
    label_ns = np.maximum(replay.graph.label_ns[is_compared], 0)
    owner = np.where(compared.cause == Cause.COMPUTE, -1, compared.owner)
    # Whether ordinary host time counts as refill depends on the device, and not on the code that ran.
    owner[np.isin(owner, (*REFILL_OWNERS, Owner.SYNC_REFILL))] = Owner.PYTHON
    kind = group(compared.cause, owner)[0]
    same_work = group(kind, compared.key)[0]

    _, kind_excess_ns = _beyond_baseline(compared.step, kind, label_ns, baseline)
    work_ns, work_excess_ns = _beyond_baseline(compared.step, same_work, label_ns, baseline)
    # The excesses of single kernels add up to more than their kind's, since some kernels are quicker too.
    excess_share = work_excess_ns / np.maximum(work_ns, 1)
    step_and_kind = group(compared.step, kind)[0]
    removable_ns = np.bincount(step_and_kind, excess_share * label_ns)[step_and_kind]
    removed_share = excess_share * np.minimum(kind_excess_ns / np.maximum(removable_ns, 1), 1)
    factor[is_compared] = np.where(is_slow[compared.step], 1 - removed_share, 1)
    return Edit(factor)


def _beyond_baseline(step: Array, code: Array, label_ns: Array, baseline: Array) -> tuple[Array, Array]:
    """For each label: the time of all labels with its step and code, and its excess over the baseline's."""
    cell, first = group(step, code)
    cell_ns = np.bincount(cell, label_ns)
    baseline_cell = baseline_rows(step[first], code[first], baseline)
    excess_ns = np.maximum(cell_ns - pick(cell_ns, baseline_cell, 0), 0)
    return cell_ns[cell], excess_ns[cell]
