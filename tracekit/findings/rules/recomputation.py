"""Activation checkpointing runs the forward pass a second time."""

import math

import pandas as pd

from tracekit.findings import advice
from tracekit.findings.avoidable import avoidable, saved_part
from tracekit.findings.candidate import Candidate
from tracekit.findings.remedy import sentences
from tracekit.findings.suspect import Suspect
from tracekit.findings.wording import of_step
from tracekit.job.job import Job
from tracekit.model.terms import Mode
from tracekit.summary.avoidable.rows import Reason
from tracekit.summary.memory_use import MemoryUse
from tracekit.text import size

# Of the GPU's memory. CUDA, NCCL and the allocator's fragments take about a tenth beside the tensors, so a
# job with less than this free has no room for more activations.
_LEAST_FREE = 0.15


def find(job: Job, cells: pd.DataFrame) -> list[Suspect]:
    rows = avoidable(job, Reason.RECOMPUTATION)
    repeated, memory = Candidate(job, saved_part(job, cells, rows)), _fullest(job)
    if not repeated.exceeds_noise or (memory and memory.peak > (1 - _LEAST_FREE) * memory.capacity):
        return []
    return [
        repeated.named(
            "recomputation",
            title=f"Activation checkpointing repeats forward work for {of_step(job, repeated.time_ns)}",
            evidence=sentences(_share_of_flops(job), _memory_text(job, memory)),
            advice=advice.CHECKPOINT_LESS.for_job(job),
            why_more="the CPU no longer launches that work, and no rank waits for it",
        )
    ]


def _fullest(job: Job) -> MemoryUse | None:
    uses = [file.summary.memory_use for file in job.files]
    known = [use for use in uses if not math.isnan(use.peak + use.capacity)]
    return min(known, key=lambda use: use.capacity - use.peak, default=None)


def _share_of_flops(job: Job) -> str:
    rows = job.gather("products")
    flops = rows["flops"] * rows["calls"]
    repeated = flops[rows["model_flops"] == 0].sum()
    share = f", and make up {repeated / flops.sum():.0%} of the counted FLOPs" if repeated else ""
    return f"Forward operators run again inside the backward pass{share}."


def _memory_text(job: Job, memory: MemoryUse | None) -> str:
    if memory:
        return (
            f"On the fullest GPU, tensors take at most {size(memory.peak)} of {size(memory.capacity)}, "
            f"so {size(memory.capacity - memory.peak)} is free."
        )
    how = "; `tracekit collect` records it" if job.mode == Mode.GPU else ""
    return f"The traces do not show how much memory is free{how}."
