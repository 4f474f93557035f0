"""Clock offsets, from the fact that the members of a collective finish together."""

import heapq
from collections import defaultdict
from dataclasses import dataclass, replace
from enum import IntEnum

import numpy as np
import pandas as pd

from tracekit.model.arrays import starts_of_runs
from tracekit.model.columns import Array

# The profiler maps a device's clock onto its host's to a few microseconds, so no offset is surer than this.
_LEAST_UNCERTAINTY_NS = 5_000
# With one or two ends, or only sends, no spread can be measured. Members' ends differ by about this much.
_FEW_ENDS_UNCERTAINTY_NS = 50_000
_FEW_ENDS = 2
# For normal scatter, the standard deviation is about this many times the median distance from the middle.
_DEVIATION_PER_SPREAD = 1.5
# gloo's members finish when the scheduler next runs their threads, about a millisecond apart.
_GLOO_SCATTER_NS = 1_000_000
# This share of gloo's spans may close late, so the bounds on an offset ignore the most extreme ones.
_GLOO_OUTLIER_PERCENT = 10
# NCCL's members finish within tens of microseconds, and within a few hundred across nodes. Above the first
# figure, peers that were only inferred are in doubt. Above the second, the match is wrong.
_DOUBTFUL_NS = 100_000
_MOST_GPU_SCATTER_NS = 2_000_000
# NTP slews a clock by at most 500 parts per million.
_MOST_DRIFT = 5e-4
# A drift is fitted from the first and the last third of the ends, which needs a median of this many in each.
_ENDS_PER_THIRD = 3
# It is believed if, over the recording, it amounts to this many times the scatter that remains.
_DRIFT_OVER_SCATTER = 4


class Grade(IntEnum):
    """How sure it is that two ranks are peers. The surest links are used first."""

    RECORDED = 0
    # Their ends agree, and do so on the clocks as recorded. Groups of two pipeline stages can end a constant
    # time apart, and so pass for peers with a wrong clock, but that time is never close to 0.
    CLOCKS_AGREE = 1
    MANY_ENDS_AGREE = 2
    CLOSING = 3  # a small collective of all ranks that ends the step
    SEND_RECV = 4
    FEW_ENDS_AGREE = 5
    GUESS = 6


@dataclass(frozen=True, order=True)
class Link:
    """At time t, the clock of `file` is ahead of that of `reference` by `offset + drift * (t - at)`."""

    grade: Grade
    uncertainty: float
    reference: int
    file: int
    offset: float
    drift: float = 0.0
    at: float = 0.0


@dataclass
class Clocks:
    """One entry per file. A file's time t is `t + shift - drift * t` on its window's common clock."""

    shift: Array
    drift: Array
    offset: Array  # how far its own clock was found to be ahead
    uncertainty: Array  # NaN where nothing ties it to the window's first rank

    def align(self, file: Array | int, time: Array) -> Array:
        return np.asarray(time + self.shift[file] - (self.drift[file] * time).astype(np.int64))


@dataclass(frozen=True)
class _Line:
    """A clock difference of `offset + drift * (t - at)`."""

    offset: float
    drift: float
    at: float
    spread: float  # the median distance of the measurements from the line


def links_from_ends(rows: pd.DataFrame, instance: Array, grade: Grade, *, gloo: bool) -> list[Link]:
    """A link from the first file of each instance to each other member. `rows` are on uncorrected clocks."""
    rows, instance = rows[instance >= 0], instance[instance >= 0]
    file, start, end = (rows[name].to_numpy() for name in ("file", "raw_start", "raw_end"))
    first_member = pd.Series(np.arange(len(rows))).groupby(instance).transform("first").to_numpy()
    reference_file = file[first_member]
    others = np.flatnonzero(file != reference_file)
    if not len(others):
        return []
    others = others[np.lexsort((end[others], file[others], reference_file[others]))]
    opens_pair = starts_of_runs(reference_file[others]) | starts_of_runs(file[others])

    links = []
    for own in np.split(others, np.flatnonzero(opens_pair)[1:]):  # the rows of one pair of files
        peer = first_member[own]
        line = _fit(difference=(end[own] - end[peer]).astype(float), time=end[own].astype(float))
        least = _LEAST_UNCERTAINTY_NS if len(own) > _FEW_ENDS else _FEW_ENDS_UNCERTAINTY_NS
        link = Link(
            grade=grade,
            uncertainty=max(_DEVIATION_PER_SPREAD * line.spread, least),
            reference=int(file[peer[0]]),
            file=int(file[own[0]]),
            offset=line.offset,
            drift=line.drift,
            at=line.at,
        )
        if gloo:
            links.append(_bounded(link, at_least=start[own] - end[peer], at_most=end[own] - start[peer]))
        elif line.spread <= _MOST_GPU_SCATTER_NS:
            links.append(link if grade == Grade.RECORDED else _regraded(link))
    return links


def _regraded(link: Link) -> Link:
    """A link between peers that were only inferred, graded by how well their ends agree."""
    if link.uncertainty > _DOUBTFUL_NS:
        return replace(link, grade=Grade.GUESS)
    return replace(link, grade=Grade.CLOCKS_AGREE) if abs(link.offset) <= _DOUBTFUL_NS else link


def _bounded(link: Link, *, at_least: Array, at_most: Array) -> Link:
    """gloo's ends scatter, but no member can end before another starts. That bounds the offset."""
    low = np.percentile(at_least, 100 - _GLOO_OUTLIER_PERCENT)
    high = np.percentile(at_most, _GLOO_OUTLIER_PERCENT)
    offset = 0.0 if low <= 0 <= high else float(np.clip(link.offset, min(low, high), max(low, high)))
    uncertainty = max(min(link.uncertainty, abs(high - low) / 2), _GLOO_SCATTER_NS)
    return replace(link, offset=offset, drift=0.0, uncertainty=uncertainty)


def _fit(difference: Array, time: Array) -> _Line:
    """A line through the differences, from medians so that outliers do not move it. `time` is sorted."""
    at, offset = _median(time), _median(difference)
    level_line = _Line(offset=offset, drift=0.0, at=at, spread=_median(np.abs(difference - offset)))
    third = len(time) // 3
    span = _median(time[-third:]) - _median(time[:third]) if third >= _ENDS_PER_THIRD else 0
    if span <= 0:
        return level_line
    drift = (_median(difference[-third:]) - _median(difference[:third])) / span
    without_drift = difference - drift * (time - at)
    offset = _median(without_drift)
    spread = _median(np.abs(without_drift - offset))
    stands_out = abs(drift) * span > max(_DRIFT_OVER_SCATTER * spread, _LEAST_UNCERTAINTY_NS)
    if stands_out and abs(drift) < _MOST_DRIFT:
        return _Line(offset=offset, drift=drift, at=at, spread=spread)
    return level_line


def _median(values: Array) -> float:
    ordered = np.sort(values)  # several times faster than np.median on a few values
    return float(ordered[(len(values) - 1) // 2] + ordered[len(values) // 2]) / 2


def links_from_sends(rows: pd.DataFrame, instance: Array) -> list[Link]:
    """Nothing is received before it is sent. Traffic both ways bounds the offset from both sides."""
    if not (instance >= 0).any():
        return []
    rows = rows.assign(instance=instance)[instance >= 0][["instance", "file", "kind", "raw_start", "raw_end"]]
    pairs = rows.merge(rows, on="instance", suffixes=("_a", "_b")).query("file_a < file_b")
    bounds = pairs.assign(
        low=(pairs["raw_start_b"] - pairs["raw_end_a"]).where(pairs["kind_a"] != "send"),
        high=(pairs["raw_end_b"] - pairs["raw_start_a"]).where(pairs["kind_b"] != "send"),
    )
    tightest = bounds.groupby(["file_a", "file_b"]).agg(low=("low", "max"), high=("high", "min"))
    links = []
    for reference, file, low, high in tightest.reset_index().itertuples(index=False):
        offset = float(np.nanmean([low, high])) if low > 0 or high < 0 else 0.0
        half_width = abs(high - low) / 2 if np.isfinite(high - low) else _GLOO_SCATTER_NS
        # The bounds prove an offset that is not 0. An uncertainty above it would keep it from being applied.
        uncertainty = max(min(half_width, abs(offset) or half_width), _FEW_ENDS_UNCERTAINTY_NS)
        links.append(Link(Grade.SEND_RECV, uncertainty, reference=reference, file=file, offset=offset))
    return links


def solve(links: list[Link], raw_shift: Array, window: Array) -> Clocks:
    """Follows the surest links outwards from each window's first file, as Prim's algorithm does.

    `raw_shift` holds, for each file, when it began on the uncorrected clocks.
    """
    count = len(raw_shift)
    ahead = np.zeros(count)  # at time 0 of the uncorrected clocks
    drift = np.zeros(count)
    uncertainty = np.full(count, np.nan)
    placed = np.zeros(count, bool)
    links_of: dict[int, list[Link]] = defaultdict(list)
    for link in links:
        links_of[link.reference].append(link)
        links_of[link.file].append(link)

    def place(link: Link, known: int, new: int) -> None:
        offset = link.offset if abs(link.offset) >= link.uncertainty or link.drift else 0.0
        # Each clock's error is a line in its own time, and `link.at` is on the clock of `link.file`.
        at = {link.file: link.at, link.reference: link.at - offset}
        sign = 1 if new == link.file else -1
        drift[new] = drift[known] + sign * link.drift
        ahead[new] = ahead[known] + drift[known] * at[known] + sign * offset - drift[new] * at[new]
        uncertainty[new] = np.hypot(uncertainty[known], link.uncertainty)
        placed[new] = True

    for root in range(count):
        if placed[root]:
            continue
        placed[root] = True
        if root == 0 or window[root] != window[root - 1]:
            uncertainty[root] = 0.0
        frontier = sorted(links_of[root])
        while frontier:
            link = heapq.heappop(frontier)
            known, new = (
                (link.reference, link.file) if placed[link.reference] else (link.file, link.reference)
            )
            if not placed[new]:
                place(link, known, new)
                for onward in links_of[new]:
                    heapq.heappush(frontier, onward)

    offset_ns = np.round(ahead + drift * raw_shift).astype(np.int64)
    shift = raw_shift - offset_ns
    window_start = pd.Series(shift).groupby(window).transform("min").to_numpy()
    return Clocks(shift=shift - window_start, drift=drift, offset=offset_ns, uncertainty=uncertainty)
