"""A few replicas of a large job, as a job of their own that behaves as the whole does.

A *replica* is a set of ranks that small groups and sends tie together, such as the stages and shards of one
copy of the model. Replicas meet only in the large groups, where each waits for the latest. So the latest
replicas set the pace, and a spread of the others stands for the rest.
"""

from collections.abc import Iterable
from dataclasses import replace

import numpy as np

from tracekit.job.comm.waits import waits
from tracekit.job.job import File, Job
from tracekit.model.arrays import codes_of, first_rows, max_by, sum_by
from tracekit.model.columns import Array
from tracekit.model.trace import ProcessGroup

MOST_RANKS_REPLAYED = 2048  # Their graphs take 0.5 to 5 GB, by the length of the traces.
_LATEST = 8  # once the suspects are fixed, one of these sets the pace
_SPREAD = 24  # outnumbers the suspects and the latest together, so that the median peer stays a usual one
_MOST_SUSPECTED = 8  # a fault in more replicas than this shows in the latest, or in the spread


def representatives(job: Job, suspects: Iterable[list[int]]) -> Job | None:
    """`suspects` are lists of ranks to keep. None if the job does not consist of many like replicas."""
    found = _replicas(job) if job.complete else None
    if found is None:
        return None
    replica, is_between = found  # for each file; for each row of `waits(job)`
    rows = waits(job)[["file", "wait_ns"]][is_between]
    wait_ns = sum_by(replica[rows["file"].to_numpy()], rows["wait_ns"].to_numpy(), replica.max() + 1)
    latest_first = np.argsort(wait_ns, kind="stable")

    suspected: set[int] = set()
    for ranks in suspects:
        more = suspected.union(replica[np.isin(job.rank, ranks)].tolist())
        suspected = more if len(more) <= _MOST_SUSPECTED else suspected
    others = latest_first[~np.isin(latest_first, list(suspected))]
    spread = others[np.linspace(0, len(others) - 1, _SPREAD).astype(int)]
    is_kept = np.isin(replica, [*suspected, *others[:_LATEST], *spread])

    kept_ranks = set(job.rank[is_kept].tolist())
    files = [_among(job.files[index], kept_ranks) for index in np.flatnonzero(is_kept).tolist()]
    return replace(job, files=files, world_size=len(kept_ranks), chosen_ranks=None, memo={})


def _replicas(job: Job) -> tuple[Array, Array] | None:
    """Each file's replica, and whether each collective is between replicas. The largest replicas that fit."""
    rows = waits(job)
    file, instance, group_id, size, direct = (
        rows[name].to_numpy() for name in ("file", "instance", "group_id", "group_size", "direct")
    )
    rank = codes_of(job.rank)
    for largest_small in np.unique(np.append(size[~direct], 1))[::-1].tolist():
        is_between = ~direct & (group_id >= 0) & (size > largest_small)
        if not is_between.any():
            continue
        within = ~is_between & (instance >= 0)
        replica = components(rank[file[within]], instance[within], len(job.ranks))[rank]
        count = int(replica.max()) + 1
        # Replicas are alike only if each takes part in every large group.
        meetings = first_rows(replica[file[is_between]], group_id[is_between])
        alike = len(meetings) == count * len(np.unique(group_id[is_between]))
        if alike and count > _MOST_SUSPECTED + _LATEST + _SPREAD:
            return replica, is_between
    return None


def components(node: Array, link: Array, node_count: int) -> Array:
    """Numbers the connected sets of nodes. Each row says that a node is on a link."""
    link = codes_of(link)
    label = np.arange(node_count)
    while True:  # Each node takes the highest label on any of its links, and then that label's own.
        on_link = max_by(link, label[node], len(link))
        highest = np.maximum(label, max_by(node, on_link[link], node_count))
        highest = highest[highest]
        if (highest == label).all():
            return codes_of(label)
        label = highest


def _among(file: File, ranks: set[int]) -> File:
    """The file, as if its groups held no other ranks."""

    def narrowed(group: ProcessGroup) -> ProcessGroup:
        if not group.ranks:
            return group
        if isinstance(group.ranks, range):  # which is quicker to ask than to go through
            members = [rank for rank in sorted(ranks) if rank in group.ranks]
        else:
            members = [rank for rank in group.ranks if rank in ranks]
        return replace(group, ranks=members, size=len(members))

    groups = {name: narrowed(group) for name, group in file.summary.groups.items()}
    return replace(file, summary=replace(file.summary, groups=groups))
