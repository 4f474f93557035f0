"""Training stands still while a checkpoint is saved."""

import pandas as pd

from tracekit.findings import advice
from tracekit.findings.candidate import Candidate
from tracekit.findings.finding import Basis
from tracekit.findings.suspect import Suspect
from tracekit.findings.wording import of_step
from tracekit.job.job import Job
from tracekit.model.terms import Phase
from tracekit.text import duration


def find(job: Job, cells: pd.DataFrame) -> list[Suspect]:
    saves = Candidate(job, cells[cells["phase"] == Phase.CHECKPOINT])
    if not saves.exceeds_noise:
        return []
    return [
        saves.named(
            "checkpoint",
            title=f"Saving checkpoints stops training for {of_step(job, saves.time_ns)}" + saves.if_only_once,
            evidence=f"The job saved in {saves.in_steps}, and the longest save took "
            f"{duration(saves.by_step.max() / 1000)}.",
            advice=advice.for_checkpoint(job),
            basis=Basis.BOUND,  # a save in the background still has to copy the state
        )
    ]
