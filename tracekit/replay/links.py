"""The edges that tie the members of each collective together, across ranks."""

from dataclasses import dataclass

import numpy as np

from tracekit.job.comm.matching.match import matching
from tracekit.job.comm.waits import waits
from tracekit.job.job import Job
from tracekit.model.arrays import max_by
from tracekit.model.columns import NEVER, Array
from tracekit.model.vocabulary.roles import SYNCHRONISING
from tracekit.replay.rank_graph import CollectiveNodes, Edges, Parts

# A receive cannot end before its send starts. Where it seems to by less than this, the clocks are to blame:
# those of CPU ranks are aligned to within a thread's wake-up.
_CLOCK_ERROR_NS = 2_000_000


@dataclass
class Links:
    edges: Edges
    parts: Parts  # the transfer times
    drift_ns: Array  # of each edge: what it weighs besides its parts, to make up for the drift of the clocks
    node_count: int  # of the whole graph, with the nodes in which members meet


def link_collectives(job: Job, nodes: CollectiveNodes, first_free_node: int) -> Links:
    """Members meet in one further node, and each ends its transfer time after it.

    A member that ended before the last one started (the root of a broadcast, an eager send) did not wait for
    that one. It follows the last member that it can have waited for, its leader.
    """
    rows = waits(job)
    start, end = rows["aligned_start"].to_numpy(), rows["aligned_end"].to_numpy()
    instance = rows["instance"].to_numpy()
    ready = end - rows["duration_ns"].to_numpy()
    drift = start - rows["start"].to_numpy() - matching(job).clocks.shift[rows["file"].to_numpy()]

    matched = np.flatnonzero(instance >= 0)
    meeting = np.unique(instance[matched], return_inverse=True)[1]  # of each matched row, counted from 0
    meeting_count = int(meeting.max(initial=-1)) + 1
    last_start = max_by(meeting, start[matched], meeting_count, empty=-NEVER)[meeting]
    must_wait = rows["kind"].isin((*SYNCHRONISING, "recv", "send_recv")).to_numpy()[matched]
    waited_for_all = end[matched] + must_wait * _CLOCK_ERROR_NS >= last_start
    waiting, early = matched[waited_for_all], matched[~waited_for_all]
    leader = _last_started(matched, early, instance=instance, start=start, end=end)

    transfer_start = ready.copy()
    transfer_start[waiting] = np.maximum(ready[waiting], last_start[waited_for_all])
    transfer_start[early] = np.maximum(ready[early], start[leader])

    meeting_node = first_free_node + meeting
    kinds = [  # source, target and drift; all kinds but the last carry the target's transfer time
        (nodes.ready, nodes.end, np.zeros(len(rows), np.int64)),
        (meeting_node[waited_for_all], nodes.end[waiting], -drift[waiting]),
        (nodes.start[leader], nodes.end[early], drift[leader] - drift[early]),
        (nodes.start[matched], meeting_node, drift[matched]),
    ]
    source, target, drift_ns = (np.concatenate(column) for column in zip(*kinds, strict=True))
    row_of_edge = np.concatenate([np.arange(len(rows)), waiting, early])
    return Links(
        edges=Edges(source.astype(np.int32), target.astype(np.int32), sync=np.zeros(len(source), bool)),
        parts=Parts(
            edge=np.arange(len(row_of_edge), dtype=np.int32),
            label=nodes.label[row_of_edge].astype(np.int32),
            time_ns=(end - transfer_start)[row_of_edge],
        ),
        drift_ns=drift_ns,
        node_count=first_free_node + meeting_count,
    )


def _last_started(matched: Array, early: Array, *, instance: Array, start: Array, end: Array) -> Array:
    """For each of the `early` rows, the member of its collective that started last before it ended."""
    # List the start of every member and the end of every early one, by collective and then by time.
    row_of_event = np.concatenate([matched, early])
    time_of_event = np.concatenate([start[matched], end[early]])
    in_order = np.lexsort((time_of_event, instance[row_of_event]))
    # A running maximum over the positions of the starts carries the latest of them forward to each end.
    is_start = in_order < len(matched)
    latest_start = np.maximum.accumulate(np.where(is_start, np.arange(len(in_order)), 0))
    leader_of_event = np.empty(len(row_of_event), int)
    leader_of_event[in_order] = row_of_event[in_order[latest_start]]
    return leader_of_event[len(matched) :]
