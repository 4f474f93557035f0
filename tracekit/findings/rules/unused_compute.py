"""Results that reach no update, no collective, no Python value and no file."""

from typing import NamedTuple

import pandas as pd

from tracekit.findings.advice import needless as advice
from tracekit.findings.needless import candidate, causing_lines, main_detail
from tracekit.findings.remedy import Remedy
from tracekit.findings.suspect import Suspect
from tracekit.findings.wording import of_step
from tracekit.job.account.needless import needless_for
from tracekit.job.counted_steps import mean_step_ns
from tracekit.job.job import Job
from tracekit.summary.needless.waste import Why


class _Words(NamedTuple):
    title: str  # with `{time}`
    evidence: str  # with `{detail}`, which is a module's name unless it is for rows
    remedy: Remedy
    least_share: float = 0  # of the step


_WORDS = {
    Why.STRAY_GRADIENTS: _Words(
        "Gradients of parameters that no optimizer holds take {time}",
        "The backward pass runs through {detail}, but nothing reads its gradients or changes its weights.",
        advice.FREEZE,
    ),
    Why.DISCARDED_BACKWARD: _Words(
        "A backward pass goes further than its optimizer needs, for {time}",
        "The gradients that it computes for {detail} are cleared before anything reads them.",
        advice.DETACH,
    ),
    Why.DISCARDED_GRADIENTS: _Words(
        "Weight gradients that are cleared unread take {time}",
        "A backward pass has to go through {detail}, but is not meant to update it.",
        advice.LIMIT_BACKWARD,
        # Nearly every GAN and actor-critic loop does this, and the fix is worth its trouble only if large.
        least_share=0.12,
    ),
    Why.UNREAD_RESULT: _Words(
        "Results that nothing reads take {time}",
        "What {detail} computes there reaches no update, no collective, no Python value and no file, in the "
        "inspected step or the next.",
        advice.DROP_RESULT,
    ),
    Why.UNREAD_ROWS: _Words(
        "Outputs for positions that nothing reads take {time}",
        "Only {detail} are read.",
        advice.KEEP_FEWER_ROWS,
    ),
}


def find(job: Job, cells: pd.DataFrame) -> list[Suspect]:
    suspects = []
    for why, words in _WORDS.items():
        rows = needless_for(job, why)
        if len(rows) and (found := candidate(job, cells, rows)).exceeds_noise:
            suspect = found.named(
                "unused_compute",
                subject=why.name.lower(),
                title=words.title.format(time=of_step(job, found.time_ns)),
                evidence=words.evidence.format(detail=main_detail(job, rows) or "this code"),
                advice=words.remedy.for_job(job),
                sites=causing_lines(job, rows),
                least_ns=words.least_share * mean_step_ns(job),
            )
            suspects.append(suspect)
    return suspects
