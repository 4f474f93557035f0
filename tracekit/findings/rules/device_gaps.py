"""The device stands idle although its next work is already queued."""

from tracekit.findings import advice
from tracekit.findings.suspect import Basis, Suspect, matters, of_step, worst_first
from tracekit.job.account.ledger import ledger
from tracekit.job.job import Job
from tracekit.model.activity import LATENCY_NS
from tracekit.model.terms import Cause
from tracekit.replay.edits import caused_by
from tracekit.tables.host.launches import launches
from tracekit.text import duration

_LONGEST_ORDINARY_GAP_NS = LATENCY_NS / 2  # a GPU goes from one queued kernel to the next much sooner


def find(job: Job) -> list[Suspect]:
    gaps_by_rank = ledger(job).set_index("rank")["device_gap_us"] * 1000
    gaps_ns = gaps_by_rank.mean()
    if not matters(job, gaps_ns):
        return []
    counts = launches(job)[["kernels", "tiny_kernels"]].sum() / len(job.ranks)
    gap_per_kernel_ns = gaps_ns / max(counts["kernels"], 1)
    return [
        Suspect(
            kind="device_gaps",
            ranks=worst_first(gaps_by_rank),
            title=f"The GPU stands idle between queued kernels for {of_step(job, gaps_ns)}",
            evidence=f"It runs {counts['kernels']:,.0f} kernels per step, {counts['tiny_kernels']:,.0f} of "
            f"them shorter than 10 us. The mean gap is {duration(gap_per_kernel_ns / 1000)}.",
            advice=_advice(job, gap_per_kernel_ns),
            bound_ns=gaps_ns,
            repair=lambda replay: replay.scaled(caused_by(replay, Cause.DEVICE_GAP), 0),
            basis=Basis.BOUND,
        )
    ]


def _advice(job: Job, gap_per_kernel_ns: float) -> str:
    if gap_per_kernel_ns > _LONGEST_ORDINARY_GAP_NS:
        return advice.SHARED_GPU
    return advice.fewer_launches(job)
