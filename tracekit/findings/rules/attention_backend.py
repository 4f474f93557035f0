"""Attention is computed as separate operators, where one fused kernel would serve."""

from tracekit.findings import advice
from tracekit.findings.avoidable import avoidable, costliest_detail, without
from tracekit.findings.remedy import Remedy
from tracekit.findings.suspect import Basis, Suspect, matters, of_step, worst_first
from tracekit.job.account.user_lines import costliest_lines
from tracekit.job.counted_steps import per_rank
from tracekit.job.job import Job
from tracekit.summary.avoidable.rows import Reason

LEAVE_FALLBACK = Remedy(
    "Remove any `sdpa_kernel(SDPBackend.MATH)` around the call. Otherwise, run it once under "
    "`sdpa_kernel([SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION])`: torch then warns which "
    "argument rules the fused kernels out, such as the type, the mask or inputs without four dimensions."
)


def find(job: Job) -> list[Suspect]:
    rows = avoidable(job, Reason.UNFUSED_ATTENTION, Reason.ATTENTION_FALLBACK)
    time, saved = per_rank(job, rows, "time_ns"), per_rank(job, rows, "saved_ns")
    if not matters(job, saved.max()):
        return []
    ranks = worst_first(time)
    falls_back = rows.groupby("reason")["time_ns"].sum().idxmax() == Reason.ATTENTION_FALLBACK
    how = (
        "`scaled_dot_product_attention` falls back to its math backend"
        if falls_back
        else "The model calls a batched product, a softmax and a second batched product"
    )
    shape = costliest_detail(rows)
    scores = f"scores of shape {shape}" if shape else "the scores"
    return [
        Suspect(
            kind="attention_backend",
            ranks=ranks,
            title=f"Unfused attention spends {of_step(job, time[ranks].mean())} on its matrix of scores",
            evidence=f"{how}. That time is scaling, masking, softmax and dropout over {scores}, forward and "
            "backward. A fused kernel never stores them; "
            "the estimate leaves the products as they are.",
            advice=(LEAVE_FALLBACK if falls_back else advice.FUSE_ATTENTION).for_job(job),
            bound_ns=saved.max(),
            named_ns=time[ranks].mean(),
            why_more="all ranks wait for the one where it takes longest",
            repair=lambda replay: without(replay, rows),
            basis=Basis.ESTIMATE,
            sites=costliest_lines(job, rows, "time_ns"),
        )
    ]
