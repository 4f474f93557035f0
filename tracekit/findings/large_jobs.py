"""The replay that suspects are weighed on. For a very large job it is that of its representatives."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from threading import Thread

from tracekit.findings.suspect import Suspect
from tracekit.job.comm.representatives import MOST_RANKS_REPLAYED, representatives
from tracekit.job.comm.waits import waits
from tracekit.job.job import Job


@contextmanager
def replay_loading(job: Job, replay_of: Callable[[Job], object]) -> Iterator[None]:
    """Joins the ranks' graphs on another core during the block. That takes about as long as the rules do."""

    def load() -> None:
        with suppress(Exception):  # If a suspect needs the replay, its pricing meets the error again.
            if len(job.ranks) <= MOST_RANKS_REPLAYED:
                replay_of(job)

    waits(job)  # Both threads need them.
    thread = Thread(target=load, daemon=True)  # An executor's thread would hold up Ctrl-C.
    thread.start()
    yield
    thread.join()


def for_replay(
    job: Job, suspects: list[Suspect], find: Callable[[Job], list[Suspect]]
) -> tuple[Job, list[Suspect]]:
    """The job to replay, and the suspects with repairs that fit it. Their words stay those of the whole job.

    The whole job is replayed after all, unless the representatives show every fault that has a repair.
    """
    small = None
    if len(job.ranks) > MOST_RANKS_REPLAYED:
        small = representatives(job, [suspect.ranks for suspect in suspects])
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
