"""`--shard`: replicas that each held all of the optimizer's state, or of the model, now share it."""

from dataclasses import replace

import numpy as np

from tracekit.job.peak_memory import inspected_devices
from tracekit.model.terms import Cause, Phase
from tracekit.replay.rewrites.configuration import Configuration, DoesNotApply
from tracekit.replay.rewrites.data_parallel import data_parallel
from tracekit.replay.rewrites.draft import Draft


def shard(draft: Draft, wanted: Configuration) -> None:
    found, labels, notes = data_parallel(draft.job), draft.labels, draft.notes
    if found.shards_optimizer or found.shard_size > 1:
        raise DoesNotApply(
            "--shard is for plain replicas, and this job is sharded already. Try --data-parallel."
        )
    if found.degree < 2:
        raise DoesNotApply(
            "--shard needs data-parallel ranks to shard over, and the traces show none. Record the job on "
            "two, and give the number that you have in mind with --data-parallel."
        )
    ranks = wanted.data_parallel or found.degree
    if ranks < 2:
        raise DoesNotApply("--shard needs at least two ranks. Raise --data-parallel.")
    # An all-reduce moves twice what an all-gather or a reduce-scatter does.
    if wanted.shard == "all":
        share, exposed = 1 / ranks, draft.outlook.pick(0.0, 0.5, 1.0)
        notes.demand = replace(notes.demand, state_scale=share, model_scale=share, begins_to_gather=True)
        notes.assumptions.append(
            f"FSDP2 shards each repeated layer, and the rest of the model, over {ranks:,} ranks. Its two "
            "all-gathers take as long as today's all-reduce, and half of that is hidden. Its own time on the "
            "CPU is not counted."
        )
    else:
        largest = (
            one.parts.largest_weight_share for one in inspected_devices(draft.job).values() if one.parts
        )
        share, exposed = max([1 / ranks, *largest]), ranks / (ranks - 1) / 2 * draft.outlook.pick(0.5, 1, 2)
        notes.demand = replace(notes.demand, state_scale=share)
        notes.assumptions.append(
            f"`ZeroRedundancyOptimizer` divides whole parameters among {ranks:,} ranks, and broadcasts them "
            "after the update, at the speed of today's all-reduce."
        )
    # The new transfers have no place in the graph, so the update stands in for them.
    step, steps = labels.step[draft.parts.label], len(draft.graph.step_start)
    updates = ((labels.cause == Cause.COMPUTE) & (labels.phase == Phase.OPTIMIZER))[draft.parts.label] & (
        step >= 0
    )
    update_ns = np.bincount(step[updates], draft.parts.time_ns[updates].clip(0), steps)
    row_step = draft.rows["step_index"].to_numpy()[found.rows]
    reduce_ns = np.bincount(row_step + 1, draft.transfer_ns[found.rows], steps + 1)[1:]
    draft.scale(np.where(updates, (share + exposed * reduce_ns / np.maximum(update_ns, 1))[step], 1))
