"""Matching by what the traces record, once it has been checked.

`Seq` should count the collectives of one group, but some builds count over the whole process, so that ranks
disagree. `Src Rank` and `Dst Rank` should be global ranks, but some builds count them within the group.
"""

import numpy as np
import pandas as pd

from tracekit.job.job import Job
from tracekit.model.arrays import codes_of, group, group_sizes, position_in
from tracekit.model.columns import Array

# The difference of two members' ends stays within this of its usual value, also across nodes.
_ENDS_AGREE_WITHIN_NS = 200_000
# Two ways of matching are equally good if their shares of agreeing ends differ by no more than chance.
_SAME_SHARE_WITHIN = 0.05


def by_sequence_or_order(rows: pd.DataFrame, group_id: Array) -> Array:
    """An instance for each collective of a named group: by `Seq`, unless the times speak against that."""
    sequence = rows["sequence"].to_numpy()
    instance = _instances(rows, group_id, sequence)
    if not (sequence >= 0).any():
        return instance
    by_order = _instances(rows, group_id, np.full(len(rows), -1))
    in_a_step = rows["key"].to_numpy() >= 0
    # A group is in dispute if its members' n-th collectives of one step have different `Seq`.
    disputed = in_a_step & (group_sizes(by_order) > group_sizes(codes_of(by_order, instance)))
    distrusted = np.zeros(len(rows), bool)
    for one in np.unique(group_id[disputed]).tolist():
        own = (group_id == one) & in_a_step
        if _fits_better(_Fit(rows[own], by_order[own]), than=_Fit(rows[own], instance[own])):
            distrusted |= group_id == one
    return _instances(rows, group_id, np.where(distrusted, -1, sequence)) if distrusted.any() else instance


def _instances(rows: pd.DataFrame, group_id: Array, sequence: Array) -> Array:
    """Members have the same `Seq`. Without one, they are the n-th of their signature in the same step."""
    numbered = sequence >= 0
    step_key = np.where(numbered, 0, rows["key"])
    likeness = np.where(numbered, rows["kind"], rows["signature"])
    series = codes_of(rows["window"].to_numpy(), group_id, sequence, step_key, likeness)
    return codes_of(series, position_in(codes_of(series, rows["file"].to_numpy())))


class _Fit:
    """How well a matching agrees with the times. Each member is compared with its instance's first."""

    def __init__(self, rows: pd.DataFrame, instance: Array) -> None:
        file, start, end = (rows[name].to_numpy() for name in ("file", "raw_start", "raw_end"))
        codes, first = group(instance)
        own = np.flatnonzero(first[codes] != np.arange(len(rows)))
        peer = first[codes[own]]
        difference = pd.Series(end[own] - end[peer])
        clock_offset = difference.groupby(codes_of(file[own], file[peer])).transform("median")
        self.matched = len(own)
        self.agreeing_share = ((difference - clock_offset).abs() <= _ENDS_AGREE_WITHIN_NS).sum() / max(
            len(own), 1
        )
        self.overlapping = int(((start[own] < end[peer]) & (start[peer] < end[own])).sum())


def _fits_better(fit: _Fit, *, than: _Fit) -> bool:
    """Members end together, whatever their clocks. If steps are so regular that a wrong match does too, the
    clocks as recorded decide, and then the number of matches.
    """
    if abs(fit.agreeing_share - than.agreeing_share) > _SAME_SHARE_WITHIN:
        return bool(fit.agreeing_share > than.agreeing_share)
    return (fit.overlapping, fit.matched) > (than.overlapping, than.matched)


def global_peers(job: Job, rows: pd.DataFrame) -> Array:
    """Each row's peer as a global rank, or -1.

    A peer that is the rank itself, or no member of the group, cannot be a global rank. All ranks run the same
    PyTorch, so the reading that fits more of the peers is taken for all of them.
    """
    peer = rows["peer"].to_numpy().copy()
    checked = np.flatnonzero(rows["peer_from_args"] & (peer >= 0))
    file, name = rows["file"].to_numpy()[checked], rows["group"].to_numpy()[checked]
    codes, first = group(file, name, peer[checked])

    def readings(row: int) -> tuple[int, int]:
        """The peer if it is a global rank, and if it counts within the group; -1 where that cannot be."""
        own, recorded = job.files[file[row]], int(peer[checked[row]])
        found = own.summary.groups.get(name[row])
        if not (found and found.ranks):
            return (recorded if recorded != own.rank else -1,) * 2
        local = found.ranks[recorded] if recorded < len(found.ranks) else -1
        as_global, as_local = (
            one if one != own.rank and one in found.ranks else -1 for one in (recorded, local)
        )
        return as_global, as_local

    if len(checked):
        as_global, as_local = np.array([readings(row) for row in first.tolist()]).T
        counts_in_group = (as_local >= 0).sum() > (as_global >= 0).sum()
        peer[checked] = (as_local if counts_in_group else as_global)[codes]
    return peer
