"""Sentences on who waits for whom. They hold for the whole job, whichever ranks are shown."""

from tracekit.job.comm.waits import all_peers_seen
from tracekit.loaded import Loaded, job_of
from tracekit.report.whole_job import hidden_ranks, with_all_ranks
from tracekit.text import rank_list

_MOST_OF_BLAME = 0.5
_LEAST_WAIT_SHARE = 0.01  # of the step; some rank is always a little later than the others


def waits_are_known(run: Loaded) -> bool:
    """Without the traces of all peers, waiting for one cannot be told from moving data."""
    job = job_of(run)
    return job.world_size == 1 or all_peers_seen(job)


def why_no_waits(run: Loaded) -> str:
    """Why the ranks shown have no wait for a known peer; '' if they have one."""
    if len(run.wait_matrix()):
        return ""
    reasons, everyone = [], with_all_ranks(run).wait_matrix()
    if len(everyone):
        waiting, awaited = rank_list(everyone["rank"]), rank_list(everyone["waited_for"])
        reasons.append(f"The waits lie outside the filter: {waiting} waited for {awaited}.")
    if not waits_are_known(run):
        whose = "the ranks shown" if len(everyone) else "any rank"
        why = "the collectives could not be matched" if job_of(run).complete else "some peers have no trace"
        reasons.append(f"Whether {whose} waited is unknown, because {why}. Any wait counts as transfer.")
    return " ".join(reasons) or "No rank waited for another."


def waited_for_text(run: Loaded) -> str:
    """Names the rank at the root of most waits; '' if there is none, or an unseen one may lie behind it."""
    whole = with_all_ranks(run)
    blame, ledger = whole.blame(), whole.ledger()
    if not waits_are_known(run) or not len(blame):
        return ""
    if blame["lost_us"].sum() < _LEAST_WAIT_SHARE * ledger["step_us"].sum():
        return "No rank holds the others up for long."
    rank, lost_us = blame["rank"].iloc[0], blame["lost_us"]
    if lost_us.iloc[0] <= _MOST_OF_BLAME * lost_us.sum():
        return "No one rank causes most of the waiting."
    hidden = ", which the filter hides" if rank in hidden_ranks(run) else ""
    return f"Most of the waiting is for rank {rank}{hidden}."
