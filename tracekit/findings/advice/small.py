"""Fixes for many small collectives."""

import pandas as pd

from tracekit.findings.advice.exposed import LESS_TENSOR_PARALLEL
from tracekit.findings.advice.gradients import LARGER_BUCKETS, reduces_by_itself, resized_buckets
from tracekit.findings.advice.microbatches import fewer_microbatches
from tracekit.findings.advice.owners import for_owner
from tracekit.findings.advice.parameters import KEEP_SMALL_PARAMETERS, SHARD_SMALL_PARAMETERS
from tracekit.findings.advice.purposes import Purpose, inside_layers, purposes
from tracekit.findings.advice.redundant import LOG_PER_EPOCH
from tracekit.findings.remedy import Remedy, sentences
from tracekit.job.comm.collective_costs import SCALAR_BYTES
from tracekit.job.job import Job
from tracekit.job.layout.layout import layout
from tracekit.job.layout.recorded import zero_stage
from tracekit.model.terms import Phase
from tracekit.model.vocabulary.trainers import Framework

_JOIN = "Join the tensors into one with `torch.cat` or `torch.stack`, and send that once."
_JOIN_OWN = "If your own code starts them, join their tensors into one, and send that once."
SEND_TOGETHER = Remedy(
    _JOIN,
    {
        # A trace does not tell a trainer's collectives from those of the callbacks that it runs.
        Framework.HF_TRAINER: "The Trainer gathers numbers whenever it logs or counts tokens, so raise "
        f"`logging_steps`, and drop any `include_num_input_tokens_seen`. {_JOIN_OWN}",
        Framework.LIGHTNING: f"{LOG_PER_EPOCH} {_JOIN_OWN}",
    },
)


def are_shards(job: Job, small: pd.DataFrame) -> bool:
    return bool(layout(job).keys() & {"FSDP", "HSDP"} and (small["module"] != "").mean() > 0.5)


def are_buckets(small: pd.DataFrame) -> bool:
    return bool(small["in_bucket"].mean() > 0.5)


def for_small_collectives(job: Job, small: pd.DataFrame) -> str:
    def most(rows: "pd.Series[bool]") -> bool:
        return bool(rows.mean() > 0.5)

    if are_buckets(small):
        return resized_buckets(job, LARGER_BUCKETS)
    purpose = purposes(job)[small.index]
    if zero_stage(job) == 3 and most(purpose == Purpose.SHARDED_PARAMETERS.name):
        if not most(small["phase"].isin((Phase.FORWARD, Phase.BACKWARD))):
            return SHARD_SMALL_PARAMETERS.for_job(job)
        return sentences(KEEP_SMALL_PARAMETERS.for_job(job), fewer_microbatches(job))
    by_buckets = purpose.isin((Purpose.GRADIENTS.name, Purpose.UPDATED_PARAMETERS.name))
    if reduces_by_itself(job) and most(by_buckets & ~(small["size_bytes"] < SCALAR_BYTES)):
        return resized_buckets(job, LARGER_BUCKETS)
    if are_shards(job, small):
        return for_owner(job, "fsdp")
    # A script's own loop over tensors also counts as forward, but has no counterpart in backward.
    in_layers = inside_layers(job)[small.index]
    if most(in_layers) and (small["phase"][in_layers] == Phase.BACKWARD).any():
        cannot_merge = "Each feeds the next operator of its layer, so they cannot be merged."
        if "TP" in layout(job):
            return sentences(cannot_merge, LESS_TENSOR_PARALLEL.for_job(job), fewer_microbatches(job))
        return sentences(
            cannot_merge,
            "If they come from `SyncBatchNorm`, plain batch norm has none, but uses each rank's own "
            "statistics.",
            fewer_microbatches(job),
        )
    join = SEND_TOGETHER.for_job(job)
    if "fsdp2" in job.features and most(small["kind"] == "all_gather"):
        return (
            "If they come from `full_tensor()`, work on each rank's own shard with `to_local()`, or gather "
            f"less often. Otherwise: {join}"
        )
    return join
