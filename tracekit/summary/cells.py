"""One file's account: every nanosecond of its steps, with one cause and one place.

A *cell* holds the time that agrees in all its `Keys`. A cell of device work has the place of its launch, and
a cell of host time the place where the training thread was. In a CPU trace the thread is the device, so the
time in its operators is device work like any kernel's.
"""

from dataclasses import dataclass, fields, replace

import numpy as np

from tracekit.model.activity import Activity
from tracekit.model.arrays import count_before, group, is_among, per_name, pick, previous, sum_by
from tracekit.model.columns import Array, Columns
from tracekit.model.intervals import Intervals
from tracekit.model.segments import CAUSE_OF_WORK, Segments, label_segments
from tracekit.model.site_names import SegmentSites, name_sites, plain_name
from tracekit.model.terms import HOST_CAUSES, Cause, Mode
from tracekit.summary.attribution import Attribution
from tracekit.summary.device import KernelKeys, kernel_keys
from tracekit.summary.profiler_cost import ProfilerCost, cost_until, profiler_cost
from tracekit.summary.work_sizes import work_sizes


class Keys(Columns):
    """In each of them, -1 is unknown or does not apply."""

    step: Array
    phase: Array
    cause: Array  # for host time, the cause that it is where the device waits for it
    owner: Array  # what the host was doing; for device work, when it launched it
    line: Array  # in `CellNames.frames`
    module: Array  # likewise
    operator: Array  # in `CellNames.operators`: the one that the program called
    backward: Array  # whether this is the backward of that operator, line and module
    site: Array  # in `CellNames.sites`: what the host itself ran
    key: Array  # in the file's KernelKeys


class Cells(Keys):
    time_ns: Array  # its part of the device's step: these add up to the step
    work_ns: Array  # the durations of its kernels, copies and collectives, hidden or not
    host_ns: Array  # its part of the host's step, hidden or not, less time blocked
    profiler_ns: Array  # the profiler's own part of `host_ns`
    stall_ns: Array  # the part of `host_ns` in Python that ran for long without calling an operator
    calls: Array  # of operators, by the program or by the autograd engine
    module_calls: Array  # only where the profiler recorded Python frames
    kernels: Array  # runs of its kernels, copies and collectives; in a CPU trace, calls of its operators
    runs: Array  # of the innermost operators that launched its kernels and copies
    # These are floats, and 0 without shapes.
    size: Array  # of those runs: FLOPs where there is a formula, else input elements
    flops: Array  # of its matrix products, convolutions and attention
    bytes: Array  # of the inputs of the outermost operators


KEYS = [field.name for field in fields(Keys)]
AMOUNTS = [field.name for field in fields(Cells) if field.name not in KEYS]


@dataclass
class CellNames:
    frames: Array  # of Sites
    sites: Array  # of Sites
    operators: Array
    module_parents: dict[str, str]


class ExposedRows(Intervals):
    """Exposed communication, to be told apart into transfer, wait and bubble once the peers are known."""

    cell: Array


@dataclass
class Account:
    """The cells, and which of them each thing in the trace went to; -1 outside the steps."""

    cells: Cells
    names: CellNames
    exposed: ExposedRows
    attribution: Attribution
    segments: Segments
    sites: SegmentSites
    kernel_keys: KernelKeys
    profiler_cost: ProfilerCost
    work_key: Array  # of each piece of work, its row of `kernel_keys`
    work_cell: Array  # of each piece of work
    exposed_ns: Array  # of each piece of communication, its part of the device's steps
    gap_cell: Array  # of each piece of work, that of the device's gap before it
    time_cell: Array  # of each segment, the one that has its part of the device's step
    host_entry: Array  # of each segment, equal where the training thread did the same, in a step or not
    cell_of_entry: Array


def account(activity: Activity) -> Account:
    segments = label_segments(activity)
    sites = name_sites(activity, segments)
    keys, key = kernel_keys(activity)
    cost = profiler_cost(activity)
    attribution, book = Attribution(activity), _Book()

    work_entry = _enter_work(book, attribution, segments, sites, key)
    host_entry = _enter_host_time(book, attribution, segments, sites, work_entry)
    _add_host_amounts(book, activity, segments, host_entry, cost)
    gap_entry = book.vary(work_entry, cause=Cause.DEVICE_GAP, key=-1)
    time_entry = _enter_device_time(book, segments, host=host_entry, work=work_entry, gap=gap_entry)
    cells, cell_of_entry = book.close()

    communicating = np.flatnonzero((segments.cause == Cause.COMM_TRANSFER) & (segments.step >= 0))
    time_cell = cell_of_entry[time_entry]
    exposed = ExposedRows(segments.start, segments.end, time_cell).take(communicating)
    cells.profiler_ns = np.minimum(cells.profiler_ns, cells.host_ns)
    operator, first = group(cells.operator)
    operators = per_name(activity.names, cells.operator[first], plain_name)
    code = activity.user_code
    return Account(
        cells=replace(cells, operator=operator.astype(np.int32)),
        names=CellNames(code.frames, sites.distinct, operators, code.module_parents()),
        exposed=exposed.merged(exposed.cell),
        attribution=attribution,
        segments=segments,
        sites=sites,
        kernel_keys=keys,
        profiler_cost=cost,
        work_key=key,
        work_cell=cell_of_entry[work_entry],
        exposed_ns=sum_by(segments.work[communicating], segments.length[communicating], len(activity.work)),
        gap_cell=cell_of_entry[gap_entry],
        time_cell=time_cell,
        host_entry=host_entry,
        cell_of_entry=cell_of_entry,
    )


class _Book:
    """An *entry* is a row of keys. A million segments share a few thousand. Equal ones end as one cell."""

    def __init__(self) -> None:
        self._entries = Keys(*(np.zeros(0, np.int32) for _ in KEYS))
        self._amounts: list[tuple[str, Array]] = []  # a name, and its sum for each entry that there was

    def enter(self, entries: Keys) -> int:
        """Returns the number of the first of them."""
        first = len(self._entries)
        for name, values in entries.arrays().items():  # one at a time, since there can be millions
            setattr(self._entries, name, np.append(getattr(self._entries, name), values.astype(np.int32)))
        return first

    def vary(self, entry: Array, **changes: Array | int) -> Array:
        """For each of the given entries, one that has other values in some keys."""
        code, first = group(entry, *(value for value in changes.values() if isinstance(value, np.ndarray)))
        changed = {name: np.broadcast_to(value, len(entry))[first] for name, value in changes.items()}
        return code + self.enter(replace(self._entries.take(entry[first]), **changed))

    def add(self, amount: str, entry: Array, values: Array) -> None:
        self._amounts.append((amount, _sums(entry, values, len(self._entries))))

    def close(self) -> tuple[Cells, Array]:
        """The cells that lie in a step and hold something, and the cell of each entry."""
        code, first = group(*self._entries.arrays().values())
        sums, kept = {}, np.zeros(len(first), bool)
        while self._amounts:
            name, values = self._amounts.pop()
            sums[name] = _sums(code[: len(values)], values, len(first))
            kept |= sums[name] != 0
        kept &= self._entries.step[first] >= 0
        cells = Cells(
            **self._entries.take(first[kept]).arrays(), **{name: sums.pop(name)[kept] for name in AMOUNTS}
        )
        return cells, np.where(kept, np.cumsum(kept) - 1, -1).astype(np.int32)[code]


def _sums(codes: Array, values: Array, size: int) -> Array:
    """Times stay whole numbers, so that they add up exactly."""
    return (
        np.bincount(codes, values, size).astype(float)
        if values.dtype == float
        else sum_by(codes, values, size)
    )


def _enter_work(
    book: _Book, attribution: Attribution, segments: Segments, sites: SegmentSites, key: Array
) -> Array:
    """The entry of each piece of work."""
    activity = attribution.activity
    work, code, origin = activity.work, activity.user_code, attribution.of_work
    site = np.where(attribution.on_training_thread(work.call), sites.code[segments.index_at(work.launch)], -1)
    owner = np.where(work.call >= 0, activity.calls.owner[activity.work_path], -1)
    step, phase = activity.work_step, activity.work_phase
    like, first = group(step, phase, owner, *origin.arrays().values(), site, key)
    origin = origin.take(first)
    entry = like + book.enter(
        Keys(
            step=step[first],
            phase=phase[first],
            cause=CAUSE_OF_WORK[work.kind[first]],
            owner=owner[first],
            line=pick(code.line, origin.stack),
            module=pick(code.module, origin.stack),
            operator=origin.operator,
            backward=origin.backward,
            site=site[first],
            key=key[first],
        )
    )
    book.add("work_ns", entry, work.end - work.start)
    for amount, values in work_sizes(attribution).items():
        book.add(amount, entry, values)
    return entry


def _enter_host_time(
    book: _Book, attribution: Attribution, segments: Segments, sites: SegmentSites, work_entry: Array
) -> Array:
    """The entry of what the training thread did in each segment."""
    activity = attribution.activity
    code, origin = activity.user_code, attribution.of_segments(segments)
    step, phase = segments.host_step, activity.thread.phase[segments.piece]
    like, first = group(
        step, phase, segments.host_cause, segments.owner, *origin.arrays().values(), sites.code
    )
    origin = origin.take(first)
    entry = like + book.enter(
        Keys(
            step=step[first],
            phase=phase[first],
            cause=segments.host_cause[first],
            owner=segments.owner[first],
            line=pick(code.line, origin.stack),
            module=pick(code.module, origin.stack),
            operator=origin.operator,
            backward=origin.backward,
            site=sites.code[first],
            key=np.full(len(first), -1),
        )
    )
    if activity.mode == Mode.CPU:
        computing = np.flatnonzero(segments.cause == Cause.COMPUTE)
        entry[computing] = work_entry[segments.work[computing]]
    return entry.astype(np.int32)


def _add_host_amounts(
    book: _Book, activity: Activity, segments: Segments, entry: Array, cost: ProfilerCost
) -> None:
    thread, calls = activity.thread, activity.calls
    host_ns = segments.length * segments.host_time
    book.add("host_ns", entry, host_ns)
    book.add("stall_ns", entry, host_ns * thread.stalls[segments.piece])

    # An event's cost lies just before it begins. What does not fit there lies inside it.
    due_ns = np.diff(cost_until(activity, cost, segments.end), prepend=0)
    fitting_ns = np.minimum(due_ns, segments.length)
    book.add("profiler_ns", entry, (fitting_ns + previous(due_ns - fitting_ns)) * (host_ns > 0))

    is_outermost = calls.by_path("operator") & (calls.outer_operator[calls.paths.parent] < 0)
    operator_calls = calls.start[: calls.training].compress(is_outermost[calls.path[: calls.training]])
    for amount, start in (("calls", operator_calls), ("module_calls", activity.user_code.module_calls)):
        segment = count_before(segments.start, start[start <= segments.start[-1]])
        book.add(amount, entry[segment], np.ones(len(segment), np.int64))


def _enter_device_time(book: _Book, segments: Segments, *, host: Array, work: Array, gap: Array) -> Array:
    """The entry that each segment of the device's step goes to: that of its work, or else of the host."""
    entry = np.where(segments.cause == Cause.DEVICE_GAP, pick(gap, segments.work), pick(work, segments.work))
    by_host = is_among(segments.cause, (*HOST_CAUSES, Cause.UNRECORDED)) | (segments.work < 0)
    entry = book.vary(
        np.where(by_host, host, entry), step=segments.step, phase=segments.phase, cause=segments.cause
    )
    book.add("time_ns", entry, segments.length)
    return entry
