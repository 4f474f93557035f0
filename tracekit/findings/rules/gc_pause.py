"""Python's garbage collector stops the host for long enough to idle the device."""

from tracekit.findings import advice
from tracekit.findings.host_time import rank_means, rows_of, worst_rank
from tracekit.findings.remedy import sentences
from tracekit.findings.suspect import Suspect, matters, of_step, worst_first
from tracekit.job.account.user_lines import costliest_lines
from tracekit.job.counted_steps import weights
from tracekit.job.job import Job
from tracekit.model.terms import Mode, Owner
from tracekit.replay.edits import owned_by
from tracekit.text import duration


def find(job: Job) -> list[Suspect]:
    rows = rows_of(job, Owner.GC)
    means = rank_means(job, rows)
    worst = worst_rank(means, "host_ns")
    if not matters(job, worst["host_ns"]):
        return []
    ranks = worst_first(means["host_ns"])
    counted = rows[weights(job, rows["step_index"]) > 0]
    longest_ns = counted.groupby("step_index")["host_ns"].sum().max()
    idle = f"The GPU stands idle for {of_step(job, worst['exposed_ns'])} meanwhile."
    return [
        Suspect(
            kind="gc_pause",
            ranks=ranks,
            title=f"Garbage collection pauses the training thread for {of_step(job, worst['host_ns'])}",
            evidence=sentences(
                f"It took up to {duration(longest_ns / 1000)} in one step.",
                idle if job.mode == Mode.GPU else "",
            ),
            advice=advice.for_gc(job),
            bound_ns=worst["host_ns"],
            repair=lambda replay: replay.scaled(owned_by(replay, Owner.GC), 0),
            named_ns=worst["host_ns"],
            why_more="the ranks collect at different times, and each pause holds up all of them",
            sites=costliest_lines(job, rows[rows["rank"].isin(ranks)], "host_ns"),
        )
    ]
