"""Training stands still while a checkpoint is saved."""

import numpy as np
import pandas as pd

from tracekit.findings import advice
from tracekit.findings.host_time import rows_of
from tracekit.findings.suspect import Basis, Suspect, if_only_once, matters, of_step, worst_first
from tracekit.job.account.ledger import cause_times_by_phase
from tracekit.job.account.user_lines import costliest_lines
from tracekit.job.counted_steps import job_steps
from tracekit.job.job import Job
from tracekit.model.terms import Owner, Phase
from tracekit.replay.edits import in_phase
from tracekit.text import duration, plural


def find(job: Job) -> list[Suspect]:
    steps = job_steps(job)
    saving_ns = pd.Series(cause_times_by_phase(job)[:, Phase.CHECKPOINT].sum(axis=1))  # by step index
    saving_ns = saving_ns.where(steps["counted"], 0)
    by_rank = (saving_ns * steps["weight"]).groupby(steps["rank"]).sum()
    if not matters(job, by_rank.max()):
        return []
    steps_with_saves = steps["key"][saving_ns > 0].nunique()
    counted_steps = steps["key"][steps["counted"]].nunique()
    return [
        Suspect(
            kind="checkpoint",
            ranks=worst_first(by_rank),
            title=f"Saving checkpoints stops training for {of_step(job, by_rank.max())}"
            + if_only_once(job, np.flatnonzero(saving_ns > 0)),
            evidence=f"The job saved in {steps_with_saves} of {plural(counted_steps, 'step')}, and the "
            f"longest save took {duration(saving_ns.max() / 1000)}.",
            advice=advice.for_checkpoint(job),
            bound_ns=by_rank.max(),
            repair=lambda replay: replay.scaled(in_phase(replay, Phase.CHECKPOINT), 0),
            basis=Basis.BOUND,  # a save in the background still has to copy the state
            sites=costliest_lines(job, rows_of(job, Owner.CHECKPOINT), "host_ns"),
        )
    ]
