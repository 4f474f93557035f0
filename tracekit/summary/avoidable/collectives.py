"""Collectives that a step could do without, and the work that only serves them."""

import numpy as np

from tracekit.model.activity import Activity
from tracekit.model.arrays import count_until, first_rows, group, group_sizes, max_by, pick, previous, sum_by
from tracekit.model.columns import NEVER, Array, Columns
from tracekit.model.intervals import Intervals, union
from tracekit.model.segments import Segments
from tracekit.model.terms import Owner, Phase, WorkKind
from tracekit.model.vocabulary import comm_calls
from tracekit.model.vocabulary.frameworks import is_ddp_forward
from tracekit.model.vocabulary.spans import accumulates_gradient, is_autograd_node, is_optimizer_step
from tracekit.summary.avoidable.rows import AvoidableRows, Reason, device_rows, host_rows
from tracekit.summary.collectives import CollectiveRows

# Pickling many small Python objects runs at some 20 MB/s. Python that takes four times as long for the
# bytes that were sent is doing something else.
_SLOWEST_PICKLING_NS_PER_BYTE = 200
_BYTES_OF_METRICS = 64  # A loss and a few counts may be reduced beside the gradients.
_BYTES_OF_A_SIZE = 8  # each rank sends the length of its pickle as one int64


class RedundantRows(Columns):
    step: Array
    row: Array  # in the file's CollectiveRows
    reason: Array
    microbatches: Array  # how many the optimizer's step accumulates; 0 where that does not matter


class _Microbatches(Columns):
    start: Array  # of its backward pass
    update: Array  # a code for the optimizer step that its gradients go into

    def at(self, times: Array, reason: Reason) -> Array:
        """The microbatch that a reduction or a forward gather at each time belongs to, or -1."""
        begun = count_until(self.start, times)
        if reason == Reason.REPEATED_REDUCTION:
            return begun - 1
        return np.where(begun < len(self), begun, -1)


def redundant_collectives(
    activity: Activity, segments: Segments, collectives: CollectiveRows
) -> tuple[RedundantRows, list[AvoidableRows]]:
    reason = np.full(len(collectives), -1, np.int8)
    microbatches = np.zeros(len(collectives), np.int64)
    serving: list[AvoidableRows] = []
    if len(collectives):
        batches = _microbatches(activity)
        of_wrappers = _wrappers_collectives(activity, collectives)
        by_hand = _second_reductions(activity, collectives, batches, of_wrappers[Reason.REPEATED_REDUCTION])
        reason[by_hand] = Reason.SECOND_REDUCTION
        for why, candidates in of_wrappers.items():
            batch = np.where(candidates, batches.at(collectives.launch, why), -1)
            spared, alike = _repeats(batches, batch, collectives.bytes, why)
            repeats = pick(spared, batch, False)
            reason[repeats] = why
            microbatches[repeats] = alike[batch[repeats]]
            if repeats.any():
                serving += _wrappers_work(activity, segments, why, batches, spared)

        gathers, pickling = _object_gathers(activity, collectives)
        reason[gathers] = Reason.OBJECT_GATHER
        reason[collectives.kind == "barrier"] = Reason.BARRIER
        serving += _host_work(activity, segments, collectives, reason, pickling)

    rows = np.flatnonzero((reason >= 0) & (collectives.step >= 0))
    return RedundantRows(collectives.step[rows], rows, reason[rows], microbatches[rows]), serving


def _microbatches(activity: Activity) -> _Microbatches:
    """One for each backward pass. A pass ends when a forward begins, or the optimizer, or the next step."""
    calls = activity.calls
    path, start = calls.path[: calls.training], calls.start[: calls.training]
    is_node = calls.named(is_autograd_node)
    outside_nodes = (calls.paths.nearest_name(is_node) < 0) & ~calls.communicates
    is_recorded = activity.trace.host.sequence[calls.row[: calls.training]] >= 0  # by autograd
    says_forward = calls.named(is_ddp_forward) | (calls.by_path("phase", np.int8) == Phase.FORWARD)
    in_forward = outside_nodes[path] & (is_recorded | says_forward[path])
    updates = np.sort(np.concatenate([start[calls.named(is_optimizer_step)[path]], activity.markers.end]))

    nodes = start[is_node[path]]
    passes = nodes[first_rows(count_until(start[in_forward], nodes), count_until(updates, nodes))]
    return _Microbatches(start=passes, update=count_until(updates, passes))


def _wrappers_collectives(activity: Activity, collectives: CollectiveRows) -> dict[Reason, Array]:
    """Which collectives are DDP's or FSDP's reductions of gradients, and FSDP's gathers for forward."""
    calls, path = activity.calls, activity.work_path[collectives.work]
    by_fsdp = calls.scope[path] == Owner.FSDP
    by_ddp = (calls.nearest_named(accumulates_gradient) >= 0)[path] & calls.named(is_ddp_forward).any()
    reduces = np.isin(collectives.kind, ("all_reduce", "reduce_scatter"))
    gathers = (collectives.kind == "all_gather") & (collectives.phase == Phase.FORWARD)
    return {
        Reason.REPEATED_REDUCTION: reduces & (by_fsdp | by_ddp),
        Reason.REPEATED_GATHER: gathers & by_fsdp,
    }


def _second_reductions(
    activity: Activity, collectives: CollectiveRows, batches: _Microbatches, by_wrapper: Array
) -> Array:
    """The all-reduces between a backward pass and its update that carry as much as DDP's, in its group."""
    batch, size = batches.at(collectives.launch, Reason.REPEATED_REDUCTION), collectives.bytes
    reduces = (collectives.kind == "all_reduce") & (batch >= 0) & (size > 0)
    groups = set(collectives.group[reduces & by_wrapper])
    if len(groups) != 1 or (groups == {""} and len(activity.trace.info.groups) > 1):
        return np.zeros(len(collectives), bool)
    in_optimizer = activity.calls.scope[activity.work_path[collectives.work]] == Owner.OPTIMIZER
    by_hand = reduces & ~by_wrapper & (collectives.group == groups.pop())
    by_hand &= (collectives.phase == Phase.OPTIMIZER) & ~in_optimizer
    first, second = (sum_by(batch[own], size[own], len(batches)) for own in (reduces & by_wrapper, by_hand))
    is_repeat = (first > 0) & (first <= second) & (second <= first + _BYTES_OF_METRICS)
    return np.asarray(by_hand & pick(is_repeat, batch, False))


def _repeats(batches: _Microbatches, batch: Array, size: Array, reason: Reason) -> tuple[Array, Array]:
    """For each microbatch, whether another of its update makes the same collectives; and how many do.

    `batch` and `size` are given for each collective. The last microbatch has to reduce, and the first has to
    gather. Those that run different models, such as a generator and a critic, differ in their collectives.
    """
    own = batch >= 0
    calls = np.bincount(batch[own], minlength=len(batches))
    total_size = np.bincount(batch[own], weights=size[own], minlength=len(batches))
    alike, first = group(batches.update, calls, total_size)
    index = np.arange(len(batches))
    needed = max_by(alike, index, len(first)) if reason == Reason.REPEATED_REDUCTION else first
    return (calls > 0) & (index != needed[alike]), group_sizes(alike)


def _wrappers_work(
    activity: Activity, segments: Segments, reason: Reason, batches: _Microbatches, spared: Array
) -> list[AvoidableRows]:
    """The copies and the host time with which DDP or FSDP prepares those collectives, and unpacks them."""
    calls, work, thread = activity.calls, activity.work, activity.thread
    reducing = reason == Reason.REPEATED_REDUCTION
    serves = calls.nearest_named((comm_calls.REDUCING if reducing else comm_calls.GATHERING).match) >= 0
    on_device = serves[activity.work_path] & (work.kind != WorkKind.COMMUNICATION)
    on_device &= pick(spared, batches.at(work.launch, reason), False)
    on_host = serves[thread.path] & pick(spared, batches.at(thread.start, reason), False)
    if not reducing:  # backward gathers again in any case
        on_device &= activity.work_phase == Phase.FORWARD
        on_host &= thread.phase == Phase.FORWARD
    return [
        device_rows(activity, reason, np.flatnonzero(on_device)),
        host_rows(activity, segments, reason, on_host[segments.piece]),
    ]


def _object_gathers(activity: Activity, collectives: CollectiveRows) -> tuple[Array, Intervals]:
    """The rows of the collectives that gather Python objects, and when the host worked on those objects."""
    calls = activity.calls
    outermost = calls.by_path("operator") & (calls.outer_operator[calls.paths.parent] < 0)
    operators = np.flatnonzero(outermost[calls.path[: calls.training]])

    def starts_of(wanted: str) -> Array:
        return np.asarray(calls.start[operators[calls.named(wanted.__eq__)[calls.path[operators]]]])

    order = np.argsort(collectives.launch, kind="stable")
    launch, kind = collectives.launch[order], collectives.kind[order]
    wraps, grows, reads = map(
        starts_of, (comm_calls.WRAPS_PICKLE, comm_calls.GROWS_PICKLE, comm_calls.READS_PICKLE)
    )
    # For each collective, when the last such call before it began.
    wrapped, grown = (pick(times, count_until(times, launch) - 1) for times in (wraps, grows))
    of_sizes = (kind == "all_gather") & (wrapped >= previous(launch))
    members = max(activity.trace.info.world_size or 1, 1)
    of_sizes &= collectives.bytes[order] <= _BYTES_OF_A_SIZE * members  # which holds for unknown sizes too
    of_pickles = np.isin(kind, ("all_gather", "gather")) & (grown >= previous(launch))
    first = np.flatnonzero(of_sizes[:-1] & of_pickles[1:])
    rows = np.concatenate([order[first], order[first + 1]])
    if not len(first):
        return rows, union(first, first)

    # Pickling is the Python before the tensor is made, and unpickling follows the reading of each rank's.
    start, end = calls.start[operators], calls.end[operators]
    wrap = np.searchsorted(start, wrapped[first])
    opens = pick(end, np.maximum(wrap - 2, -1), 0)  # `empty` makes the tensor that `set_` fills
    reads_before = count_until(reads, launch[first + 1])
    reads_after = np.minimum(count_until(reads, pick(launch, first + 2, NEVER)), reads_before + members)
    unpickles = reads_after > reads_before  # `gather_object` does so on one rank only
    last_read = np.where(unpickles, pick(reads, reads_after - 1), launch[first + 1])
    following = count_until(start, last_read) + unpickles  # an `item` reads the pickle's size first
    closes = pick(start, np.minimum(following, len(start)), activity.trace.info.length_ns)

    longest = _SLOWEST_PICKLING_NS_PER_BYTE * np.maximum(collectives.bytes[order[first + 1]], 0)
    return rows, union(np.maximum(opens, wrapped[first] - longest), np.minimum(closes, last_read + longest))


def _host_work(
    activity: Activity, segments: Segments, collectives: CollectiveRows, reason: Array, pickling: Intervals
) -> list[AvoidableRows]:
    """The pickling, and the time in which the device runs dry after the host has waited for a collective."""
    found = []
    for why in (Reason.BARRIER, Reason.OBJECT_GATHER):
        own = collectives.take(reason == why)
        if not len(own):
            continue
        awaited = np.isin(activity.host_waits.work, own.work)
        wanted = (segments.owner == Owner.SYNC_REFILL) & pick(awaited, segments.wait, False)
        launches = np.sort(own.launch)
        called_at = launches[np.maximum(count_until(launches, segments.start) - 1, 0)]
        if why == Reason.OBJECT_GATHER:
            wanted |= pickling.covered(segments.start, segments.end) > segments.length // 2
        found.append(host_rows(activity, segments, why, wanted, called_at))
    return found
