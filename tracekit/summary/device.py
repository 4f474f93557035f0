"""One file's device time as a whole, by stream and by kernel."""

from itertools import combinations

import numpy as np

from tracekit.model.activity import Activity
from tracekit.model.arrays import first_rows, group, pick, strings, sum_by
from tracekit.model.columns import Array, Columns
from tracekit.model.intervals import union
from tracekit.model.terms import Mode, Owner, WorkKind
from tracekit.model.vocabulary.kernel_names import short_name
from tracekit.model.vocabulary.rules import compute_class

_STREAMS_PAIRED = 8  # the number of pairs grows with its square, and a job keeps only a few streams busy


class KernelKeys(Columns):
    """The distinct kernels. Every column holds text."""

    full_name: Array
    name: Array
    kernel_class: Array
    operator: Array
    launch_call: Array


class KernelRuns(Columns):
    key: Array  # in KernelKeys
    step: Array
    duration_ns: Array
    # Both are float32, and NaN without a launch and for all but the first kernel of a graph.
    cost_ns: Array  # of the launch call
    delay_ns: Array  # from that call's return to the kernel's start


def device_split(activity: Activity) -> dict[str, int]:
    """The device's time over the whole file, in nanoseconds. A CPU trace has only communication here."""
    work, exposed = activity.work, activity.exposed_communication
    if activity.mode != Mode.GPU:
        on_worker = (work.kind == WorkKind.COMMUNICATION) & (work.queue == work.stream)
        return {
            "comm": (union(work.start[on_worker], work.end[on_worker]) | exposed).total(),
            "exposed_comm": exposed.total(),
        }
    compute, comm = activity.busy(WorkKind.COMPUTE), activity.busy(WorkKind.COMMUNICATION)
    span = int(work.end.max() - work.start.min())
    parts = {
        "compute": compute.total(),
        "exposed_comm": exposed.total(),
        "exposed_memory": (activity.busy(WorkKind.MEMORY) - (compute | comm)).total(),
    }
    return {"span": span, **parts, "idle": span - sum(parts.values()), "comm": comm.total()}


def stream_times(activity: Activity) -> tuple[list[dict[str, int]], list[dict[str, int]]]:
    """Busy time of each stream, and the time that each pair of the busiest were busy together."""
    if activity.mode != Mode.GPU:
        return [], []
    work = activity.work
    streams = []
    busy = {}  # the intervals of each stream
    order = np.argsort(work.stream, kind="stable")
    for rows in np.split(order, np.flatnonzero(np.diff(work.stream[order])) + 1):
        own, stream = work.take(rows), int(work.stream[rows[0]])
        busy[stream] = union(own.start, own.end)
        by_kind = {f"{kind.word}_ns": own.busy(kind).total() for kind in WorkKind}
        streams.append({"stream": stream, "count": len(rows), "busy_ns": busy[stream].total(), **by_kind})
    busiest = sorted(sorted(busy, key=lambda stream: -busy[stream].total())[:_STREAMS_PAIRED])
    pairs = [
        {"stream": a, "other_stream": b, "together_ns": (busy[a] & busy[b]).total()}
        for a, b in combinations(busiest, 2)
    ]
    return streams, pairs


def kernel_keys(activity: Activity) -> tuple[KernelKeys, Array]:
    """The distinct kernels (by name, operator and launch call), and which one each piece of work is."""
    calls, work, names = activity.calls, activity.work, [*activity.names, ""]
    on_cpu = activity.mode == Mode.CPU
    operator = (calls.outer_operator if on_cpu else calls.operator)[activity.work_path]
    in_optimizer = (calls.scope == Owner.OPTIMIZER)[activity.work_path]
    launch_call = np.full(len(work), -1) if on_cpu else pick(calls.name, work.call)
    key, first = group(work.name, operator, in_optimizer, launch_call, work.kind)

    def class_of(row: int) -> str:
        if work.kind[row] != WorkKind.COMPUTE:
            return "communication" if work.kind[row] == WorkKind.COMMUNICATION else "copy"
        return compute_class(
            names[work.name[row]], names[operator[row]], bool(in_optimizer[row]), activity.rules
        )

    def spelled(ids: Array) -> Array:
        return strings([names[name] for name in ids[first].tolist()])

    full = spelled(work.name)
    classes = strings([class_of(row) for row in first.tolist()])
    keys = KernelKeys(
        full_name=full,
        name=strings([short_name(name) for name in full]),
        kernel_class=classes,
        operator=spelled(operator),
        launch_call=spelled(launch_call),
    )
    return keys, key


def kernel_runs(activity: Activity, key: Array) -> KernelRuns:
    """Each run of a kernel within the steps. In a CPU trace: each operator call, with its self time."""
    work, waits = activity.work, activity.host_waits
    duration = work.end - work.start
    cost, delay = np.full((2, len(work)), np.nan, np.float32)
    rows = np.arange(len(work))
    if activity.mode == Mode.CPU:
        codes, rows = group(work.row)
        duration = sum_by(codes, duration, len(rows))
    else:
        first = first_rows(work.call)
        first = first[work.call[first] >= 0]
        begun, returned = work.launch[first], activity.calls.end[work.call[first]]
        cost[first] = returned - begun - waits.covered(begun, returned)
        delay[first] = np.maximum(work.start[first] - returned, 0)
    runs = KernelRuns(
        key=key[rows].astype(np.int32),
        step=activity.work_step[rows].astype(np.int32),
        duration_ns=duration,
        cost_ns=cost[rows],
        delay_ns=delay[rows],
    )
    return runs.take(runs.step >= 0)
