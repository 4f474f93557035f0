"""`--even-work`: each microbatch takes its stage's mean compute. Work is moved, and none is deleted."""

import numpy as np

from tracekit.job.peers.peers import peer_codes
from tracekit.model.arrays import codes_of, group_sizes, pick
from tracekit.model.columns import Array
from tracekit.model.terms import Cause, Mode
from tracekit.replay.rewrites.configuration import DoesNotApply
from tracekit.replay.rewrites.draft import Draft


def pass_of_parts(draft: Draft) -> Array:
    """For each part, the pass in which it was run or launched, or -1."""
    launch = draft.part_launches()
    own = draft.pass_at(launch)
    # On a GPU, a pass's last node launches its last kernel. On the CPU, the pass ends at that node.
    last_node = pick(draft.landmarks.passes.host_end, own) - (draft.job.mode == Mode.CPU)
    return np.where(launch <= last_node, own, -1)


def even_out(draft: Draft) -> None:
    passes, parts = draft.landmarks.passes, draft.parts
    alike = codes_of(peer_codes(draft.job)[passes.step], passes.stage, passes.action)
    if not len(passes) or group_sizes(alike).max() < 2:
        raise DoesNotApply(
            "--even-work moves work between ranks or microbatches that run the same layers, and the traces "
            "hold only one of them. Record all ranks."
        )
    own = np.where(draft.labels.cause[parts.label] == Cause.COMPUTE, pass_of_parts(draft), -1)
    compute_ns = np.bincount(own + 1, weights=parts.time_ns, minlength=len(passes) + 1)[1:]
    # Ranks get equal shares, even if they run different numbers of microbatches.
    passes_on_rank = group_sizes(codes_of(alike, passes.step))
    ranks = np.bincount(alike, weights=1 / passes_on_rank)[alike]
    even_ns = np.bincount(alike, weights=compute_ns)[alike] / ranks / passes_on_rank
    draft.scale(pick(even_ns / np.maximum(compute_ns, 1), own, 1.0))
    draft.notes.assumptions.append(
        "A step's compute can be shared evenly among each stage's ranks and microbatches, at no cost. "
        "That holds for uneven batches, and not for a slow device."
    )
