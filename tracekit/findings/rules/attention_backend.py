"""Attention is computed as separate operators, where one fused kernel would serve."""

import pandas as pd

from tracekit.findings import advice
from tracekit.findings.avoidable import avoidable, costliest_detail, saved_part
from tracekit.findings.candidate import Candidate
from tracekit.findings.finding import Basis
from tracekit.findings.remedy import Remedy
from tracekit.findings.suspect import Suspect
from tracekit.findings.wording import of_step
from tracekit.job.account.user_lines import costliest_lines
from tracekit.job.counted_steps import per_rank
from tracekit.job.job import Job
from tracekit.summary.avoidable.rows import Reason

LEAVE_FALLBACK = Remedy(
    "Remove any `sdpa_kernel(SDPBackend.MATH)` around the call. Otherwise, run it once under "
    "`sdpa_kernel([SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION])`: torch then warns which "
    "argument rules the fused kernels out, such as the type, the mask or inputs without four dimensions."
)


def find(job: Job, cells: pd.DataFrame) -> list[Suspect]:
    rows = avoidable(job, Reason.UNFUSED_ATTENTION, Reason.ATTENTION_FALLBACK)
    saved = Candidate(job, saved_part(job, cells, rows), "work_ns")
    if not saved.exceeds_noise:
        return []
    time_ns = per_rank(job, rows, "time_ns")[saved.ranks].mean()
    falls_back = rows.groupby("reason")["time_ns"].sum().idxmax() == Reason.ATTENTION_FALLBACK
    how = (
        "`scaled_dot_product_attention` falls back to its math backend"
        if falls_back
        else "The model calls a batched product, a softmax and a second batched product"
    )
    shape = costliest_detail(rows)
    scores = f"scores of shape {shape}" if shape else "the scores"
    return [
        saved.named(
            "attention_backend",
            title=f"Unfused attention spends {of_step(job, time_ns)} on its matrix of scores",
            evidence=f"{how}. That time is scaling, masking, softmax and dropout over {scores}, forward and "
            "backward. A fused kernel never stores them; "
            "the estimate leaves the products as they are.",
            advice=(LEAVE_FALLBACK if falls_back else advice.FUSE_ATTENTION).for_job(job),
            named_ns=time_ns,
            basis=Basis.ESTIMATE,
            sites=costliest_lines(job, rows, "time_ns"),
        )
    ]
