"""Memory that grows with the steps: how fast, when it runs out, and which variable keeps it."""

import math
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from tracekit.job.memory.trend import Trend, steady_growth
from tracekit.read.memory_log import Census, Holding, RankMemory
from tracekit_collectors.protocol.memory_log import AT_END, DURING, HOST, WORKERS

_MIB = 2**20
# The steps and bytes of growth that make a finding. The heap of a healthy process creeps too, so host memory
# that no variable accounts for needs more. A job that has run out needs no further proof.
_NEEDED = 16, 16 * _MIB
_NEEDED_IF_UNEXPLAINED = 32, 128 * _MIB
_NEEDED_IF_RAN_OUT = 3, 16 * _MIB
_LEAST_READINGS = 8  # with fewer, those of profiled steps are used too
_KEEPERS_SHARE = 0.2  # of the growth
_HORIZON_STEPS, _HORIZON_FACTOR = 10**6, 10  # Growth that fits for longer than both is harmless.


@dataclass(frozen=True)
class Growth:
    rank: int
    place: str
    trend: Trend
    used_bytes: int  # at the last step
    keepers: tuple[Holding, ...]  # the one that grew most first
    census: Census | None  # that names them
    is_accounted_for: bool  # If not, the keepers are small, and the heap grows around them.
    has_run_out: bool
    room_bytes: float  # NaN where there is no limit
    shared_room_bytes: float
    runs_out_at: int | None = None


def place_in_process(place: str) -> str:
    """A worker's census speaks of its own host memory."""
    return HOST if place == WORKERS else place


def growths(by_rank: Mapping[int, RankMemory], ran_out: Mapping[int, set[str]]) -> list[Growth]:
    """`ran_out` has the places at which ranks did. Those that run out first come first."""
    found = [
        growth
        for rank, memory in by_rank.items()
        for growth in _of_rank(rank, memory, ran_out.get(rank, set()))
    ]
    rate_by_host: Counter[str] = Counter()
    for one in found:
        if not math.isnan(one.shared_room_bytes):
            rate_by_host[by_rank[one.rank].host] += math.ceil(one.trend.bytes_per_step)
    dated = [_with_end(one, rate_by_host[by_rank[one.rank].host]) for one in found]
    near = [
        one
        for one in dated
        if (one.runs_out_at or 0) <= max(_HORIZON_STEPS, _HORIZON_FACTOR * one.trend.last_step)
        or one.has_run_out
    ]
    return sorted(near, key=lambda one: (not one.has_run_out, one.runs_out_at or math.inf))


def _with_end(growth: Growth, rate_of_host: int) -> Growth:
    left = np.fmin(
        growth.room_bytes / growth.trend.bytes_per_step, growth.shared_room_bytes / max(rate_of_host, 1)
    )
    return growth if np.isnan(left) else replace(growth, runs_out_at=growth.trend.last_step + math.ceil(left))


def _of_rank(rank: int, memory: RankMemory, ran_out: set[str]) -> Iterator[Growth]:
    readings = memory.readings
    between_steps = readings[(readings["taken"] != DURING) & (readings["step"] > 0)]
    for name, rows in between_steps.groupby("place"):
        place, unprofiled = str(name), rows[rows["taken"] == AT_END]
        is_cut_short = place in ran_out and len(unprofiled) < _LEAST_READINGS
        used = (rows if is_cut_short else unprofiled).drop_duplicates("step", keep="last")
        if len(used) < _LEAST_READINGS and place not in ran_out:
            continue
        trend = steady_growth(used["step"].to_numpy(), used["used_bytes"].to_numpy())
        if trend is None and is_cut_short:
            trend = _by_censuses(_censuses_of(memory, place), place_in_process(place))
        if trend is None:
            continue
        growth = _explained(rank, place, trend, used, memory, has_run_out=place in ran_out)
        if _is_a_finding(growth) and (growth.is_accounted_for or not is_cut_short):
            yield growth


def _censuses_of(memory: RankMemory, place: str) -> list[Census]:
    return memory.censuses.get(WORKERS if place == WORKERS else AT_END, [])


def _by_censuses(censuses: list[Census], place: str) -> Trend | None:
    """For a job that ran out within a few readings: the last two censuses must find the same pace."""
    paces = [
        (census.earlier_step, census.step, max(one.grown_in(place) for one in census.holdings) / steps)
        for census in censuses[-2:]
        if census.holdings
        and census.earlier_step is not None
        and (steps := census.step - census.earlier_step) > 0
    ]
    if len(paces) < 2:
        return None
    (first_step, _, earlier_pace), (_, last_step, pace) = paces
    return Trend(first_step, last_step, pace) if 0 < earlier_pace / 2 <= pace <= 2 * earlier_pace else None


def _explained(
    rank: int, place: str, trend: Trend, rows: pd.DataFrame, memory: RankMemory, *, has_run_out: bool
) -> Growth:
    censuses = _censuses_of(memory, place)
    # Each loader's worker has a census of its own.
    latest = [one for one in censuses if one.step == censuses[-1].step and one.step > trend.first_step]
    explained = [(_large_keepers(census, place, trend), census) for census in latest]
    keepers, census = max(explained, key=lambda pair: len(pair[0]), default=((), None))
    is_accounted_for = bool(keepers)
    if census is not None and not keepers and place == HOST:
        keepers = _small_keepers(census)
    last = rows.iloc[-1]
    rooms = last["room_bytes"], last["shared_room_bytes"]
    used = int(last["used_bytes"])
    return Growth(rank, place, trend, used, keepers, census, is_accounted_for, has_run_out, *rooms)


def _large_keepers(census: Census, place: str, trend: Trend) -> tuple[Holding, ...]:
    # One worker of many answers for all, so its share can be small.
    share = _KEEPERS_SHARE / (16 if place == WORKERS else 1)
    where, steps = place_in_process(place), min(census.step - (census.earlier_step or 0), trend.steps)
    since_start = trend.bytes_per_step * (census.step - trend.first_step)
    keepers = [
        holding
        for holding in census.holdings
        if holding.grown_in(where) >= share * trend.bytes_per_step * max(steps, 1)
        and (holding.gained > 0 or holding.earlier_bytes.get(where, 0) > holding.grown_in(where) / 16)
        and holding.bytes_in(where) >= share * since_start
    ]
    return tuple(sorted(keepers, key=lambda holding: -holding.grown_in(where)))


def _small_keepers(census: Census) -> tuple[Holding, ...]:
    """Small blocks that outlive their step lie between large ones, whose space can then not be used again."""
    gaining = [
        one for one in census.holdings if one.gained > 1 and one.has_tensors and one.grown_in(HOST) > 0
    ]
    return tuple(sorted(gaining, key=lambda one: (not one.has_graph, -one.grown_in(HOST)))[:1])


def _is_a_finding(growth: Growth) -> bool:
    if growth.has_run_out:
        steps, grown_bytes = _NEEDED_IF_RAN_OUT
    elif growth.keepers and all(keeper.is_bounded for keeper in growth.keepers):
        return False
    else:
        has_cause = growth.is_accounted_for or any(keeper.has_graph for keeper in growth.keepers)
        is_exact = growth.place not in (HOST, WORKERS)
        steps, grown_bytes = _NEEDED if has_cause or is_exact else _NEEDED_IF_UNEXPLAINED
    return growth.trend.steps >= steps and growth.trend.grown_bytes >= grown_bytes
