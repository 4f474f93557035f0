"""Activation checkpointing runs the forward pass a second time."""

import math

from tracekit.findings import advice
from tracekit.findings.avoidable import avoidable, without
from tracekit.findings.remedy import sentences
from tracekit.findings.suspect import Suspect, matters, of_step, worst_first
from tracekit.job.account.user_lines import costliest_lines
from tracekit.job.counted_steps import per_rank
from tracekit.job.job import Job
from tracekit.model.terms import Mode
from tracekit.summary.avoidable.rows import ON_DEVICE, Reason
from tracekit.summary.memory_use import MemoryUse
from tracekit.text import size

# Of the GPU's memory. CUDA, NCCL and the allocator's fragments take about a tenth beside the tensors, so a
# job with less than this free has no room for more activations.
_LEAST_FREE = 0.15


def find(job: Job) -> list[Suspect]:
    rows = avoidable(job, Reason.RECOMPUTATION)
    # A GPU's host runs beside it, so the two times do not add up.
    named = rows if job.mode == Mode.CPU else rows[rows["owner"] == ON_DEVICE]
    time, bound_ns = per_rank(job, named, "time_ns"), per_rank(job, rows, "time_ns").max()
    memory = _fullest(job)
    if not matters(job, bound_ns) or (memory and memory.peak > (1 - _LEAST_FREE) * memory.capacity):
        return []
    ranks = worst_first(time)
    return [
        Suspect(
            kind="recomputation",
            ranks=ranks,
            title=f"Activation checkpointing repeats forward work for {of_step(job, time[ranks].mean())}",
            evidence=sentences(_share_of_flops(job), _memory_text(job, memory)),
            advice=advice.CHECKPOINT_LESS.for_job(job),
            bound_ns=bound_ns,
            repair=lambda replay: without(replay, rows),
            named_ns=time[ranks].mean(),
            why_more="the CPU no longer launches that work, and no rank waits for it",
            sites=costliest_lines(job, named, "time_ns"),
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
