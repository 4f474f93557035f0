"""Device work, each piece tied to the host call that launched it."""

import numpy as np

from tracekit.model.arrays import codes_of, count_before, count_until, find, marked, name_passes, pick
from tracekit.model.calls import Calls
from tracekit.model.columns import NEVER, Array, Columns
from tracekit.model.intervals import Intervals, union
from tracekit.model.terms import WorkKind
from tracekit.model.trace import DeviceCategory, HostCategory, Trace
from tracekit.model.vocabulary.roles import Api
from tracekit.model.vocabulary.rules import Rules, is_communication
from tracekit.model.vocabulary.spans import is_launch_call

_CLOCKS_DIFFER_BY_NS = 1_000_000  # The device's clock can be this far behind the host's.


class Work(Columns):
    """Sorted by start. In a CPU trace, it is the training thread's compute and gloo's operations."""

    start: Array
    end: Array
    name: Array
    kind: Array  # WorkKind
    queue: Array  # a dense code for the stream (or gloo worker) that runs its work in order
    stream: Array  # as the trace numbers it
    call: Array  # the launch, in Calls; -1 where it was not recorded
    launch: Array  # when that call began; -1 likewise
    row: Array  # in `trace.device`; for a CPU trace, in `trace.host`

    def busy(self, kind: WorkKind) -> Intervals:
        rows = np.flatnonzero(self.kind == kind)
        return union(self.start[rows], self.end[rows])


def launch_rows(trace: Trace) -> Array:
    """For each device event, the row of `trace.host` that launched it, or -1."""
    host, device = trace.host, trace.device
    api_rows = np.flatnonzero(
        (host.category == HostCategory.RUNTIME) | (host.category == HostCategory.DRIVER)
    )
    rows = pick(api_rows, find(host.correlation[api_rows], device.correlation))
    # ROCm gives some kernels correlation 0. They still carry their operator's id, as their launch does.
    uncorrelated = device.correlation <= 0
    if uncorrelated.any():
        unused = api_rows[~np.isin(api_rows, rows[~uncorrelated])]
        unused = unused[name_passes(trace.names, host.name[unused], is_launch_call)]
        operator_id = device.external_id[uncorrelated]
        by_operator = pick(unused, find(host.external_id[unused], operator_id))
        rows[uncorrelated] = np.where(operator_id > 0, by_operator, -1)
    return rows


def device_work(trace: Trace, calls: Calls, launches: Array, rules: Rules) -> Work:
    """`launches` is the result of `launch_rows`."""
    device = trace.device
    communicates = name_passes(trace.names, device.name, lambda name: is_communication(name, rules))
    kind = np.where(communicates, WorkKind.COMMUNICATION, WorkKind.COMPUTE).astype(np.int8)
    kind[device.category != DeviceCategory.KERNEL] = WorkKind.MEMORY
    call_of_row = np.full(len(trace.host), -1, np.int32)
    call_of_row[calls.row] = np.arange(len(calls.row))
    call = pick(call_of_row, launches)
    return Work(
        start=device.start,
        end=device.end,
        name=device.name,
        kind=kind,
        queue=codes_of(device.device, device.stream),
        stream=device.stream,
        call=call,
        launch=pick(calls.start, call),
        row=np.arange(len(device)),
    )


def lost_launches(calls: Calls, work: Work) -> Array:
    """The kernel launches for which the trace holds no kernel, though one should have run."""
    is_launch = calls.api == Api.LAUNCH
    has_kernel = marked(work.call, len(is_launch))
    # A runtime launch may go through a driver launch. The kernel is tied to just one of the two.
    inner = np.flatnonzero(is_launch & pick(is_launch, calls.parent, False))
    has_kernel[calls.parent[inner[has_kernel[inner]]]] = True
    has_kernel[inner] = True
    lost = np.flatnonzero(is_launch & ~has_kernel)
    lost = lost[~during_graph_capture(calls, calls.start[lost])]

    untied = (work.call < 0) & (work.kind == WorkKind.COMMUNICATION) & (work.start > _first_launched(work))
    collectives = lost[calls.communicates[calls.path[lost]]]
    collectives = collectives[np.argsort(calls.start[collectives], kind="stable")]
    only_unlinked = collectives[_has_a_kernel_among(work.start[untied], calls.start[collectives])]
    return np.asarray(lost[~np.isin(lost, only_unlinked)])


def _has_a_kernel_among(kernel_start: Array, launch: Array) -> Array:
    """Whether each launch gets a kernel, if each in turn takes the first free one that starts after it."""
    first_after = count_before(kernel_start, launch - _CLOCKS_DIFFER_BY_NS)
    turn = np.arange(len(launch))
    taken = turn + np.maximum.accumulate(first_after - turn)
    return np.asarray(taken < len(kernel_start))


def during_graph_capture(calls: Calls, times: Array) -> Array:
    """For each time, whether a CUDA graph was being captured. A launch then runs nothing."""
    begins = np.sort(calls.start[calls.api == Api.BEGIN_CAPTURE])
    ends = np.sort(calls.end[calls.api == Api.END_CAPTURE])
    capturing = count_before(begins, times) > count_before(ends, times)
    if len(ends) > len(begins):  # the recording began during a capture
        capturing |= times <= ends[0]
    return np.asarray(capturing)


def _first_launched(work: Work) -> int:
    """When the first work began whose launch is recorded."""
    return int(work.start[work.call >= 0].min(initial=NEVER))


def queue_depth(work: Work, times: Array) -> Array:
    """How many pieces of work were launched and not yet finished at each time."""
    has_launch = work.call >= 0
    left_over = ~has_launch & (work.start < _first_launched(work))  # queued before the recording
    launched = count_until(np.sort(work.launch[has_launch], kind="stable"), times) + left_over.sum()
    finished = count_until(np.sort(work.end[has_launch | left_over], kind="stable"), times)
    return np.asarray(np.maximum(launched - finished, 0))
