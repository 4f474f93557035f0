"""Weighs the suspects of a very large job on a replay of its representatives, which takes far less memory."""

from collections.abc import Callable
from dataclasses import replace

from tracekit.findings.suspect import Suspect
from tracekit.job.comm.representatives import MOST_RANKS_REPLAYED, representatives
from tracekit.job.job import Job


def is_replayed_whole(job: Job) -> bool:
    return len(job.ranks) <= MOST_RANKS_REPLAYED


def for_replay(
    job: Job, suspects: list[Suspect], find: Callable[[Job], list[Suspect]]
) -> tuple[Job, list[Suspect]]:
    """The job to replay, and the suspects with repairs that fit it. Their words stay those of the whole job.

    The whole job is replayed after all, unless the representatives show every fault that has a repair.
    """
    small = None if is_replayed_whole(job) else representatives(job, [suspect.ranks for suspect in suspects])
    if small is None:
        return job, suspects
    unpaired = find(small)
    paired = []
    for suspect in suspects:
        twin = next((other for other in unpaired if _same_fault(suspect, other)), None)
        if suspect.repair and not (twin and twin.repair):
            return job, suspects
        unpaired = [other for other in unpaired if other is not twin]
        paired.append(replace(suspect, repair=twin.repair) if twin and suspect.repair else suspect)
    return small, paired


def _same_fault(whole: Suspect, part: Suspect) -> bool:
    on_the_same_ranks = not whole.ranks or not set(whole.ranks).isdisjoint(part.ranks)
    return (whole.kind, whole.cause) == (part.kind, part.cause) and on_the_same_ranks
