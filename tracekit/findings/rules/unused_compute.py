"""Results that reach no update, no collective, no Python value and no file."""

import pandas as pd

from tracekit.findings.advice import needless as advice
from tracekit.findings.needless import Words, suspects
from tracekit.findings.suspect import Suspect
from tracekit.job.job import Job
from tracekit.summary.needless.waste import Why

_WORDS = {
    Why.STRAY_GRADIENTS: Words(
        "Gradients of parameters that no optimizer holds take {time}",
        "The backward pass runs through {detail}, but nothing reads its gradients or changes its weights.",
        advice.FREEZE,
    ),
    Why.DISCARDED_BACKWARD: Words(
        "A backward pass goes further than its optimizer needs, for {time}",
        "The gradients that it computes for {detail} are cleared before anything reads them.",
        advice.DETACH,
    ),
    Why.DISCARDED_GRADIENTS: Words(
        "Weight gradients that are cleared unread take {time}",
        "A backward pass has to go through {detail}, but is not meant to update it.",
        advice.LIMIT_BACKWARD,
        # Nearly every GAN and actor-critic loop does this, and the fix is worth its trouble only if large.
        least_share=0.12,
    ),
    Why.INPUT_GRADIENT: Words(
        "Backward runs on to an input whose gradient nothing reads, for {time}",
        "Part of the backward pass through {detail} leads to no parameter that is trained.",
        advice.NO_INPUT_GRADIENT,
        least_share=0.1,  # A first layer's share is not worth the risk of the change.
        switch="input_gradient",
    ),
    Why.UNREAD_RESULT: Words(
        "Results that nothing reads take {time}",
        "What {detail} computes there reaches no update, no collective, no Python value and no file, in the "
        "inspected step or the next.",
        advice.DROP_RESULT,
    ),
    Why.UNREAD_ROWS: Words(
        "Outputs for positions that nothing reads take {time}",
        "Only {detail} are read.",
        advice.KEEP_FEWER_ROWS,
    ),
}


def find(job: Job, cells: pd.DataFrame) -> list[Suspect]:
    return suspects(job, cells, "unused_compute", _WORDS)
