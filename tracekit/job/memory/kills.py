"""Whether a process that was killed ran out of memory. SIGKILL leaves no word, so the logs have to tell."""

from collections.abc import Mapping
from dataclasses import dataclass

from tracekit.job.history.crash import Crash, Way
from tracekit.job.history.ending import Ending, Outcome, signal_name
from tracekit.read.memory_log import RankMemory
from tracekit_collectors.protocol.memory_log import HOST, WORKERS

_NEARLY_FULL = 0.1  # the room that was left, over what the job's processes on the host took


@dataclass(frozen=True)
class Kill:
    rank: int
    is_workers: bool  # whether it was one of the rank's loader workers that was killed
    is_certain: bool  # whether the kernel counted a kill for memory
    step: int  # of the last reading
    used: dict[str, int]  # by the rank then, at HOST and WORKERS
    ranks_on_host: int
    host_bytes: int  # taken by all of those
    room_bytes: float  # that the machine and its control groups had left


def kill_for_memory(
    ending: Ending | None, crash: Crash | None, by_rank: Mapping[int, RankMemory], oom_kills: int
) -> Kill | None:
    """Where `collect` was killed too, as when a container's limit ends it whole, any rank may be the one."""
    if ending is None or ending.outcome == Outcome.INTERRUPTED:
        return None
    if crash is None:
        was_killed = ending.outcome == Outcome.VANISHED or signal_name(ending.status) == "SIGKILL"
        suspects = list(by_rank) if was_killed else []
    else:
        was_killed = crash.first.way == Way.VANISHED or signal_name(crash.first.status) == "SIGKILL"
        suspects = [rank for rank in crash.ranks if was_killed or by_rank[rank].worker_was_killed]
    last = {rank: _last_use(memory) for rank, memory in by_rank.items()} if suspects else {}
    for rank in sorted(suspects, key=lambda rank: -sum(last[rank].values())):
        memory, rows = by_rank[rank], by_rank[rank].readings
        rows = rows[rows["place"] == HOST]
        if not len(rows):
            continue
        neighbours = [other for other in by_rank if by_rank[other].host == memory.host]
        host_bytes = sum(sum(last[other].values()) for other in neighbours)
        room = float(rows["shared_room_bytes"].iloc[-1])
        if oom_kills or room <= _NEARLY_FULL * host_bytes:
            step, is_workers = int(rows["step"].iloc[-1]), memory.worker_was_killed
            return Kill(
                rank, is_workers, bool(oom_kills), step, last[rank], len(neighbours), host_bytes, room
            )
    return None


def _last_use(memory: RankMemory) -> dict[str, int]:
    last = memory.readings.groupby("place")["used_bytes"].last()
    return {place: int(last[place]) for place in (HOST, WORKERS) if place in last}
