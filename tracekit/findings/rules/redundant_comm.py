"""Collectives that the step does not need: repeated ones, barriers and gathered objects."""

from dataclasses import replace

import numpy as np
import pandas as pd

from tracekit.findings import advice
from tracekit.findings.avoidable import avoidable, saved_part
from tracekit.findings.candidate import Candidate
from tracekit.findings.claims import removed, transfers_of
from tracekit.findings.finding import Basis
from tracekit.findings.suspect import Suspect
from tracekit.findings.wording import of_step
from tracekit.job.account.user_lines import with_collective_lines
from tracekit.job.comm.redundancy import redundancy
from tracekit.job.comm.waits import all_peers_seen
from tracekit.job.counted_steps import job_steps, per_rank, weights
from tracekit.job.job import Job
from tracekit.replay.changes import Change, edit_for
from tracekit.replay.rewrites.configuration import Configuration
from tracekit.replay.simulate import Edit, Replay
from tracekit.summary.avoidable.rows import Reason
from tracekit.text import duration, plural, size

_TITLES = {
    Reason.REPEATED_REDUCTION: "Gradients are reduced in each of {} microbatches instead of once",
    Reason.REPEATED_GATHER: "FSDP gathers the same parameters again for each of {} microbatches",
    Reason.BARRIER: "The ranks meet at a barrier in every step",
    Reason.OBJECT_GATHER: "Python objects are gathered from all ranks in every step",
    Reason.SECOND_REDUCTION: "After DDP has averaged the gradients, as many bytes are all-reduced again",
}
_OTHER_COSTS = {
    Reason.REPEATED_REDUCTION: "Packing and unpacking the gradients takes",
    Reason.REPEATED_GATHER: "Packing and unpacking the parameters takes",
    Reason.BARRIER: "Afterwards, the GPU waits for new launches for",
    Reason.OBJECT_GATHER: "Pickling and unpickling hold up the training thread for",
}
_REMOVALS = {
    Reason.REPEATED_GATHER: Configuration(gather_once=True),
    Reason.BARRIER: Configuration(no_barriers=True),
    Reason.OBJECT_GATHER: Configuration(no_object_gathers=True),
    Reason.SECOND_REDUCTION: Configuration(no_second_reductions=True),
}


def find(job: Job, cells: pd.DataFrame) -> list[Suspect]:
    suspects = []
    redundant = with_collective_lines(job, redundancy(job))
    present = set(redundant["reason"])
    for reason in filter(present.__contains__, _TITLES):
        rows = redundant[redundant["reason"] == reason]
        counted = rows[weights(job, rows["step_index"]) > 0]
        # One that comes now and then belongs to an evaluation or a checkpoint.
        in_every_step = counted.groupby("rank")["step_index"].nunique() == _counted_steps(job, counted)
        if in_every_step.any():
            suspects += _suspect(job, cells, reason, rows)
    return suspects


def _counted_steps(job: Job, rows: pd.DataFrame) -> "pd.Series[int]":
    return job_steps(job).groupby("rank")["counted"].sum().loc[np.unique(rows["rank"])]


def _suspect(job: Job, cells: pd.DataFrame, reason: Reason, rows: pd.DataFrame) -> list[Suspect]:
    serving = avoidable(job, reason)
    # Waiting for a late rank mostly moves to the next collective. Replay finds how much of it goes away.
    rows = rows.assign(calls=1, time_ns=rows["exposed_transfer_ns"])
    columns = ["line", "rank", "step_index", "time_ns"]
    cost = Candidate(job, pd.concat([rows[columns], serving[columns]]))
    fix = advice.for_redundant(job, reason, rows)
    if not cost.exceeds_noise or not fix:
        return []
    served = saved_part(job, cells, serving)

    def repair(replay: Replay) -> Edit:
        if reason == Reason.REPEATED_REDUCTION:
            return edit_for(replay, Change(sync_once=True))
        return replace(removed(replay, served), configuration=_REMOVALS[reason])

    microbatches = rows["microbatches"].max()
    return [
        cost.named(
            "redundant_comm",
            subject=reason.name.lower(),
            title=f"{_TITLES[reason].format(microbatches)}, which costs {of_step(job, cost.time_ns)}",
            evidence=_evidence(job, reason, rows, serving, cost.ranks),
            advice=fix,
            repair=repair,
            basis=Basis.REPLAY if all_peers_seen(job) else Basis.BOUND,
            claim=pd.concat([served, transfers_of(job, cells, rows, "time_ns")]),
            why_more="the ranks also stop waiting for each other there",
        )
    ]


def _evidence(job: Job, reason: Reason, rows: pd.DataFrame, serving: pd.DataFrame, ranks: list[int]) -> str:
    serving_ns = per_rank(job, serving, "time_ns")[ranks].mean()
    calls, size_bytes, exposed_ns = (
        per_rank(job, rows, column)[ranks].mean() for column in ("calls", "size_bytes", "time_ns")
    )
    sent = f" ({size(size_bytes)})" if size_bytes > 0 and reason != Reason.BARRIER else ""
    text = (
        f"Each step could do without {plural(round(calls), 'collective')}{sent}, with "
        f"{duration(exposed_ns / 1000)} of exposed transfer."
    )
    return f"{text} {_OTHER_COSTS[reason]} {duration(serving_ns / 1000)}." if serving_ns else text
