"""What to do about a cost: one module per subject. The rules use the names that are listed here."""

from tracekit.findings.advice.compute import (
    CHECKPOINT_LESS,
    FUSE_ATTENTION,
    OFFLOAD_LESS,
    USE_TF32,
    WIDEN_AUTOCAST,
    mixed_precision,
)
from tracekit.findings.advice.debugging import NO_ANOMALY_DETECTION, NO_SEARCH
from tracekit.findings.advice.exposed import settings_for, to_hide, to_shrink
from tracekit.findings.advice.garbage import for_gc
from tracekit.findings.advice.launches import (
    SHARED_GPU,
    STABLE_GRAPHS,
    fewer_launches,
    for_syncs,
    graphs_would_help,
)
from tracekit.findings.advice.loading import (
    BALANCE_BATCHES,
    BALANCE_EXPERTS,
    FEWER_WORKERS,
    PIN_UPLOADS,
    for_loader,
)
from tracekit.findings.advice.optimizers import could_fuse_adam
from tracekit.findings.advice.owners import for_owner
from tracekit.findings.advice.parameters import can_hide_updates, to_gather_sooner
from tracekit.findings.advice.pipelines import INTERLEAVE, MOVE_LAYERS, SPLIT_BACKWARD, more_microbatches
from tracekit.findings.advice.purposes import Purpose, purposes
from tracekit.findings.advice.redundant import for_redundant
from tracekit.findings.advice.saving import for_checkpoint
from tracekit.findings.advice.small import are_buckets, are_shards, for_small_collectives

__all__ = [
    "BALANCE_BATCHES",
    "BALANCE_EXPERTS",
    "CHECKPOINT_LESS",
    "FEWER_WORKERS",
    "FUSE_ATTENTION",
    "INTERLEAVE",
    "MOVE_LAYERS",
    "NO_ANOMALY_DETECTION",
    "NO_SEARCH",
    "OFFLOAD_LESS",
    "PIN_UPLOADS",
    "SHARED_GPU",
    "SPLIT_BACKWARD",
    "STABLE_GRAPHS",
    "USE_TF32",
    "WIDEN_AUTOCAST",
    "Purpose",
    "are_buckets",
    "are_shards",
    "can_hide_updates",
    "could_fuse_adam",
    "fewer_launches",
    "for_checkpoint",
    "for_gc",
    "for_loader",
    "for_owner",
    "for_redundant",
    "for_small_collectives",
    "for_syncs",
    "graphs_would_help",
    "mixed_precision",
    "more_microbatches",
    "purposes",
    "settings_for",
    "to_gather_sooner",
    "to_hide",
    "to_shrink",
]
