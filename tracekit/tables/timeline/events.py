"""Which single lines, operators, kernels and collectives ran, and where does each come from?"""

from collections.abc import Sequence
from dataclasses import dataclass, fields
from typing import Any

import numpy as np
import pandas as pd

from tracekit.job.comm.collective_costs import collective_costs
from tracekit.job.comm.matching.match import matching
from tracekit.job.job import Each, Job, once
from tracekit.job.recorded_cells import recorded_cells
from tracekit.model.activity import Activity
from tracekit.model.arrays import per_name, pick, strings
from tracekit.model.columns import Array, Columns
from tracekit.model.sites import NO_SITE
from tracekit.model.terms import Mode, WorkKind
from tracekit.model.vocabulary.kernel_names import short_name
from tracekit.summary.attribution import Attribution
from tracekit.summary.shapes import Inputs
from tracekit.tables.timeline.time_range import TimeRange, aligned_steps, of_files

HOST_CALL, LINE = "host", "line"  # the kinds of event on the training thread; the others are of `WorkKind`
_KINDS = strings([*WorkKind.words(), HOST_CALL, LINE])
_COLLECTIVE_DETAILS = ["collective", "size_bytes", "group", "wait_ns", "last_rank"]


class Events(Columns):
    """In each column, -1 is unknown or does not apply."""

    start: Array
    end: Array
    kind: Array  # in `_KINDS`
    name: Array  # in `FileEvents.names`
    lane: Array  # for a call, how many calls enclose it; for device work, its stream
    line: Array  # in `FileEvents.frames`
    module: Array  # likewise
    backward: Array  # 1 if it is the backward of that line and module
    operator: Array  # in `FileEvents.names`: the innermost one around the call or the launch
    inputs: Array  # in `FileEvents.inputs`: that operator's
    work: Array  # its row in `Activity.work`
    launch: Array  # when its launch began
    launcher: Array  # in `FileEvents.names`: the call that launched it

    @classmethod
    def of(cls, start: Array, end: Array, **known: Array | int) -> "Events":
        columns = {
            one.name: np.full(len(start), known.get(one.name, -1), int if one.name in _WIDE else np.int32)
            for one in fields(cls)[2:]
        }
        return cls(start, end, **columns)


_WIDE = ("lane", "launch")  # the others fit in 32 bits


@dataclass
class FileEvents:
    events: Events
    names: Array
    frames: Array  # of Sites
    inputs: Array  # shapes and types, as text


def file_events(activity: Activity) -> FileEvents:
    """The training thread's lines and calls, and the device's work, on the file's own clock."""
    attribution, code = Attribution(activity), activity.user_code
    operator = attribution.nearest(activity.calls.by_path("operator")[activity.calls.path])
    parts = [_lines(activity), _calls(attribution, operator), _work(attribution, operator)]
    events = Events.concat(parts)
    used, events.inputs = np.unique(np.maximum(events.inputs, 0), return_inverse=True)
    inputs = [Inputs.of(activity.trace.args[one]) for one in used.tolist()]
    return FileEvents(
        events,
        names=strings([*activity.names, *(f"{one.file}:{one.line} in {one.name}" for one in code.frames)]),
        frames=code.frames,
        inputs=strings([f"{one.shapes_text()} {one.types_text()}".strip() for one in inputs]),
    )


def _lines(activity: Activity) -> Events:
    code = activity.user_code
    spans = code.intervals.take(code.line[code.intervals.stack] >= 0)
    spans = spans.merged(code.line[spans.stack], code.module[spans.stack])
    line, module = code.line[spans.stack], code.module[spans.stack]
    name = len(activity.names) + line
    return Events.of(spans.start, spans.end, kind=len(WorkKind) + 1, name=name, line=line, module=module)


def _calls(attribution: Attribution, operator: Array) -> Events:
    calls, code = attribution.calls, attribution.activity.user_code
    own = slice(calls.training)
    depth_of_path = np.zeros(len(calls.paths), np.int64)
    for depth, level in enumerate(calls.paths.levels):
        depth_of_path[level] = depth
    start, forward = calls.start[own], attribution.forward[own]
    backward = (forward >= 0) & ~pick(code.intervals.called_by_backward, code.interval_at(start), False)
    stack = code.stack_at(np.where(backward, pick(calls.start, forward), start))
    return Events.of(
        start,
        calls.end[own],
        kind=len(WorkKind),
        name=calls.name[own],
        lane=depth_of_path[calls.path[own]],
        **_origin(attribution, stack, backward, operator[own]),
    )


def _work(attribution: Attribution, operator: Array) -> Events:
    work, origin = attribution.activity.work, attribution.of_work
    events = Events.of(
        work.start,
        work.end,
        kind=work.kind,
        name=work.name,
        lane=work.stream,
        work=np.arange(len(work)),
        launch=work.launch,
        launcher=pick(attribution.calls.name, work.call),
        **_origin(attribution, origin.stack, origin.backward, pick(operator, work.call)),
    )
    if attribution.activity.mode == Mode.CPU:  # there, compute is the calls themselves
        return events.take(work.kind == WorkKind.COMMUNICATION)
    return events


def _origin(attribution: Attribution, stack: Array, backward: Array, operator: Array) -> dict[str, Array]:
    code = attribution.activity.user_code
    return {
        "line": pick(code.line, stack),
        "module": pick(code.module, stack),
        "backward": backward,
        "operator": pick(attribution.calls.name, operator),
        "inputs": pick(attribution.args, operator),
    }


def events_in(job: Job, each: Each, within: TimeRange, most: int) -> pd.DataFrame | None:
    """The `described` events that touch the range; None if there are more than `most`."""
    if _calls_at_least(job, within) > most:
        return None
    found = []
    for file, own in zip(within.files, of_files(job, each, within.files, file_events), strict=True):
        rows = np.flatnonzero(_touch(job, file, own.events, within))
        most -= len(rows)
        if most < 0:
            return None
        found.append(described(job, each, file, rows))
    return pd.concat(found, ignore_index=True)


def _touch(job: Job, file: int, events: Events, within: TimeRange) -> Array:
    clocks = matching(job).clocks
    start, end = clocks.align(file, events.start), clocks.align(file, events.end)
    return np.asarray((end > within.start) & (start < within.end))


def _calls_at_least(job: Job, within: TimeRange) -> int:
    """Those of the steps that lie wholly in the range, which the account tells without opening a trace."""
    steps, cells = aligned_steps(job), recorded_cells(job)
    inside = (
        steps["file"].isin(within.files) & (steps["start"] >= within.start) & (steps["end"] <= within.end)
    )
    return int(cells["calls"][cells["step_index"].isin(steps.index[inside])].sum())


def named_like(job: Job, each: Each, within: TimeRange, words: Sequence[str]) -> pd.DataFrame:
    """The `rank`, `row`, `start_ns` and `end_ns` of the events whose names hold all words, by start."""
    clocks, found = matching(job).clocks, []
    for file, own in zip(within.files, of_files(job, each, within.files, file_events), strict=True):
        fits = np.array([all(word.lower() in name.lower() for word in words) for name in own.names], bool)
        rows = np.flatnonzero(fits[own.events.name] & _touch(job, file, own.events, within))
        start, end = (clocks.align(file, times[rows]) for times in (own.events.start, own.events.end))
        columns = {"rank": job.rank[file], "row": rows, "start_ns": start, "end_ns": end}
        found.append(pd.DataFrame(columns))
    return pd.concat(found).sort_values("start_ns", kind="stable", ignore_index=True)


def described(job: Job, each: Each, file: int, rows: Array) -> pd.DataFrame:
    """Some of a file's events in words, with their times in nanoseconds on the common clock.

    Rows that the file lacks are left out. Collectives have the columns of `_COLLECTIVE_DETAILS` too.
    """
    (own,) = of_files(job, each, [file], file_events)
    rows = rows[rows < len(own.events)]
    events, clocks = own.events.take(rows), matching(job).clocks
    columns: dict[str, Any] = {
        "file": file,
        "rank": job.rank[file],
        "row": rows,
        "start_ns": clocks.align(file, events.start),
        "end_ns": clocks.align(file, events.end),
        "kind": _KINDS[events.kind],
        "name": per_name(own.names.tolist(), events.name, short_name),
        "full_name": own.names[events.name],
        "lane": events.lane,
        "line": pick(own.frames, events.line, NO_SITE),
        "module": [site.name for site in pick(own.frames, events.module, NO_SITE)],
        "backward": events.backward > 0,
        "operator": pick(own.names, events.operator, ""),
        "inputs": own.inputs[events.inputs],
        "work": events.work,
        "launcher": pick(own.names, events.launcher, ""),
        "queued_ns": events.start - events.launch,
    }
    columns["name"] = np.where(columns["kind"] == LINE, columns["full_name"], columns["name"])
    return pd.DataFrame(columns).merge(_collectives(job), on=["file", "work"], how="left")


@once
def _collectives(job: Job) -> pd.DataFrame:
    rows = collective_costs(job)
    # The last to arrive waited for nobody. It is known only if all members are recorded.
    latest = rows.sort_values("aligned_start").groupby("instance")["rank"].last()
    last_rank = (
        rows["instance"].map(latest).where(rows["complete"], pick(job.rank, rows["last_file"].to_numpy()))
    )
    return rows.assign(collective=rows["kind"], last_rank=last_rank)[["file", "work", *_COLLECTIVE_DETAILS]]
