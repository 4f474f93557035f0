"""Which single operators, kernels and collectives ran in a short range of time?"""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from tracekit.job.comm.collective_costs import collective_costs
from tracekit.job.comm.matching.match import matching
from tracekit.job.job import Each, Job
from tracekit.model.activity import Activity
from tracekit.model.arrays import per_name, pick
from tracekit.model.columns import Array, Columns
from tracekit.model.terms import Mode, WorkKind
from tracekit.model.vocabulary.kernel_names import short_name
from tracekit.tables.timeline.time_range import TimeRange

HOST_CALL = "host"  # the kind of a call on the training thread; the others are the words of `WorkKind`
_COLLECTIVE_DETAILS = ["collective", "size_bytes", "group", "wait_ns", "last_rank"]


@dataclass
class Events(Columns):
    start: Array
    end: Array
    name: Array  # indexes `FileEvents.names`
    lane: Array  # for a call, how many calls enclose it; for device work, its stream
    work: Array  # its row in `Activity.work`; -1 for a call
    kind: Array  # a `WorkKind`; -1 for a call


@dataclass
class FileEvents:
    events: Events
    names: Array


def file_events(activity: Activity) -> FileEvents:
    """The training thread's calls and the device's work, on the file's own clock."""
    calls, work = activity.calls, activity.work
    training = slice(calls.training)
    depth_of_path = np.zeros(len(calls.paths), np.int64)
    for depth, level in enumerate(calls.paths.levels):
        depth_of_path[level] = depth
    none = np.full(calls.training, -1)
    on_host = Events(
        start=calls.start[training],
        end=calls.end[training],
        name=calls.name[training],
        lane=depth_of_path[calls.path[training]],
        work=none,
        kind=none,
    )
    on_device = Events(
        start=work.start,
        end=work.end,
        name=work.name,
        lane=work.stream,
        work=np.arange(len(work)),
        kind=work.kind,
    )
    if activity.mode == Mode.CPU:  # there, compute is the calls themselves
        on_device = on_device.take(work.kind == WorkKind.COMMUNICATION)
    events = Events.concat([on_host, on_device])
    used, events.name = np.unique(events.name, return_inverse=True)
    return FileEvents(events, per_name(activity.names, used, short_name))


def events_in(job: Job, each: Each, within: TimeRange, most: int) -> pd.DataFrame | None:
    """The events that touch the range, at their whole length; None if there are more than `most`.

    Times are nanoseconds on the common clock. Collectives have the columns of `_COLLECTIVE_DETAILS` too.
    """
    clocks = matching(job).clocks
    found = []
    for file in within.files:  # one by one, so that a wide range is refused after the first
        (own,) = each([job.files[file]], file_events)
        start, end = clocks.align(file, own.events.start), clocks.align(file, own.events.end)
        inside = (end > within.start) & (start < within.end)
        most -= int(inside.sum())
        if most < 0:
            return None
        events = own.events.take(inside)
        columns = {
            "file": file,
            "rank": job.rank[file],
            "start_ns": start[inside],
            "end_ns": end[inside],
            "name": own.names[events.name],
            "lane": events.lane,
            "work": events.work,
            "kind": np.where(events.kind < 0, HOST_CALL, WorkKind.spell(events.kind)),
        }
        found.append(pd.DataFrame(columns))
    return pd.concat(found).merge(_collectives(job), on=["file", "work"], how="left")


def _collectives(job: Job) -> pd.DataFrame:
    rows = collective_costs(job)
    # The last to arrive waited for nobody. It is known only if all members are recorded.
    latest = rows.sort_values("aligned_start").groupby("instance")["rank"].last()
    last_rank = (
        rows["instance"].map(latest).where(rows["complete"], pick(job.rank, rows["last_file"].to_numpy()))
    )
    return rows.assign(collective=rows["kind"], last_rank=last_rank)[["file", "work", *_COLLECTIVE_DETAILS]]
