"""What the ranks' logs say of the job's memory: what grew, and whether that is how the job ended."""

from collections.abc import Mapping
from dataclasses import dataclass

from msgspec.structs import replace

from tracekit.job.history.crash import Crash
from tracekit.job.history.ending import Ending, signal_name
from tracekit.job.memory.growth import Growth, growths
from tracekit.job.memory.kills import Kill, kill_for_memory
from tracekit.read.memory_log import Overrun, RankMemory
from tracekit_collectors.protocol.memory_log import HOST, WORKERS


@dataclass(frozen=True)
class JobMemory:
    by_rank: Mapping[int, RankMemory]
    growths: list[Growth]
    overrun: Overrun | None  # of the rank that failed first
    kill: Kill | None
    has_unlogged_kill: bool  # The kernel counted one, but no reading tells of the process that it killed.


def job_memory(
    by_rank: Mapping[int, RankMemory], ending: Ending | None, crash: Crash | None, oom_kills: int
) -> JobMemory:
    overrun = by_rank[crash.first.rank].overrun if crash and by_rank else None
    if crash and overrun and overrun.place == WORKERS:  # A worker is asked for its census.
        latest = by_rank[crash.first.rank].censuses.get(WORKERS, [])
        overrun = replace(
            overrun, census=next((one for one in latest[-1:] if one.step == overrun.step), None)
        )
    kill = None if overrun else kill_for_memory(ending, crash, by_rank, oom_kills)
    ran_out = {rank: {one.overrun.place} for rank, one in by_rank.items() if overrun and one.overrun}
    if kill is not None:
        ran_out[kill.rank] = {HOST, WORKERS}
    got_sigkill = crash is not None and signal_name(crash.first.status) == "SIGKILL"
    has_unlogged_kill = got_sigkill and oom_kills > 0 and not (overrun or kill)
    return JobMemory(by_rank, growths(by_rank, ran_out), overrun, kill, has_unlogged_kill)
