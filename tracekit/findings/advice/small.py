"""Fixes for many small collectives."""

import pandas as pd

from tracekit.findings.advice.exposed import LESS_TENSOR_PARALLEL
from tracekit.findings.advice.gradients import LARGER_BUCKETS
from tracekit.findings.advice.launches import LARGER_BATCH
from tracekit.findings.advice.owners import for_owner
from tracekit.findings.remedy import now, sentences
from tracekit.job.job import Job
from tracekit.job.layout.layout import layout
from tracekit.model.terms import Phase


def are_shards(job: Job, small: pd.DataFrame) -> bool:
    return bool(layout(job).keys() & {"FSDP", "HSDP"} and (small["module"] != "").mean() > 0.5)


def are_buckets(small: pd.DataFrame) -> bool:
    return bool(small["in_bucket"].mean() > 0.5)


def for_small_collectives(job: Job, small: pd.DataFrame, inside_layers: "pd.Series[bool]") -> str:
    def most(rows: "pd.Series[bool]") -> bool:
        return bool(rows.mean() > 0.5)

    if are_buckets(small):
        return LARGER_BUCKETS.for_job(job, now=now(job, "bucket_cap_mb"))
    if are_shards(job, small):
        return for_owner(job, "fsdp")
    # A script's own loop over tensors also counts as forward, but has no counterpart in backward.
    if most(inside_layers) and (small["phase"][inside_layers] == Phase.BACKWARD).any():
        cannot_merge = "Each feeds the next operator of its layer, so they cannot be merged."
        if "TP" in layout(job):
            return sentences(cannot_merge, LESS_TENSOR_PARALLEL.for_job(job), LARGER_BATCH)
        return sentences(
            cannot_merge,
            "If they come from `SyncBatchNorm`, plain batch norm has none, but uses each rank's own "
            "statistics.",
            LARGER_BATCH,
        )
    join = "Join the tensors into one with `torch.cat` or `torch.stack`, and send that once."
    if "fsdp2" in job.features and most(small["kind"] == "all_gather"):
        return (
            "If they come from `full_tensor()`, work on each rank's own shard with `to_local()`, or gather "
            f"less often. Otherwise: {join}"
        )
    return join
