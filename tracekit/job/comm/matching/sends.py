"""Each send with its receive."""

import numpy as np
import pandas as pd

from tracekit.model.arrays import codes_of, group_sizes, position_in
from tracekit.model.columns import Array

# A send may finish before its receive by the time that the last buffer needs to cross a slow link.
_ENDS_WITHIN_NS = 1_000_000
# One end may seem to start this long after the other has finished, through an error of the clocks.
_STARTS_WITHIN_NS = 250_000
# Most true partners finish within this time. A pair that is further apart counts as weaker evidence.
_CLOSE_NS = 50_000
# A partner is sought among this many neighbours in order of end. It bounds the cost with many ranks.
_NEIGHBOURS = 64


def pair_by_peer(rows: pd.DataFrame) -> Array:
    """An instance for each row whose peer is recorded and holds its counterpart; else -1."""
    if not len(rows):
        return np.zeros(0, int)
    rank, peer, step_key, kind = (rows[name].to_numpy() for name in ("rank", "peer", "key", "kind"))
    link = codes_of(step_key, np.minimum(rank, peer), np.maximum(rank, peer))
    # Messages in one direction keep their order. Batches hold both directions, and are paired as they come.
    link_has_batches = np.bincount(link, kind == "send_recv")[link] > 0
    sender = np.where(kind == "send", rank, peer)
    flow = codes_of(link, np.where(link_has_batches, -1, sender))
    # The n-th message at one end of a flow is the n-th at the other, if both ends hold equally many.
    flow_end = codes_of(flow, rank)
    instance = codes_of(flow, group_sizes(flow_end), position_in(flow_end))
    return np.where((peer >= 0) & (group_sizes(instance) == 2), instance, -1)


def pair_by_time(rows: pd.DataFrame, place: Array) -> Array:
    """An instance for each row that ends together with a counterpart on another rank; else -1.

    Ranks that work in lockstep (tensor-parallel peers) all end together. Among them, a rank's partner is the
    one with the same `place` in its own group.
    """
    earlier, later = _possible_pairs(rows, place)
    if not len(earlier):
        return np.full(len(rows), -1)
    kind, end = rows["kind"].to_numpy(), rows["aligned_end"].to_numpy()
    gap = end[later] - end[earlier]
    # In a full pipeline all links finish at about one time, but only true partners' streams do so every time.
    lane = codes_of(rows["file"].to_numpy(), rows["queue"].to_numpy())
    lane_pair = codes_of(np.minimum(lane[earlier], lane[later]), np.maximum(lane[earlier], lane[later]))
    votes = np.bincount(lane_pair, 1 / (1 + gap / _CLOSE_NS))[lane_pair]
    # Replicas of one stage run the same batches in lockstep, but no plain send meets a plain receive.
    has_direction = (kind[earlier] != "send_recv") | (kind[later] != "send_recv")
    lanes_have_direction = np.bincount(lane_pair, has_direction)[lane_pair] > 0
    best_first = np.lexsort((gap, -votes, ~lanes_have_direction))
    return _greedy_pairing(earlier[best_first], later[best_first], len(rows))


def _possible_pairs(rows: pd.DataFrame, place: Array) -> tuple[Array, Array]:
    """Rows that could be the two ends of one message: the one that ends earlier, and the other."""
    window, file, rank, peer, kind = (
        rows[name].to_numpy() for name in ("window", "file", "rank", "peer", "kind")
    )
    start, end = rows["aligned_start"].to_numpy(), rows["aligned_end"].to_numpy()
    sends, receives = kind != "recv", kind != "send"

    def may_address(one: Array, other: Array) -> Array:
        return np.asarray((peer[one] < 0) | (peer[one] == rank[other]))

    by_end = np.lexsort((end, window))
    found = [np.zeros((2, 0), int)]
    for distance in range(1, min(_NEIGHBOURS, len(by_end)) + 1):
        earlier, later = by_end[:-distance], by_end[distance:]
        fits = (window[earlier] == window[later]) & (file[earlier] != file[later])
        fits &= end[later] - end[earlier] < _ENDS_WITHIN_NS
        fits &= start[later] - end[earlier] < _STARTS_WITHIN_NS
        fits &= (sends[earlier] & receives[later]) | (receives[earlier] & sends[later])
        fits &= may_address(earlier, later) & may_address(later, earlier)
        fits &= place[file[earlier]] == place[file[later]]
        found.append(np.stack([earlier[fits], later[fits]]))
    earlier, later = np.concatenate(found, axis=1)
    return earlier, later


def _greedy_pairing(one: Array, other: Array, row_count: int) -> Array:
    """Takes the pairs `(one[i], other[i])` in order, but for those with a row that is taken already."""
    instance = np.full(row_count, -1)
    while len(one):
        # Each round takes every pair that is the first choice of both its rows.
        pair = np.arange(len(one))
        first_choice = np.full(row_count, len(one))
        np.minimum.at(first_choice, np.concatenate([one, other]), np.tile(pair, 2))
        taken = (first_choice[one] == pair) & (first_choice[other] == pair)
        instance[one[taken]] = instance[other[taken]] = one[taken]
        still_free = (instance[one] < 0) & (instance[other] < 0)
        one, other = one[still_free], other[still_free]
    return instance
