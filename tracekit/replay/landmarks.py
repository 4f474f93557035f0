"""The places in one file at which a rewrite takes its graph apart: passes, gradients and FSDP's units."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import TypeVar

import numpy as np

from tracekit.model.activity import Activity
from tracekit.model.arrays import (
    count_before,
    ends_of_runs,
    find,
    group,
    is_among,
    last_before,
    marked,
    max_by,
    pick,
    starts_of_runs,
)
from tracekit.model.columns import Array, Columns
from tracekit.model.terms import Mode, Phase, WorkKind
from tracekit.model.vocabulary import comm_calls, spans
from tracekit.summary.collectives import CollectiveRows
from tracekit.summary.comm_args import input_bytes
from tracekit.summary.microbatches import microbatch_rows

ACTIONS = "FBIW"  # forward, backward, and the input's and the weights' part of a split backward
_SMALLEST_PASS = 0.1  # of the step's largest; less compute than that is a loss or a copy between two passes

AnyPlaces = TypeVar("AnyPlaces", bound="Places")


class Places(Columns):
    """In the host's order. They are found as times and rows of work, which the graph turns into nodes."""

    step: Array
    host_start: Array
    host_end: Array
    start: Array  # of its first work on the device; -1 if it has none
    end: Array  # of its last

    def renumbered(self: AnyPlaces, *, first_node: int, first_step: int) -> AnyPlaces:
        """The same in a graph of several files."""
        return replace(
            self,
            step=self.step + first_step,
            host_start=self.host_start + first_node,
            host_end=self.host_end + first_node,
            start=np.where(self.start >= 0, self.start + first_node, -1),
            end=np.where(self.end >= 0, self.end + first_node, -1),
        )


class Passes(Places):
    """The forward or the backward of one microbatch."""

    stage: Array  # -1 where the trace does not name it
    action: Array  # a position in ACTIONS


class Gradients(Places):
    """The autograd node that stores one parameter's gradient. DDP may launch a bucket from it."""

    bytes: Array  # -1 without shapes


@dataclass
class Landmarks:
    passes: Passes
    gradients: Gradients
    unpackings: Places  # where FSDP2 needs a unit's all-gather

    def tables(self) -> list[Places]:
        return [self.passes, self.gradients, self.unpackings]

    def renumbered(self, *, first_node: int, first_step: int) -> "Landmarks":
        return Landmarks(
            self.passes.renumbered(first_node=first_node, first_step=first_step),
            self.gradients.renumbered(first_node=first_node, first_step=first_step),
            self.unpackings.renumbered(first_node=first_node, first_step=first_step),
        )

    @staticmethod
    def concat(files: list["Landmarks"]) -> "Landmarks":
        return Landmarks(
            Passes.concat([file.passes for file in files]),
            Gradients.concat([file.gradients for file in files]),
            Places.concat([file.unpackings for file in files]),
        )


def find_landmarks(activity: Activity, collectives: CollectiveRows) -> Landmarks:
    work = activity.work
    computing = np.flatnonzero((work.kind == WorkKind.COMPUTE) & (work.call >= 0) & (activity.work_step >= 0))
    computing = computing[np.argsort(work.launch[computing], kind="stable")]
    passes = _pipeline_passes(activity, collectives, computing) or _plain_passes(activity, computing)
    return Landmarks(passes, _gradients(activity, computing), _unpackings(activity, computing))


def _passes(activity: Activity, first: Array, last: Array, *, stage: Array, action: Array) -> Passes:
    """`first` and `last` are the rows of each pass's first and last compute."""
    work = activity.work
    if activity.mode == Mode.CPU:
        host_start, host_end = work.start[first], work.end[last]
    else:
        host_start, host_end = activity.issued[first], activity.issued[last]
    host_end = np.maximum(host_start, host_end)
    passes = Passes(activity.work_step[first], host_start, host_end, first, last, stage=stage, action=action)
    return passes.take(np.argsort(host_start, kind="stable"))


def _pipeline_passes(activity: Activity, collectives: CollectiveRows, computing: Array) -> Passes:
    rows, work = microbatch_rows(activity, collectives), activity.work
    first = pick(computing, find(work.start[computing], rows.start))
    last = pick(computing, find(work.end[computing], rows.end))
    action = np.array([ACTIONS.index(letter) for letter in rows.action], int)
    known = (first >= 0) & (last >= 0)
    return _passes(activity, first[known], last[known], stage=rows.stage[known], action=action[known])


def _plain_passes(activity: Activity, computing: Array) -> Passes:
    """Without a pipeline, a pass is a run of compute in one phase."""
    work = activity.work
    rows = computing[is_among(activity.work_phase[computing], (Phase.FORWARD, Phase.BACKWARD))]
    step_and_phase, distinct = group(activity.work_step[rows], activity.work_phase[rows])
    opens_run = starts_of_runs(step_and_phase)
    run = np.cumsum(opens_run) - 1
    run_ns = np.bincount(run, weights=work.end[rows] - work.start[rows])
    largest_ns = max_by(step_and_phase[opens_run], run_ns, len(distinct))[step_and_phase]
    substantial = run_ns[run] > _SMALLEST_PASS * largest_ns

    rows, step_and_phase = rows[substantial], step_and_phase[substantial]
    first, last = rows[starts_of_runs(step_and_phase)], rows[ends_of_runs(step_and_phase)]
    action = np.where(activity.work_phase[first] == Phase.FORWARD, ACTIONS.index("F"), ACTIONS.index("B"))
    return _passes(activity, first, last, stage=np.full(len(first), -1), action=action)


def _calls_named(activity: Activity, test: Callable[[str], object]) -> Array:
    """The training thread's calls within the steps whose name passes the test."""
    calls = activity.calls
    found = np.flatnonzero(calls.named(test)[calls.path[: calls.training]])
    return np.asarray(found[activity.markers.index_at(calls.start[found]) >= 0])


def _gradients(activity: Activity, computing: Array) -> Gradients:
    """A gradient is ready once the last kernel that was launched before its node's end has run."""
    calls, trace = activity.calls, activity.trace
    found = _calls_named(activity, spans.accumulates_gradient)
    # The engine's span, which also holds DDP's hook, encloses the node's own, which has the shape.
    is_inner = pick(marked(found, len(calls.parent)), calls.parent[found], False)
    outer, inner = found[~is_inner], found[is_inner]
    with_shape = pick(inner, find(calls.parent[inner], outer))
    args = trace.host.args[calls.row[np.where(with_shape >= 0, with_shape, outer)]]
    codes, first = group(args)
    size = np.array([input_bytes(trace.args[one]) for one in args[first].tolist()], np.int64)[codes]
    start, end = calls.start[outer], calls.end[outer]
    last = pick(computing, last_before(activity.work.launch[computing], end))
    return Gradients(activity.markers.index_at(start), start, end, last, last, bytes=size)


def _unpackings(activity: Activity, computing: Array) -> Places:
    found = _calls_named(activity, comm_calls.UNPACKING.match)
    start, end = activity.calls.start[found], activity.calls.end[found]
    launches = activity.work.launch[computing]
    first = pick(computing, count_before(launches, start))
    last = pick(computing, count_before(launches, end) - 1)
    return Places(activity.markers.index_at(start), start, end, first, last)
