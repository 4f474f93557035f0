"""`out_of_memory` for a job under `collect`: from its exception, or for a kill from what it had logged."""

import math
from collections.abc import Sequence

from tracekit.findings.advice import keeping
from tracekit.findings.finding import OUT_OF_MEMORY, Finding
from tracekit.findings.memory_wording import categories_text, place_text
from tracekit.findings.remedy import sentences
from tracekit.findings.rules import crash as crash_rule
from tracekit.findings.rules import memory_growth, overruns
from tracekit.job.account.user_lines import LineTime
from tracekit.job.history.crash import Crash
from tracekit.job.memory.growth import Growth, place_in_process
from tracekit.job.memory.kills import Kill
from tracekit.model.allocations import Origin
from tracekit.model.sites import Site
from tracekit.model.vocabulary.allocations import frame_of, origin_of
from tracekit.read.live import LiveRank
from tracekit.read.memory_log import Census, Holding, Overrun, RankMemory, site_of
from tracekit.summary.allocations import State
from tracekit.text import plural, rank_list, size
from tracekit_collectors.protocol.memory_log import DURING, HOST, WORKERS

_LARGE_SHARE = 0.2  # of the memory in use: a variable or a growth that is to blame has at least this
_LEAST_BYTES = 16 * 2**20
_NAMED_SHARE, _MOST_NAMED = 0.05, 3
_LEAST_GAINED = 3  # items or passes, for a variable to count as piling up
_LESS_WHILE_LOADING = (
    "Each rank on a host loads its own copy of the weights and the data. Map large files, as with "
    "`torch.load(mmap=True)`, build the model on the `meta` device, or give the job more memory."
)


def of_exception(crash: Crash, live: LiveRank, overrun: Overrun, growths: Sequence[Growth]) -> Finding:
    """`live` and `overrun` are of the rank that failed first."""
    ranks, place = [*crash.ranks, *crash.alike], overrun.place
    frames = live.failure.frames if live.failure else []
    origin = origin_of([frame_of(*frame) for frame in frames])
    origin = origin._replace(line=live.failure.named(origin.line)) if live.failure else origin
    state = overruns.state_at(overrun)
    lacking = max((overrun.asked_bytes or 0) - (overrun.free_bytes or 0), 0)
    least_bytes = max(_LARGE_SHARE * state.used_bytes, lacking, _LEAST_BYTES)
    growth = _growth_to_blame(growths, crash.first.rank, {place}, least_bytes)
    keepers = _piling_up(overrun.census, place_in_process(place), least_bytes)
    cause, remark, advice = overruns.explained(overrun, state, origin, live.heartbeat.world_size or 1)
    if growth is not None and (growth.is_accounted_for or not keepers):
        cause, keepers, advice = "growth", growth.keepers, memory_growth.advice_on(growth)
    elif keepers:
        cause, advice = "growth", keeping.release_within_step(keepers[0], place)
    asked = f": it asked for {size(overrun.asked_bytes, 2)}" if overrun.asked_bytes else ""
    free = f" with {size(overrun.free_bytes, 2)} free" if lacking and overrun.free_bytes is not None else ""
    when = f"in step {overrun.step:,}" if overrun.step else "before its first step had ended"
    who = f"A loader's worker of {rank_list(ranks)}" if place == WORKERS else rank_list(ranks).capitalize()
    who = who if ranks else "The job"
    what = "host memory" if place in (HOST, WORKERS) else "GPU memory"
    return Finding(
        kind=OUT_OF_MEMORY,
        cause=cause,
        ranks=ranks,
        title=f"{who} ran out of {what}{place_text(origin)} {when}{asked}{free}{_filled_by(keepers)}",
        evidence=sentences(
            _in_use_text(overrun, state),
            _variables_text(overrun.census, place, state.used_bytes),
            _growth_text(growth),
            remark,
            crash_rule.peers_text(crash),
        ),
        advice=advice,
        sites=_sites(keepers, origin.line, crash.first.site),
    )


def of_kill(kill: Kill, crash: Crash | None, memory: RankMemory, growths: Sequence[Growth]) -> Finding:
    used = sum(kill.used.values())
    growth = _growth_to_blame(growths, kill.rank, {HOST, WORKERS}, _LARGE_SHARE * used)
    census = next((one for one in memory.censuses.get(DURING, [])[-1:] if one.step >= kill.step), None)
    keepers = _piling_up(census, HOST, _LARGE_SHARE * used / 2)  # It was taken with room still left.
    cause, advice = "killed", overruns.LESS_ON_HOST
    if growth is not None and (growth.is_accounted_for or not keepers):
        keepers, advice = growth.keepers, memory_growth.advice_on(growth)
    elif keepers:
        advice = keeping.release_within_step(keepers[0], HOST)
    running = site_of(census.line) if census and census.line else None
    who = f"A loader's worker of rank {kill.rank}" if kill.is_workers else f"Rank {kill.rank}"
    how = "was killed by the kernel" if kill.is_certain else "was killed, probably"
    workers = f", and its loader's workers {size(kill.used[WORKERS])}" if WORKERS in kill.used else ""
    what = "for lack of host memory"
    others = f"The {plural(kill.ranks_on_host, 'rank')} of its host had {size(kill.host_bytes)} in all."
    return Finding(
        kind=OUT_OF_MEMORY,
        cause=cause,
        ranks=[kill.rank],
        title=f"{who} {how} {what} in step {kill.step:,} or later{_filled_by(keepers)}",
        evidence=sentences(
            f"At its last reading it had {size(kill.used[HOST])}{workers}.",
            others if kill.ranks_on_host > 1 else "",
            ""
            if math.isnan(kill.room_bytes)
            else f"The machine, or the job's control group, had {size(kill.room_bytes)} left.",
            f"It was last seen growing{place_text(Origin(line=running))}." if running else "",
            _variables_text(census, HOST, used),
            _growth_text(growth),
            "" if kill.is_certain else "No kill by the kernel was counted, so check the scheduler's log.",
            crash_rule.peers_text(crash) if crash else "",
        ),
        advice=advice,
        sites=_sites(keepers, running),
    )


def of_unlogged_kill(crash: Crash) -> Finding:
    is_early = not crash.first.rank_is_known
    who = "One of the job's processes" if is_early else rank_list(crash.ranks).capitalize()
    when = ", before any had joined a process group or run a backward pass" if is_early else ""
    return Finding(
        kind=OUT_OF_MEMORY,
        cause="killed",
        ranks=list(crash.ranks),
        title=f"{who} was killed by the kernel for lack of host memory{when}",
        evidence=sentences(
            "It got SIGKILL, and the kernel counted a kill for memory while the job ran.",
            "Its memory was not logged, so the size and the line are unknown; `dmesg` has the size.",
            crash_rule.peers_text(crash),
        ),
        advice=_LESS_WHILE_LOADING if is_early else overruns.LESS_ON_HOST,
    )


def _growth_to_blame(
    growths: Sequence[Growth], rank: int, places: set[str], least_bytes: float
) -> Growth | None:
    own = [
        one
        for one in growths
        if one.rank == rank and one.place in places and one.trend.grown_bytes >= least_bytes
    ]
    return max(own, key=lambda one: one.trend.grown_bytes, default=None)


def _piling_up(census: Census | None, place: str, least_bytes: float) -> tuple[Holding, ...]:
    """A list of one forward pass's hidden states is that pass's activations, and no pile."""
    piles = [
        holding
        for holding in (census.holdings if census else ())
        if holding.grown_in(place) >= least_bytes
        and holding.gained >= _LEAST_GAINED
        and (holding.passes >= _LEAST_GAINED or not holding.has_graph)
    ]
    return tuple(sorted(piles, key=lambda holding: -holding.grown_in(place)))


def _filled_by(keepers: tuple[Holding, ...]) -> str:
    return "".join(f", after {keeping.with_line(keeper)} had grown" for keeper in keepers[:1])


def _in_use_text(overrun: Overrun, state: State) -> str:
    if overrun.place == WORKERS:
        return ""
    if overrun.place == HOST:
        is_told = any(holder.size_bytes >= _NAMED_SHARE * state.used_bytes for holder in state.holders)
        return f"The process had {size(state.used_bytes)}" + (
            f", with {categories_text(state)}." if is_told else "."
        )
    return f"{size(state.used_bytes)} were in use: {categories_text(state)}."


def _variables_text(census: Census | None, place: str, used_bytes: int) -> str:
    where = place_in_process(place)
    holdings = sorted(census.holdings if census else (), key=lambda holding: -holding.bytes_in(where))
    named = [
        f"{keeping.name_of(holding)} ({keeping.content_text(holding, where)})"
        for holding in holdings[:_MOST_NAMED]
        if holding.bytes_in(where) >= max(_NAMED_SHARE * used_bytes, _LEAST_BYTES)
    ]
    return f"Variables that held most: {', '.join(named)}." if named else ""


def _growth_text(growth: Growth | None) -> str:
    if growth is None:
        return ""
    trend = growth.trend
    return f"It had grown by {size(trend.bytes_per_step)} per step since step {trend.first_step:,}."


def _sites(keepers: tuple[Holding, ...], *failed_at: Site | None) -> tuple[LineTime, ...]:
    """What piled up is to blame, and the allocation that then failed could have been any."""
    kept = keeping.lines_of(keepers)
    lines = {(site.line, site.name): site for site in failed_at if site and site.line}
    return tuple(dict.fromkeys((*kept, *(LineTime(site, 0) for site in lines.values()))))
