"""`--bucket-mb`: DDP's buckets formed again, from when each gradient is ready."""

from dataclasses import replace

import numpy as np
import pandas as pd

from tracekit.model.arrays import codes_of, marked, max_by, pick
from tracekit.model.columns import Array, Columns
from tracekit.model.terms import Cause, Phase
from tracekit.model.vocabulary import spans
from tracekit.replay.rewrites.configuration import DoesNotApply
from tracekit.replay.rewrites.data_parallel import bucket_rows, data_parallel
from tracekit.replay.rewrites.draft import Draft, Members
from tracekit.text import plural

MIB = 2**20
# Unless it is given a size, DDP closes its first bucket at 1 MiB and the others at 25.
_DEFAULT_CAP, _DEFAULT_FIRST_CAP = 25 * MIB, 1 * MIB
_LEAST_FILL = 0.5  # of its cap, for a full bucket; a hook that compresses to 16 bits sends only half


class _Buckets(Columns):
    """The new buckets of some backward passes, in order."""

    number: Array  # within its pass
    gradient: Array  # its last, in the graph's landmarks
    row: Array  # the recorded bucket that holds that gradient
    ends_with_row: Array  # whether that is the recorded bucket's last gradient too
    first_row: Array  # the first recorded bucket of its pass
    bytes: Array
    modelled_ns: Array  # its share of what the cost model gives for the recorded buckets
    noise_ns: Array  # and of what the model leaves of their times


def await_reductions_after_backward(draft: Draft) -> None:
    """DDP and HSDP wait for no all-reduce until all are launched. An earlier wait was inferred by chance."""
    found = data_parallel(draft.job)
    in_backward = draft.rows["phase"].to_numpy()[found.growing] == Phase.BACKWARD
    rows = found.growing[in_backward] if found.shard_size > 1 else bucket_rows(draft.job)
    launch = draft.launch_of(rows)
    own = draft.pass_at(launch) + 1
    last_launch = np.full(draft.node_count, -1)  # for the end of each bucket, the last launch of its pass
    last_launch[draft.members.end[rows]] = max_by(own, launch, len(draft.landmarks.passes) + 1)[own]
    target_launch = draft.launched_at[draft.edges.target]
    too_early = (target_launch >= 0) & (target_launch <= last_launch[draft.edges.source])
    draft.kept &= ~too_early | marked(draft.members.start[rows], draft.node_count)[draft.edges.target]


def rebucket(draft: Draft, bucket_mb: float) -> None:
    rows = _recorded_buckets(draft)
    launch, gradients = draft.launch_of(rows), draft.landmarks.gradients
    last_gradient = np.searchsorted(gradients.host_start, launch, "right") - 1
    gradient_pass, row_pass = draft.pass_at(gradients.host_start), draft.pass_at(launch)
    noise_ns = draft.transfer_ns[rows] - draft.costs.time_ns[rows]

    formed, holder = [], np.zeros(len(rows), int)  # for each recorded bucket, the new one that completes it
    count = 0
    for own in pd.Series(rows).groupby(row_pass).indices.values():
        first = int(np.searchsorted(gradient_pass, gradient_pass[last_gradient[own[0]]]))
        new = _form(draft, rows[own], first, last_gradient[own], noise_ns[own], cap=bucket_mb * MIB)
        holder[own] = count + np.searchsorted(new.gradient, last_gradient[own])
        formed.append(new)
        count += len(new)
    buckets = _Buckets.concat(formed)

    # The recorded buckets keep their nodes, for whatever starts them and whatever waits for them.
    await_reductions_after_backward(draft)
    is_end, is_start = (
        marked(nodes[rows], draft.node_count) for nodes in (draft.members.end, draft.members.start)
    )
    draft.kept &= ~is_end[draft.edges.target] & ~(is_end[draft.edges.source] & is_start[draft.edges.target])
    end = _add(draft, buckets)
    draft.connect(end[holder], draft.members.end[rows])

    labels = draft.labels
    in_hook = draft.graph.labels_inside(spans.accumulates_gradient)
    launching = in_hook & labels.communicates & (labels.cause == Cause.HOST_DISPATCH)
    draft.scale(np.where(launching, len(buckets) / len(rows), 1)[draft.parts.label])
    _note(draft, new_count=len(formed[-1]), recorded_count=int((row_pass == row_pass[-1]).sum()))


def _recorded_buckets(draft: Draft) -> Array:
    rows = bucket_rows(draft.job)
    rows = rows[~draft.removed[rows] & (draft.launch_of(rows) >= 0)]
    if not len(rows) or not len(draft.landmarks.gradients):
        raise DoesNotApply(
            "--bucket-mb is for the buckets of DistributedDataParallel, and the traces have none."
        )
    if np.isnan(draft.costs.time_ns[rows]).any():
        raise DoesNotApply(
            "--bucket-mb needs the sizes of DDP's all-reduces, which these traces do not give. "
            "Record with `tracekit collect`, or with `record_shapes=True`."
        )
    return np.asarray(rows[np.argsort(draft.launch_of(rows), kind="stable")])


def _form(draft: Draft, rows: Array, first: int, last: Array, noise_ns: Array, *, cap: float) -> _Buckets:
    """The new buckets of one pass. Its gradients begin at `first`; `last` has each recorded bucket's last."""
    recorded_bytes = draft.costs.bytes[rows]
    recorded_cap, recorded_first_cap = _recorded_caps(draft, recorded_bytes)
    gradient = np.arange(first, last[-1] + 1)
    bucket = np.searchsorted(
        last, gradient
    )  # of buckets that one gradient launches, the first stands for all
    stands_for = np.searchsorted(last, last)
    bucket_bytes = np.bincount(stands_for, weights=recorded_bytes)[bucket]
    size = draft.landmarks.gradients.bytes[gradient].astype(float)
    if (size < 0).any():
        size = _guessed_sizes(bucket, bucket_bytes, np.where(bucket == 0, recorded_first_cap, recorded_cap))
    share = size / np.maximum(np.bincount(bucket, weights=size)[bucket], 1)

    # A bucket far under the cap is the last of its DDP module, and cannot be joined with the next module's.
    is_underfull = recorded_bytes < _LEAST_FILL * min(recorded_cap, recorded_first_cap)
    module_ends = np.append(last[is_underfull] - first, len(size) - 1)

    # DDP closes a bucket with the gradient that takes it to the cap.
    filled = np.cumsum(size)
    closing: list[int] = []
    while not closing or closing[-1] < len(size) - 1:
        limit = filled[closing[-1]] + cap if closing else recorded_first_cap if cap == recorded_cap else cap
        module_end = module_ends[np.searchsorted(module_ends, closing[-1] + 1 if closing else 0)]
        closing.append(int(min(np.searchsorted(filled, limit), module_end)))

    def summed(per_gradient: Array) -> Array:
        return np.diff(np.cumsum(per_gradient)[closing], prepend=0)

    return _Buckets(
        number=np.arange(len(closing)),
        gradient=gradient[closing],
        row=rows[bucket[closing]],
        ends_with_row=gradient[closing] == last[bucket[closing]],
        first_row=np.full(len(closing), rows[0]),
        bytes=summed(share * bucket_bytes),
        modelled_ns=summed(share * np.bincount(stands_for, weights=draft.costs.take(rows).time_ns)[bucket]),
        noise_ns=summed(share * np.bincount(stands_for, weights=noise_ns)[bucket]),
    )


def _recorded_caps(draft: Draft, bucket_bytes: Array) -> tuple[float, float]:
    """The recorded buckets' cap, and the first one's. Every bucket but the last has reached its cap."""
    noted = draft.job.noted("settings").get("bucket_cap_mb")
    cap = noted * MIB if isinstance(noted, int | float) else bucket_bytes[1:-1].min(initial=_DEFAULT_CAP)
    return cap, _DEFAULT_FIRST_CAP if len(bucket_bytes) > 1 and bucket_bytes[0] < cap else cap


def _guessed_sizes(bucket: Array, bucket_bytes: Array, cap: Array) -> Array:
    """Equal gradients, but for the last of each bucket, since the others together stayed under the cap."""
    count = np.bincount(bucket)[bucket]
    before_last = np.floor(np.minimum(bucket_bytes, cap) / count)
    is_last = np.diff(bucket, append=-1) != 0
    return np.where(is_last, bucket_bytes - before_last * (count - 1), before_last)


def _add(draft: Draft, buckets: _Buckets) -> Array:
    """Adds the all-reduces, and returns the nodes at which they end."""
    ready = draft.landmarks.gradients.take(buckets.gradient)
    start, end = draft.add_nodes(ready.host_end), draft.add_nodes(ready.host_end)
    draft.connect(np.where(buckets.ends_with_row, draft.members.start[buckets.row], ready.host_end), start)
    draft.connect(np.where(buckets.ends_with_row, -1, ready.end), start)
    draft.connect(np.where(buckets.number > 0, end - 1, -1), start)

    recorded = draft.costs.take(buckets.row)
    new = replace(recorded, bytes=buckets.bytes)
    # More latency, and so less time per byte, would make a smaller bucket slower and a larger one quicker.
    ns_per_hop_ns = recorded.hops * (1 - new.bytes / np.maximum(recorded.bytes, 1))
    with_least_ns = -ns_per_hop_ns * recorded.hop_ns / 2
    with_most_ns = ns_per_hop_ns * (recorded.most_hop_ns - recorded.hop_ns)
    doubt_ns = draft.outlook.pick(
        np.minimum(with_least_ns, with_most_ns), 0 * with_most_ns, np.maximum(with_least_ns, with_most_ns)
    )
    noise_ns = buckets.noise_ns * np.minimum(new.time_ns / np.maximum(buckets.modelled_ns, 1), 1)
    transfer_ns = np.maximum(new.time_ns + noise_ns + doubt_ns, 0)
    transfer = draft.graph.collective_label[buckets.row], transfer_ns

    first_instance = draft.members.instance[buckets.first_row]
    meeting_code = np.where(first_instance >= 0, codes_of(first_instance, buckets.number), -1)
    meeting = pick(draft.add_nodes(np.full(meeting_code.max() + 1, -1)), meeting_code)
    draft.connect(start, end, transfer)
    draft.connect(np.where(meeting >= 0, start, -1), meeting)
    draft.connect(meeting, end, transfer)
    instance = np.where(meeting_code >= 0, draft.members.instance.max() + 1 + meeting_code, -1)
    draft.members = Members.concat([draft.members, Members(start, start, end, instance, buckets.row)])
    return end


def _note(draft: Draft, *, new_count: int, recorded_count: int) -> None:
    draft.notes.assumptions.append(
        f"Gradients become ready as recorded, and fill {plural(new_count, 'bucket')} in place of "
        f"{recorded_count:,}. Overlap slows neither them nor compute."
    )
    if (draft.landmarks.gradients.bytes < 0).any():
        draft.notes.assumptions.append(
            "The gradients of each recorded bucket are about equally large, as the traces have no shapes."
        )
