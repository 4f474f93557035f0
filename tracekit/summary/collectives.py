"""One file's collectives, sends and receives: what each is, and for whom."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from tracekit.model.activity import Activity
from tracekit.model.arrays import group, min_by, per_name, pick, strings
from tracekit.model.columns import Array, Columns
from tracekit.model.nesting import enclosing
from tracekit.model.rank_lists import compact
from tracekit.model.terms import Mode, WorkKind
from tracekit.model.trace import ProcessGroup
from tracekit.model.vocabulary.roles import POINT_TO_POINT, collective_kind
from tracekit.model.vocabulary.spans import (
    holds_collective_arguments,
    is_gpu_backend_call,
)
from tracekit.summary.comm_args import CollectiveArgs, crossing_bytes, describe
from tracekit.summary.exposure import exposure_of
from tracekit.summary.modules import modules_served
from tracekit.summary.sends import NO_PEER_NOTED, resolve_sends

_SAME_SIZE_ON_ALL = ("all_reduce", "all_gather", "reduce_scatter", "broadcast")


class CollectiveRows(Columns):
    """In order of start."""

    work: Array  # the row of `Activity.work`
    start: Array
    end: Array
    ready: Array  # when the rank began to wait for it; later than `start` only for gloo's sends and receives
    launch: Array  # when the host launched it; -1 if that is not recorded
    step: Array
    launched: Array  # whether it was launched inside the recording
    queue: Array  # a code for its stream
    kind: Array  # `all_reduce`, `send`, ...
    signature: Array  # what is the same on every member: the kind, and for most kinds the size
    group: Array  # the name of its process group; '' if that is unknown
    sequence: Array  # its `Seq`, or -1
    bytes: Array  # -1 if the size is unknown
    shard: Array  # whether `bytes` is one rank's part of an all-gather, and not the whole buffer
    crossing_bytes: Array  # of an uneven all-to-all: see `comm_args.crossing_bytes`
    peer: Array  # the rank at the other end of a send or a receive, or -1
    peer_from_args: Array  # whether that is the kernel's `Src Rank` or `Dst Rank`, which may be group-local
    algorithm: Array
    phase: Array
    module: Array  # the FSDP module or the DDP bucket that it serves, or ''
    exposed_ns: Array  # the part of it that no compute hid
    exposure: Array  # `first_all_gather`, `last_reduction`, `behind_compute` or ''


def collective_rows(activity: Activity) -> tuple[CollectiveRows, dict[str, ProcessGroup]]:
    """The rows, and the process groups: those of the file's header, and those that the arguments name."""
    rows = np.flatnonzero(activity.work.kind == WorkKind.COMMUNICATION)
    work = activity.work.take(rows)
    descriptions, description_of_row = _describe(activity, rows)

    def described(field: str, dtype: type = object) -> Array:
        return np.asarray(np.array([getattr(one, field) for one in descriptions], dtype)[description_of_row])

    groups = _process_groups(activity, descriptions)
    size = described("bytes", np.int64)
    kind, peer_of_calls = resolve_sends(activity, rows, described("kind"), groups)
    peer_from_args = peer_of_calls == NO_PEER_NOTED
    peer = np.where(peer_from_args, described("peer", np.int64), np.maximum(peer_of_calls, -1))
    crossing = [crossing_bytes(one, activity.trace.info.rank) for one in descriptions]
    ready = _ready_times(activity, rows, kind)
    step = activity.work_step[rows]
    module, by_fsdp = modules_served(activity, rows, kind)
    collectives = CollectiveRows(
        work=rows,
        start=work.start,
        end=work.end,
        ready=ready,
        launch=work.launch,
        step=step,
        launched=(work.call >= 0) | (step >= 0),
        queue=work.queue,
        kind=kind,
        signature=_signatures(activity, rows, kind, size),
        group=_group_names(activity, rows, described("group"), groups),
        sequence=_sequences(activity, rows),
        bytes=size,
        shard=described("shard", bool),
        crossing_bytes=np.array(crossing, np.int64)[description_of_row],
        peer=peer,
        peer_from_args=peer_from_args,
        algorithm=described("algorithm"),
        phase=activity.work_phase[rows],
        module=module,
        exposed_ns=activity.exposed_communication.covered(ready, work.end),
        exposure=exposure_of(activity, rows, kind, by_fsdp),
    )
    return collectives, groups


def _span_around(activity: Activity, rows: Array, test: Callable[[str], bool]) -> Array:
    """For each collective, the nearest span around its launch that passes the test, as a row of the host."""
    calls = activity.calls
    wanted = calls.named(test)[calls.path]
    return pick(calls.row, enclosing(calls.parent, wanted, activity.work.call[rows]))


def _describe(activity: Activity, rows: Array) -> tuple[list[CollectiveArgs], Array]:
    """The distinct descriptions, and which of them fits each row."""
    trace, calls, work = activity.trace, activity.calls, activity.work.take(rows)
    on_cpu = activity.mode == Mode.CPU
    kind_of_name = calls.by_name("collective", object)
    outermost_call = calls.paths.nearest_name(calls.by_path("collective", object) != "", outermost=True)
    call_name = outermost_call[activity.work_path[rows]]

    # Each of these indexes `trace.args`, whose entry 0 is empty.
    call_args = pick(trace.host.args, _span_around(activity, rows, holds_collective_arguments), 0)
    if on_cpu:
        kernel_args = np.zeros(len(rows), np.int32)
        input_args = trace.host.args[work.row]
    else:
        kernel_args = trace.device.args[work.row]
        input_args = pick(trace.host.args, _span_around(activity, rows, is_gpu_backend_call), 0)

    def description(row: int) -> CollectiveArgs:
        name = trace.names[work.name[row]]
        found = describe(
            kernel=name,
            call_kind=kind_of_name[call_name[row]],
            args=trace.args[call_args[row]] | trace.args[kernel_args[row]],
            inputs=trace.args[input_args[row]],
        )
        return _as_gloo_names_it(found, collective_kind(name)) if on_cpu else found

    description_of_row, first = group(work.name, call_name, kernel_args, call_args, input_args)
    return [description(row) for row in first.tolist()], description_of_row


def _as_gloo_names_it(found: CollectiveArgs, gloo_kind: str) -> CollectiveArgs:
    """A gloo span can be tied to the wrong call, so its own name wins. But a reduce-scatter has another's."""
    if not gloo_kind or found.kind in ("reduce_scatter", gloo_kind):
        return found
    return replace(found, kind=gloo_kind, shard=gloo_kind == "all_gather")


def _sequences(activity: Activity, rows: Array) -> Array:
    """Each collective's `Seq`: that of its kernel, else that of the call around its launch."""
    trace = activity.trace
    of_call = pick(trace.host.sequence, _span_around(activity, rows, holds_collective_arguments))
    if activity.mode == Mode.CPU:
        return of_call
    of_kernel = trace.device.sequence[activity.work.row[rows]]
    return np.where(of_kernel >= 0, of_kernel, of_call)


def _process_groups(activity: Activity, descriptions: list[CollectiveArgs]) -> dict[str, ProcessGroup]:
    groups = dict(activity.trace.info.groups)
    for one in descriptions:
        members_known = one.group in groups and groups[one.group].ranks
        if one.group and not members_known:
            groups[one.group] = ProcessGroup(
                ranks=compact(one.members), size=one.group_size, description=one.description
            )
    return groups


def _signatures(activity: Activity, rows: Array, kind: Array, size: Array) -> Array:
    if activity.mode == Mode.CPU:
        # gloo runs some collectives as others, and its own name is the one that all ranks agree on.
        kind = per_name(activity.names, activity.work.name[rows], collective_kind)
    codes, first = group(kind, size)
    distinct = [f"{kind[row]} {size[row]}" if kind[row] in _SAME_SIZE_ON_ALL else kind[row] for row in first]
    return np.asarray(strings(distinct)[codes])


def _ready_times(activity: Activity, rows: Array, kind: Array) -> Array:
    """gloo's span of a send or a receive opens when it is posted, long before the rank may need it."""
    start, end, waits = activity.work.start[rows], activity.work.end[rows], activity.host_waits
    if activity.mode != Mode.CPU:
        return np.asarray(start)
    awaited = waits.work >= 0
    first_wait = min_by(waits.work[awaited], waits.start[awaited], len(activity.work))[rows]
    return np.where(np.isin(kind, POINT_TO_POINT), np.clip(first_wait, start, end), start)


def _group_names(activity: Activity, rows: Array, name: Array, groups: dict[str, ProcessGroup]) -> Array:
    """`name` is what the arguments say. gloo records none, but each group has worker threads of its own."""
    info = activity.trace.info
    if activity.mode == Mode.CPU:
        group_of_tid = {str(tid): key for key, one in groups.items() for tid in one.threads}
        group_of_thread = strings([group_of_tid.get(thread.tid, "") for thread in info.threads])
        name = group_of_thread[activity.trace.host.thread[activity.work.row[rows]]]
    if len(info.groups) == 1:
        name[(name == "") & (activity.work.call[rows] >= 0)] = next(iter(info.groups))
    return name
