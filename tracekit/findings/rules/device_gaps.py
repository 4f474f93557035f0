"""The device stands idle although its next work is already queued."""

import pandas as pd

from tracekit.findings import advice
from tracekit.findings.candidate import Candidate
from tracekit.findings.claims import caused_by
from tracekit.findings.finding import Basis
from tracekit.findings.suspect import Suspect
from tracekit.findings.wording import of_step
from tracekit.job.job import Job
from tracekit.model.activity import LATENCY_NS
from tracekit.model.terms import Cause
from tracekit.tables.host.launches import launches
from tracekit.text import duration

_LONGEST_ORDINARY_GAP_NS = LATENCY_NS / 2  # a GPU goes from one queued kernel to the next much sooner


def find(job: Job, cells: pd.DataFrame) -> list[Suspect]:
    gaps = Candidate(job, caused_by(cells, Cause.DEVICE_GAP))
    if not gaps.exceeds_noise:
        return []
    gaps_ns = gaps.by_rank.mean()
    counts = launches(job)[["kernels", "tiny_kernels"]].sum() / len(job.ranks)
    gap_per_kernel_ns = gaps_ns / max(counts["kernels"], 1)
    return [
        gaps.named(
            "device_gaps",
            title=f"The GPU stands idle between queued kernels for {of_step(job, gaps_ns)}",
            evidence=f"It runs {counts['kernels']:,.0f} kernels per step, {counts['tiny_kernels']:,.0f} of "
            f"them shorter than 10 us. The mean gap is {duration(gap_per_kernel_ns / 1000)}.",
            advice=_advice(job, gap_per_kernel_ns),
            bound_ns=gaps_ns,
            basis=Basis.BOUND,
        )
    ]


def _advice(job: Job, gap_per_kernel_ns: float) -> str:
    if gap_per_kernel_ns > _LONGEST_ORDINARY_GAP_NS:
        return advice.SHARED_GPU
    return advice.fewer_launches(job)
