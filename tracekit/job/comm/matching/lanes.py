"""Peers inferred from timing, for traces that record no process group.

A *lane* is one stream's collectives on one rank. Lanes that hold the same kinds and sizes are candidates;
true peers finish each collective together, so the differences of their end times barely vary.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pandas as pd

from tracekit.job.comm.matching.clocks import Grade, Link
from tracekit.model.arrays import codes_of, first_rows, group, group_sizes, position_in
from tracekit.model.columns import Array

# How much the difference of two peers' ends may vary. NCCL's members finish within tens of microseconds on
# one node. gloo's finish when the scheduler next runs their threads.
_GPU_TOLERANCE_NS = 60_000
_GLOO_TOLERANCE_NS = 3_000_000
# Across nodes it varies more, but not by more than this.
_LOOSEST_NS = 1_000_000
# Ends that vary this many times less than the starts do were brought together by the collective itself.
_STARTS_OVER_ENDS = 5
# Before the clocks are aligned they drift apart. Ordinary quartz is within 30 parts per million.
_USUAL_DRIFT = 3e-5
# The uncertainty of an offset that rests on one or two ends, or on sends, and the allowance made for it.
_COARSE_UNCERTAINTY_NS = 3 * _GPU_TOLERANCE_NS
_FEW_ENDS_ALLOWANCE_NS = 2 * _GPU_TOLERANCE_NS
_UNCERTAINTY_PER_SPREAD = 3
# A spread is the upper quartile of the distances, so that a quarter of the ends may be outliers.
_SPREAD_QUANTILE = 0.75
# Lanes are compared in pairs. A sample of this many collectives is enough, and bounds the cost.
_SAMPLES = 96
# With fewer ends than this, their spread says nothing.
ENOUGH_ENDS = 3
# A collective of at most this many bytes carries a loss or a gradient norm.
_SCALAR_BYTES = 4096


@dataclass
class Lanes:
    """Candidate lanes side by side: a row for each lane, a column for each place in the order of a step."""

    file: Array  # of each lane
    row: Array  # in the caller's frame; -1 where a lane has nothing in that place
    only_group: bool  # no rank has a second lane

    def values(self, column: Array) -> Array:
        """A column of the caller's frame by lane and place, for a sample of the places. NaN where empty."""
        shared = np.flatnonzero((self.row >= 0).sum(axis=0) > 1)
        row = self.row[:, shared[:: len(shared) // _SAMPLES + 1]]
        return np.where(row >= 0, column[row], np.nan)


def candidate_lanes(rows: pd.DataFrame, lane_key: Array, signature: Array) -> Iterator[Lanes]:
    """Each *family* of lanes: those of one window that hold the same signatures, on at least two ranks."""
    if not len(rows):
        return
    file, step_key = rows["file"].to_numpy(), rows["key"].to_numpy()
    lane, first_of_lane = group(file, lane_key)
    signature = codes_of(signature)
    # Two lanes share a place if, in one step, both hold equally many of a signature, and it is the n-th.
    series = codes_of(lane, step_key, signature)
    place = codes_of(step_key, signature, group_sizes(series), position_in(series))

    distinct = first_rows(lane, signature)
    signatures_held = (
        pd.Series(signature[distinct]).groupby(lane[distinct]).agg(lambda held: str(sorted(held)))
    )
    family_of_lane = codes_of(rows["window"].to_numpy()[first_of_lane], signatures_held.to_numpy())
    one_lane_per_rank = len(first_of_lane) == len(first_rows(file))

    for own in pd.Series(lane).groupby(family_of_lane[lane]).indices.values():
        lane_in_family, first_of_own_lane = group(lane[own])
        place_in_family, first_of_place = group(place[own])
        file_of_lane = file[own[first_of_own_lane]]
        if len(np.unique(file_of_lane)) > 1:
            row = np.full((len(file_of_lane), len(first_of_place)), -1, np.int32)
            row[lane_in_family, place_in_family] = own
            yield Lanes(file=file_of_lane, row=row, only_group=one_lane_per_rank)


def _known_count(values: Array) -> Array:
    """How many values of each row are not NaN."""
    return np.asarray(np.isfinite(values).sum(axis=1))


def _quantile(values: Array, share: float) -> Array:
    """The quantile of each row, ignoring NaN. It is much faster than `np.nanquantile`."""
    index = np.maximum(np.ceil(share * _known_count(values)).astype(int) - 1, 0)
    padded = np.pad(np.sort(values, axis=1), ((0, 0), (0, 1)), constant_values=np.nan)
    return np.asarray(padded[np.arange(len(values)), index])


def _median(values: Array) -> Array:
    return _quantile(values, 0.5)


def _spread(differences: Array) -> Array:
    """How far the values of each row lie from that row's median."""
    return _quantile(np.abs(differences - _median(differences)[:, None]), _SPREAD_QUANTILE)


def clusters(lanes: Lanes, start: Array, end: Array, *, aligned: bool, gloo: bool) -> Iterator[Array]:
    """Sets of peer lanes: by the spread of their ends' differences, or, once `aligned`, by their size."""
    starts, ends = lanes.values(start), lanes.values(end)
    lane_length = np.nan_to_num(_quantile(ends, 1.0) - _quantile(ends, 0.0))
    usual_tolerance = _GLOO_TOLERANCE_NS if gloo else _GPU_TOLERANCE_NS
    free = np.ones(len(lanes.file), bool)
    for reference in range(len(free)):
        if not free[reference]:
            continue
        free[reference] = False
        others = np.flatnonzero(free & (lanes.file != lanes.file[reference]))
        differences = ends[others] - ends[reference]
        shared_ends = _known_count(differences)
        if aligned:
            distance = _quantile(np.abs(differences), _SPREAD_QUANTILE)
            tolerance = usual_tolerance + _FEW_ENDS_ALLOWANCE_NS * (shared_ends < ENOUGH_ENDS)
            usable = shared_ends >= 1
        else:
            distance = _spread(differences)
            tolerance = usual_tolerance + _USUAL_DRIFT * lane_length[reference]
            usable = shared_ends >= ENOUGH_ENDS
        fits = usable & (distance <= tolerance)

        # Across nodes ends scatter more, and it is proof enough that they agree far better than starts do.
        # But so do those of sibling groups, so this is the last resort wherever there can be siblings.
        if lanes.only_group or not fits.any():
            start_spread = _spread(starts[others] - starts[reference])
            fits |= usable & (distance <= np.minimum(start_spread / _STARTS_OVER_ENDS, _LOOSEST_NS))

        closest_first = others[fits][np.argsort(distance[fits], kind="stable")]
        peers = closest_first[first_rows(lanes.file[closest_first])]  # the best lane of each file
        if len(peers):
            free[peers] = False
            yield np.append(reference, np.sort(peers))


def instances(lanes: Lanes, peers: Array) -> tuple[Array, Array]:
    """The rows of a set of peer lanes, and the place that each has."""
    row = lanes.row[peers]
    return row[row >= 0], np.nonzero(row >= 0)[1]


def guessed_links(lanes: Lanes, rows: pd.DataFrame, files_in_window: int) -> list[Link]:
    """Links between lanes too short to judge by their spread. If all ranks have one, they end together."""
    ends = lanes.values(rows["raw_end"].to_numpy())
    on_all_ranks = len(np.unique(lanes.file)) == files_in_window
    if not on_all_ranks or not ends.shape[1] or _known_count(ends).max() >= ENOUGH_ENDS:
        return []
    own = rows.iloc[lanes.row[lanes.row >= 0]]
    grade = Grade.GUESS
    # The gradient norm or the loss is reduced over all ranks as the step ends.
    if own["bytes"].between(0, _SCALAR_BYTES).all() and own["closes_step"].any():
        grade = Grade.CLOSING
        ends = lanes.values(np.where(rows["closes_step"], rows["raw_end"], np.nan))
    reference_lane = np.argmax(_known_count(ends) > 0)
    reference = int(lanes.file[reference_lane])
    offsets = _median(ends - ends[reference_lane])
    return [
        Link(grade, _COARSE_UNCERTAINTY_NS, reference=reference, file=file, offset=offset)
        for file, offset in zip(lanes.file.tolist(), offsets.tolist(), strict=True)
        if file != reference and np.isfinite(offset)
    ]


def links_from_exchanges(lanes: Lanes, rows: pd.DataFrame) -> list[Link]:
    """Coarse links between lanes of sends and receives whose peers are not recorded."""
    first_place = np.argmax(lanes.row >= 0, axis=1)
    opens_with = rows["kind"].to_numpy()[lanes.row[np.arange(len(lanes.file)), first_place]]
    receivers = np.flatnonzero(opens_with == "recv")
    if not len(receivers):
        return []
    ends = lanes.values(rows["raw_end"].to_numpy())
    links = []
    for sender in np.flatnonzero(opens_with == "send").tolist():
        differences = ends[receivers] - ends[sender]
        spread = np.where(_known_count(differences) >= ENOUGH_ENDS, _spread(differences), np.inf)
        best = int(np.argmin(spread))
        if spread[best] < _LOOSEST_NS:
            link = Link(
                grade=Grade.SEND_RECV,
                uncertainty=max(_UNCERTAINTY_PER_SPREAD * spread[best], _COARSE_UNCERTAINTY_NS),
                reference=int(lanes.file[sender]),
                file=int(lanes.file[receivers[best]]),
                offset=float(_median(differences)[best]),
            )
            links.append(link)
    return links
