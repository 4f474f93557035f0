"""What a choice of ranks must not change: who is to blame, and where the critical path runs."""

from tracekit.loaded import Loaded, has_traces, job_of
from tracekit.text import rank_list


def with_all_ranks(run: Loaded) -> Loaded:
    """The same window and steps, on every rank."""
    return run.select(ranks=job_of(run).ranks) if hidden_ranks(run) else run


def hidden_ranks(run: Loaded) -> set[int]:
    if not has_traces(run):
        return set()
    job = job_of(run)
    return set(job.ranks) - set(job.shown_ranks)


def hidden_by_filter(run: Loaded) -> str:
    """What the choice of ranks keeps out of view, in words; empty if nothing."""
    hidden = hidden_ranks(run)
    if not hidden:
        return ""
    everyone = len(job_of(run).ranks)
    blamed = {rank for ranks in run.findings()["ranks"] if len(ranks) < everyone for rank in ranks}
    sentences = [f"The filter hides {rank_list(hidden)}."]
    if hidden & blamed:
        sentences.append(f"That includes {rank_list(hidden & blamed)}, which the findings name.")
    sentences.append("Findings, blame, predictions and the critical path still cover all ranks.")
    return " ".join(sentences)
