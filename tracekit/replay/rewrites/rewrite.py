"""Applies a configuration, and any speed-ups, to a graph."""

from tracekit.job.job import Job
from tracekit.model.columns import Array
from tracekit.model.terms import Mode
from tracekit.replay.graph import Graph
from tracekit.replay.rewrites import batch, buckets, even_work, pipeline, prefetch, repeats, scaling, sharding
from tracekit.replay.rewrites.configuration import Configuration, Outlook
from tracekit.replay.rewrites.data_parallel import data_parallel
from tracekit.replay.rewrites.draft import Draft
from tracekit.summary.avoidable.rows import Reason


def rewrite(
    job: Job, graph: Graph, wanted: Configuration, *, factor: Array, no_syncs: bool, outlook: Outlook
) -> Draft:
    """Collectives change first, since a speed-up scales the new ones too. Passes are measured after both."""
    draft = loosened(job, graph, outlook) if reprices_collectives(wanted) else Draft(job, graph, outlook)
    if wanted.data_parallel or wanted.bandwidth:
        scaling.rescale(draft, wanted)
    if wanted.sync_once:
        repeats.sync_once(draft)
    if wanted.keep_unsharded:
        repeats.keep_unsharded(draft)
    elif wanted.gather_once:
        repeats.remove(draft, Reason.REPEATED_GATHER)
    if wanted.no_barriers:
        repeats.remove(draft, Reason.BARRIER)
    if wanted.no_object_gathers:
        repeats.remove(draft, Reason.OBJECT_GATHER)
    if wanted.no_second_reductions:
        repeats.remove(draft, Reason.SECOND_REDUCTION)
    if wanted.prefetch is not None:
        prefetch.prefetch(draft, wanted.prefetch)
    if wanted.bucket_mb:
        buckets.rebucket(draft, wanted.bucket_mb)

    if wanted.batch_scale:
        batch.rescale(draft, wanted.batch_scale)
    if wanted.shard:
        sharding.shard(draft, wanted)

    draft.scale(factor[draft.parts.label])
    if no_syncs:
        draft.kept &= ~draft.edges.sync
    if wanted.even_work:
        even_work.even_out(draft)
    if wanted.microbatches or wanted.schedule:
        pipeline.reschedule(draft, wanted)
    return draft


def reprices_collectives(wanted: Configuration) -> bool:
    """Whether data-parallel collectives change in length, or in what they run beside."""
    rescales = wanted.data_parallel or wanted.bandwidth
    return bool(rescales or wanted.bucket_mb or wanted.prefetch is not None or wanted.keep_unsharded)


def loosened(job: Job, graph: Graph, outlook: Outlook = Outlook.LIKELY) -> Draft:
    """The recorded configuration, without what holds only while its collectives run just as they did."""
    draft = Draft(job, graph, outlook)
    if job.mode == Mode.CPU:
        # gloo runs two collectives at once over one link. One after the other, they end at the same time.
        rows = data_parallel(job).rows
        draft.set_transfers(rows, draft.costs.alone_ns[rows])
        draft.run_in_launch_order(rows)
    buckets.await_reductions_after_backward(draft)
    return draft
