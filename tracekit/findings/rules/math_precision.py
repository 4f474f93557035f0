"""The model computes in a slower number format or layout than it could."""

import pandas as pd

from tracekit.findings import advice
from tracekit.findings.avoidable import avoidable, costliest_detail, saved_part
from tracekit.findings.candidate import Candidate
from tracekit.findings.finding import Basis
from tracekit.findings.remedy import Remedy, sentences
from tracekit.findings.suspect import Suspect
from tracekit.findings.wording import of_step
from tracekit.job.account.needless import led_by_switch
from tracekit.job.counted_steps import per_rank
from tracekit.job.job import Job
from tracekit.summary.avoidable.precision import ALIGNMENT, FLOAT64_SPEEDUP, SPEEDUP
from tracekit.summary.avoidable.rows import Reason
from tracekit.summary.gpu_formats import TF32

_LEAST_OF_LEADER = 0.1  # a further reason is advised on if it saves this share of what the first does
_NOUNS = {"gemm": "Matrix products", "convolution": "Convolutions"}

PAD_SIZES = Remedy(f"Pad {{sizes}} to a multiple of {ALIGNMENT}, or better of 64.")
CHANNELS_LAST = Remedy("Convert the model and its input with `.to(memory_format=torch.channels_last)`.")
USE_FLOAT32 = Remedy(
    "Unless the model needs that precision, convert it and its inputs with `.float()`. float64 comes from "
    "NumPy's arrays, `.double()` or `torch.set_default_dtype`.",
    caution="That changes the numerics.",
)


def find(job: Job, cells: pd.DataFrame) -> list[Suspect]:
    rows = avoidable(job, *SPEEDUP, Reason.LAYOUT, Reason.FLOAT64)
    saved_by_reason = rows.groupby("reason")["saved_ns"].sum().sort_values(ascending=False)
    advised = saved_by_reason[saved_by_reason >= _LEAST_OF_LEADER * saved_by_reason.max()].index
    rows = rows[rows["reason"].isin(advised)]
    saved = Candidate(job, saved_part(job, cells, rows), "work_ns")
    if not saved.exceeds_noise:
        return []
    ranks = saved.ranks
    parts = {Reason(reason): rows[rows["reason"] == reason] for reason in advised}
    title, *others = (
        _statement(reason, own, of_step(job, per_rank(job, own, "time_ns")[ranks].mean()))
        for reason, own in parts.items()
    )
    return [
        saved.named(
            "math_precision",
            title=title,
            evidence=sentences(*(f"{text}." for text in others), _assumption(list(parts))),
            advice=sentences(*(text for reason, own in parts.items() for text in _advice(job, reason, own))),
            named_ns=per_rank(job, next(iter(parts.values())), "time_ns")[ranks].mean(),
            sites=led_by_switch(job, Reason(advised[0]).word, saved.time_ns, saved.sites),
            why_more="it counts all the kernels above, on the rank where they take longest",
            basis=Basis.ESTIMATE,
        )
    ]


def _statement(reason: Reason, rows: pd.DataFrame, time: str) -> str:
    if reason == Reason.FLOAT64:
        return f"The model computes in float64, for {time}"
    if reason == Reason.LAYOUT:
        return f"cuDNN transposes tensors between NCHW and NHWC for {time}"
    if reason == Reason.MISALIGNED:
        return f"Matrix kernels for sizes that are no multiple of {ALIGNMENT} take {time}"
    how = (
        "in TF32, at half the tensor cores' speed"
        if reason == Reason.TF32
        else "in float32, without tensor cores"
    )
    return f"{_NOUNS[costliest_detail(rows)]} run {how}, for {time}"


def _assumption(reasons: list[Reason]) -> str:
    speedups = {**SPEEDUP, Reason.FLOAT64: FLOAT64_SPEEDUP}
    assumed = [
        f"the {reason.word.replace('tf', 'TF')} kernels get {speedups[reason]:g} times as fast"
        if reason in speedups
        else "the transposes go away"
        for reason in reasons
    ]
    source = "operators' inputs" if reasons[0] == Reason.FLOAT64 else "kernels' names"
    return f"The {source} show this. The estimate assumes that {' and '.join(assumed)}."


def _advice(job: Job, reason: Reason, rows: pd.DataFrame) -> list[str]:
    if reason == Reason.FLOAT64:
        return [USE_FLOAT32.for_job(job)]
    if reason == Reason.LAYOUT:
        return [CHANNELS_LAST.for_job(job)]
    if reason == Reason.MISALIGNED:
        odd = costliest_detail(rows)
        sizes = f"the sizes that are not aligned ({odd})" if odd else "the vocabulary and the layers' widths"
        return [PAD_SIZES.for_job(job, sizes=sizes)]
    fix = advice.mixed_precision(job)
    products = job.gather("products")
    narrow_ns = products["device_ns"][products["precision"].isin(("bf16", "fp16", "fp8"))].sum()
    if narrow_ns > _LEAST_OF_LEADER * rows["time_ns"].sum():
        fix = advice.WIDEN_AUTOCAST.for_job(job)
    could_use_tf32 = reason == Reason.FLOAT32 and TF32 in job.features
    return [fix, advice.USE_TF32.for_job(job) if could_use_tf32 else ""]
