"""Which rank failed first. Its peers soon fail too: they lose it, time out, or are ended by the launcher."""

import signal
from collections.abc import Mapping
from dataclasses import dataclass
from enum import Enum

from tracekit.job.hang.activity import users_site
from tracekit.model.sites import Site
from tracekit.read.live import LiveRank, stack_from
from tracekit_collectors.protocol.live import LOST_PEER, TIMEOUT


class Way(Enum):
    """How a rank left its job. The value is the `cause` of the finding."""

    EXCEPTION = "exception"
    SIGNAL = "signal"
    EXIT = "exit"  # with a status other than 0
    VANISHED = "vanished"  # with no last heartbeat, and under a launcher that did not tell us why
    LEFT_EARLY = "left_early"  # with no sign of an error, while its peers needed it
    COMMUNICATION = "communication"  # through a collective that failed


@dataclass(frozen=True)
class Departure:
    rank: int
    way: Way
    time: float  # seconds since the Unix epoch
    exception: str = ""
    reason: str = ""  # one of those in `protocol.live`
    status: int = 0  # negative for a signal
    site: Site | None = None
    rank_is_known: bool = True

    def is_like(self, other: "Departure") -> bool:
        return all(vars(self)[key] == vars(other)[key] for key in ("way", "exception", "status", "site"))


@dataclass(frozen=True)
class Crash:
    first: Departure
    ranks: tuple[int, ...]  # Several if nothing tells which was first; none if only victims are known.
    alike: tuple[int, ...]  # the others that failed in the same way
    victims: tuple[Departure, ...]  # those whose collectives failed
    is_alone: bool = False  # whether the job has one rank


def crash_of(ranks: Mapping[int, LiveRank], job_status: int) -> Crash | None:
    """`job_status` is 0 unless the job's command has failed. None if no rank is known to have failed."""
    is_alone = len(ranks) == 1 and all((rank.heartbeat.world_size or 1) == 1 for rank in ranks.values())
    found = (_departure(number, rank, job_status if is_alone else 0) for number, rank in ranks.items())
    departures = sorted(filter(None, found), key=lambda one: one.time)
    victims = tuple(one for one in departures if one.way == Way.COMMUNICATION)
    own = [one for one in departures if one.way != Way.COMMUNICATION]
    if victims:
        # A peer notices a closed connection before the launcher notices the death, but a timeout takes long.
        may_be_later = victims[0].reason == LOST_PEER
        own = [
            one for one in own if one.time < victims[0].time or (may_be_later and not _was_ended(one, ranks))
        ]
    if own:
        if not own[0].rank_is_known:
            return Crash(own[0], (), (), ())
        alike = sorted(one.rank for one in own[1:] if one.is_like(own[0]))
        return Crash(own[0], (own[0].rank,), tuple(alike), victims, is_alone)
    return _without_known_cause(ranks, victims) if victims else None


def early_kill(signal_number: int) -> Crash:
    """Of a process that had not joined the job, and so has no log."""
    return Crash(Departure(0, Way.SIGNAL, 0.0, status=-signal_number, rank_is_known=False), (), (), ())


def _departure(number: int, rank: LiveRank, job_status: int) -> Departure | None:
    failure, reaped, beat = rank.failure, rank.reaped, rank.heartbeat
    if failure is not None:
        way = Way.EXCEPTION if failure.exception else Way.EXIT
        way = Way.COMMUNICATION if failure.reason in (LOST_PEER, TIMEOUT) else way
        site = users_site(stack_from(failure.frames))
        site = site and failure.named(site)
        how = (failure.exception, failure.reason, failure.status)
        return Departure(number, way, failure.time, *how, site, failure.rank_is_known)
    if reaped is not None and not reaped.outlived:
        if reaped.status == -signal.SIGABRT and rank.has_stalled:  # how NCCL's watchdog ends a wait
            return Departure(number, Way.COMMUNICATION, reaped.time, reason=TIMEOUT, status=reaped.status)
        way = Way.SIGNAL if reaped.status < 0 else Way.EXIT
        return Departure(number, way, beat.time if beat.ended else reaped.time, status=reaped.status)
    if reaped is None and job_status < 0 and not beat.ended:
        return Departure(number, Way.SIGNAL, beat.time, status=job_status)
    return None


def _was_ended(departure: Departure, ranks: Mapping[int, LiveRank]) -> bool:
    """Whether it only obeyed its launcher, as when a handler of SIGTERM exits."""
    reaped = ranks[departure.rank].reaped
    return departure.way == Way.EXIT and reaped is not None and reaped.outlived


def _without_known_cause(ranks: Mapping[int, LiveRank], victims: tuple[Departure, ...]) -> Crash:
    """The suspects are the ranks that were last heard of before the first collective failed."""
    first = victims[0]
    unexplained = {
        number: rank.heartbeat
        for number, rank in ranks.items()
        if rank.failure is None and rank.reaped is None and rank.heartbeat.time < first.time
    }
    left = [number for number, beat in unexplained.items() if beat.ended]
    # A rank that makes its peers time out may be alive, and be killed right after them.
    vanished = list(unexplained) if first.reason == LOST_PEER else []
    for way, suspects in ((Way.LEFT_EARLY, left), (Way.VANISHED, vanished)):
        if suspects:
            return Crash(
                Departure(suspects[0], way, unexplained[suspects[0]].time), tuple(suspects), (), victims
            )
    return Crash(first, (), (), victims)
