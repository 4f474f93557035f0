"""HTA's conventions, applied to our events in turn. What each changes is its part of a difference."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from tracekit.model.activity import Activity
from tracekit.model.arrays import per_name, strings
from tracekit.model.columns import Array, Columns
from tracekit.model.intervals import Intervals, union
from tracekit.model.terms import WorkKind

CAUSES = {
    "last_step": "HTA drops what is launched once the last step has begun (on the GPU, where the trace "
    "marks that), unless given include_last_profiler_step.",
    "no_launch": "HTA drops device work whose launch was not recorded.",
    "classes": "HTA sorts by name alone: only nccl*Kernel is communication, "
    "and Sync or Memcpy in a name is no compute.",
    "rounding": "HTA rounds each start up and each end down to a whole microsecond.",
    "cpu_operators": "HTA counts CPU operators with a stream argument, such as compiled ones, as kernels.",
    "sync_events": "HTA counts cuda_sync events and other notes on GPU rows as device work.",
    "definition": "HTA's host wait is every gap on one stream that ends in a late launch, whatever the other "
    "streams run; tracekit's is time in which the whole device idles, in every step.",
    "unexplained": "None of the known conventions accounts for this. Please report it.",
}
TYPES = {"COMPUTATION": WorkKind.COMPUTE, "COMMUNICATION": WorkKind.COMMUNICATION, "MEMORY": WorkKind.MEMORY}


class Events(Columns):
    start: Array  # nanoseconds on the file's own clock
    end: Array
    name: Array
    kind: Array  # WorkKind; -1 for none of them
    stream: Array  # -1 for what is not device work

    def _busy(self, own: Array) -> Intervals:
        return union(self.start[own], self.end[own])

    def figure(self, key: str) -> float:
        """One of the figures that the child process reports, in its unit."""
        what, _, which = key.partition(" ")
        if what in ("type", "kernel"):
            own = self.kind == TYPES[which] if what == "type" else self.name == which
            return float((self.end - self.start)[own].sum()) / 1000
        if what == "stream":
            own = self.take(self.stream == int(which))
            return own.figure("span") - float((own.end - own.start).sum()) / 1000
        compute = self._busy(self.kind == WorkKind.COMPUTE)
        if what == "overlap":
            comm = self._busy(self.kind == WorkKind.COMMUNICATION)
            return (comm & compute).total() / comm.total() if len(comm) else np.nan
        span = int(self.end.max() - self.start.min()) if len(self) else 0
        busy = union(self.start, self.end).total()
        times = {"span": span, "compute": compute.total(), "non_compute": busy - compute.total()}
        return times.get(what, span - busy) / 1000


def applied(activity: Activity, theirs: Mapping[str, Any]) -> Iterator[tuple[str, Events]]:
    """Our events, then each convention's name with the events after it."""
    work, zero = activity.work, activity.trace.info.origin_ns - theirs["base_ns"]
    names = per_name(activity.names, work.name, str)
    events = Events(work.start + zero, work.end + zero, names, work.kind, work.stream)
    yield "", events
    if theirs["cuts_last_step"]:
        last_us = theirs["last_launch_us"]
        kept = work.launch <= (-1 if last_us is None else last_us * 1000 - zero)
        yield "last_step", events.take(kept)
        events = events.take(kept & (work.call >= 0))
        yield "no_launch", events

    def kinds(names: Array) -> Array:
        return np.array([TYPES.get(theirs["types"].get(name, "COMPUTATION"), -1) for name in names], np.int8)

    events = replace(events, kind=kinds(events.name))
    yield "classes", events
    rounded_up = (events.start + 999) // 1000 * 1000
    rounded_down = events.end // 1000 * 1000
    events = replace(events, start=rounded_up, end=rounded_down)
    yield "rounding", events
    for cause, on_cpu in (("cpu_operators", True), ("sync_events", False)):
        # What HTA counts beside device work: rows of category, name, start and length.
        extra = [row for row in theirs["extra"] if (row[0].lower() in ("cpu_op", "operator")) == on_cpu]
        start, length = (np.array([row[column] * 1000 for row in extra], np.int64) for column in (2, 3))
        names = strings([row[1] for row in extra])
        added = Events(start, start + length, names, kind=kinds(names), stream=np.full(len(extra), -1))
        events = Events.concat([events, added])
        yield cause, events
