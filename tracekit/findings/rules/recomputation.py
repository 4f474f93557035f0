"""Activation checkpointing runs the forward pass a second time."""

import math

import pandas as pd

from tracekit.findings import advice
from tracekit.findings.advice.memory import with_cost
from tracekit.findings.avoidable import avoidable, saved_part
from tracekit.findings.candidate import Candidate
from tracekit.findings.remedy import sentences
from tracekit.findings.suspect import Suspect
from tracekit.findings.wording import of_step
from tracekit.job.account.needless import led_by_switch
from tracekit.job.job import Job
from tracekit.job.peak_memory import Fit, fit
from tracekit.model.demand import Demand
from tracekit.model.terms import Mode
from tracekit.summary.avoidable.rows import Reason
from tracekit.text import size

# Of the peak. Where the size of the activations is unknown, a job with less free has no room for more.
_LEAST_FREE = 0.06


def find(job: Job, cells: pd.DataFrame) -> list[Suspect]:
    rows = avoidable(job, Reason.RECOMPUTATION)
    repeated = Candidate(job, saved_part(job, cells, rows))
    if not repeated.exceeds_noise:
        return []
    now, without = fit(job, Demand()), fit(job, Demand(recompute=False))
    if without.overflows if without else now and now.free < _LEAST_FREE * now.peak:
        return []
    return [
        repeated.named(
            "recomputation",
            title=f"Activation checkpointing repeats forward work for {of_step(job, repeated.time_ns)}",
            evidence=sentences(_share_of_flops(job), _memory_text(job, now)),
            advice=with_cost(advice.CHECKPOINT_LESS.for_job(job), without),
            sites=led_by_switch(job, "checkpointing", repeated.time_ns, repeated.sites),
            why_more="the CPU no longer launches that work, and no rank waits for it",
        )
    ]


def _share_of_flops(job: Job) -> str:
    rows = job.gather("products")
    flops = rows["flops"] * rows["calls"]
    repeated = flops[rows["model_flops"] == 0].sum()
    share = f", and make up {repeated / flops.sum():.0%} of the counted FLOPs" if repeated else ""
    return f"Forward operators run again inside the backward pass{share}."


def _memory_text(job: Job, now: Fit | None) -> str:
    if now and not math.isnan(now.free):
        return f"On the fullest rank, tensors take at most {size(now.peak)}, and {size(now.free)} is free."
    how = "; `tracekit collect` records it" if job.mode == Mode.GPU else ""
    return f"The traces do not show how much memory is free{how}."
