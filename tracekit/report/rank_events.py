"""One rank's events for the Perfetto export, on the common clock."""

import heapq
import json
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from tracekit.model.activity import Activity
from tracekit.model.arrays import group, pick
from tracekit.model.columns import Array
from tracekit.model.intervals import Intervals, union
from tracekit.model.terms import Mode
from tracekit.model.trace import Thread
from tracekit.report.chrome_events import Place, flow, microseconds, slice_
from tracekit.tables.host.levels import Level, copy_levels, queue_level

_HOST_CATEGORIES = ("cpu_op", "user_annotation", "cuda_runtime", "cuda_driver", "overhead")
_DEVICE_CATEGORIES = ("kernel", "gpu_memcpy", "gpu_memset")


def _tiers(row: Array, start: Array, end: Array, may_nest: bool) -> Array:
    """Viewers drop a slice that overlaps another without nesting. Such slices go to further rows."""
    tier, current = np.zeros(len(row), int), None
    stacks: list[list[int]] = []  # for each tier, a heap of the ends of its open slices
    order = np.lexsort((-end, start, row))
    for index, own, begins, ends in zip(
        *(a.tolist() for a in (order, row[order], start[order], end[order])), strict=True
    ):
        if own != current:
            current, stacks = own, [[]]
        for number, open_ in enumerate(stacks):
            while open_ and open_[0] <= begins:
                heapq.heappop(open_)
            if not open_ or (may_nest and ends <= open_[0]):
                heapq.heappush(open_, ends)
                tier[index] = number
                break
        else:
            tier[index] = len(stacks)
            stacks.append([ends])
    return tier


def _finite(args: dict[str, Any]) -> str:
    """The members of a JSON object, without NaN or Infinity."""
    return json.dumps(json.loads(json.dumps(args), parse_constant=str))[1:-1]


class RankEvents:
    """The chosen steps of one file. `events` fills `work_places`."""

    def __init__(
        self,
        activity: Activity,
        chosen: Array | None,
        align: Callable[[Array], Array],
        tid_of: Callable[[int, str], int],
        ids: Iterator[int],
        within: Intervals | None = None,
    ) -> None:
        """`chosen` masks the steps, and `within` is a range of aligned time; None keeps all.

        `tid_of` numbers the rows of a process, and `ids` gives unique numbers to arrows.
        """
        self._within = within
        self._activity = activity
        self._chosen = chosen
        self._align = align
        self._tid_of = tid_of
        self._ids = ids
        self._names = [json.dumps(name) for name in activity.names]
        self._args = [_finite(args) for args in activity.trace.args]
        self.work_places: dict[int, Place] = {}
        self.threads: dict[int, Thread] = {}  # the thread that each row of the host shows, by the row's tid

    def _kept(self, step: Array, start: Array, end: Array) -> Array:
        """The events that belong to a chosen step and touch the range."""
        keep = np.ones(len(step), bool) if self._chosen is None else pick(self._chosen, step, False)
        if self._within is not None:
            keep &= self._within.covered(self._align(start), self._align(end) + 1) > 0
        return np.flatnonzero(keep)

    def _places(
        self, pid: int, row: Array, title: Callable[[int], str], start: Array, end: Array, may_nest: bool
    ) -> list[Place]:
        """`title` is given the index of a slice, and names its row."""
        start, end = self._align(start), self._align(end)
        tier = _tiers(row, start, end, may_nest)
        codes, first = group(row, tier)
        tids = np.zeros(len(first), int)
        for code in np.lexsort((tier[first], row[first])).tolist():
            more = f" ({tier[first[code]] + 1})" if tier[first[code]] else ""
            tids[code] = self._tid_of(pid, title(first[code]) + more)
        return [
            Place(pid, *one) for one in zip(tids[codes].tolist(), start.tolist(), end.tolist(), strict=True)
        ]

    def _note_threads(self, places: list[Place], thread: Array) -> None:
        by_tid = dict(zip((place.tid for place in places), thread.tolist(), strict=True))
        self.threads |= {tid: self._activity.trace.info.threads[index] for tid, index in by_tid.items()}

    def _arguments(self, args: Array, ids: dict[str, Array]) -> Iterator[str]:
        """Each event's kept arguments and those of its ids that are known, as a JSON object."""
        for number, *values in zip(args.tolist(), *(column.tolist() for column in ids.values()), strict=True):
            known = (f'"{key}": {value}' for key, value in zip(ids, values, strict=True) if value >= 0)
            yield f"{{{', '.join(filter(None, [self._args[number], *known]))}}}"

    def _thread_title(self, index: int) -> str:
        own = self._activity.trace.info.threads[index]
        return own.name if own.tid in own.name else f"thread {own.tid} {own.name}".strip()

    def events(self, host_pid: int, device_pid: int) -> Iterator[str]:
        activity, trace = self._activity, self._activity.trace
        rows = self._kept(activity.markers.index_at(trace.host.start), trace.host.start, trace.host.end)
        host = trace.host.take(rows)
        places = self._places(
            host_pid, host.thread, lambda i: self._thread_title(host.thread[i]), host.start, host.end, True
        )
        self._note_threads(places, host.thread)
        ids = {
            "correlation": host.correlation,
            "External id": host.external_id,
            "Sequence number": host.sequence,
        }
        for place, category, name, args in zip(
            places, host.category.tolist(), host.name.tolist(), self._arguments(host.args, ids), strict=True
        ):
            yield slice_(place, _HOST_CATEGORIES[category], self._names[name], args)
        host_places = dict(zip(rows.tolist(), places, strict=True))

        frames = trace.frames
        frames = frames.take(self._kept(activity.markers.index_at(frames.start), frames.start, frames.end))
        places = self._places(
            host_pid,
            frames.thread,
            lambda i: f"{self._thread_title(frames.thread[i])}, Python",
            frames.start,
            frames.end,
            True,
        )
        self._note_threads(places, frames.thread)
        for place, name in zip(places, frames.name.tolist(), strict=True):
            yield slice_(place, "python_function", self._names[name])

        if activity.mode == Mode.CPU:
            pairs = enumerate(activity.work.row.tolist())
            self.work_places = {work: host_places[row] for work, row in pairs if row in host_places}
        elif activity.mode == Mode.GPU:
            yield from self._device(device_pid, host_places)
            counters = {f"copy {way} (GB/s)": one for way, one in copy_levels(trace).items()}
            for name, counter in {"queue depth": queue_level(activity), **counters}.items():
                yield from self._counter(device_pid, name, counter)

    def _device(self, pid: int, host_places: dict[int, Place]) -> Iterator[str]:
        activity = self._activity
        rows = self._kept(activity.work_step, activity.work.start, activity.work.end)
        work, device = activity.work.take(rows), activity.trace.device.take(activity.work.row[rows])

        def title(index: int) -> str:
            return f"GPU {device.device[index]} stream {device.stream[index]}"

        places = self._places(pid, work.queue, title, work.start, work.end, False)
        self.work_places = dict(zip(rows.tolist(), places, strict=True))
        ids = {"device": device.device, "stream": device.stream, "correlation": device.correlation}
        ids |= {"External id": device.external_id, "Seq": device.sequence}
        columns = (device.category, device.name, pick(activity.calls.row, work.call))
        for place, args, category, name, launch in zip(
            places, self._arguments(device.args, ids), *(one.tolist() for one in columns), strict=True
        ):
            yield slice_(place, _DEVICE_CATEGORIES[category], self._names[name], args)
            if launch in host_places:
                yield from flow("launch", next(self._ids), host_places[launch], place)

    def _counter(self, pid: int, name: str, counter: Level) -> Iterator[str]:
        if self._chosen is not None:
            counter = counter.take(self._chosen_time().contains(counter.time))
        if self._within is not None:
            counter = counter.take(self._within.contains(self._align(counter.time)))
        for time, value in zip(self._align(counter.time).tolist(), counter.value.tolist(), strict=True):
            yield (
                f'{{"ph":"C","name":"{name}","pid":{pid},"ts":{microseconds(time)},'
                f'"args":{{"value":{value}}}}}'
            )

    def _chosen_time(self) -> Intervals:
        """From each chosen step's start on the host to its end on the device, the end included."""
        markers, steps = self._activity.markers, self._activity.steps
        return union(markers.start[self._chosen], steps.end[self._chosen] + 1)
