"""Which line and which module the training thread was running, where the trace tells.

The *line* of a stack is its innermost frame in the user's own code. But where a framework owns the loop, that
frame is `trainer.train()` in every stack, and tells nothing. The line is then the innermost one in a library,
such as the model's code in `transformers`.
"""

from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from tracekit.model.arrays import count_until, first_rows, pick
from tracekit.model.calls import Calls
from tracekit.model.columns import Array
from tracekit.model.inspected_stacks import with_inspected_lines
from tracekit.model.intervals import union
from tracekit.model.recorded_stacks import recorded_stacks, stacks_in_arguments
from tracekit.model.sampled_stacks import sampled_stacks
from tracekit.model.samples import samples_of
from tracekit.model.sites import NO_SITE, SiteKind
from tracekit.model.stacks import Stack, StackIntervals, Stacks
from tracekit.model.step_bounds import Markers
from tracekit.model.thread import ThreadPieces
from tracekit.model.timed_calls import TimedCalls
from tracekit.model.trace import Trace
from tracekit.model.vocabulary.spans import is_autograd_node


@dataclass
class UserCode:
    intervals: StackIntervals
    stacks: list[Stack]  # with the user's frames, the modules and the line, and no other frame of a library
    frames: Array  # of Sites
    line: Array  # of each stack, as an index in `frames`, or -1
    module: Array  # of each stack, its innermost module likewise
    module_calls: Array  # when each call of a module began, if that was recorded

    def interval_at(self, times: Array) -> Array:
        """The row of `intervals` that holds each time, or -1."""
        if not len(self.intervals):
            return np.full(len(times), -1)
        latest = count_until(self.intervals.start, times) - 1
        return np.where(times < pick(self.intervals.end, latest), latest, -1)

    def stack_at(self, times: Array) -> Array:
        """The index in `stacks` at each time, or -1."""
        return pick(self.intervals.stack, self.interval_at(times))

    def line_at(self, times: Array) -> Array:
        """The index in `frames` of the line at each time, or -1."""
        return pick(self.line, self.stack_at(times))

    def site_of(self, line: Array) -> Array:
        """The Site of each index in `frames`; NO_SITE for -1."""
        return pick(self.frames, line, NO_SITE)

    def module_parents(self) -> dict[str, str]:
        """For each module, the one around its first call, or ''. A recomputed call has lost its callers."""
        parent: dict[str, str] = {}
        for stack in self.intervals.stack[first_rows(self.intervals.stack)].tolist():
            sites = self.frames[list(self.stacks[stack])]
            for outer, inner in pairwise(
                ["", *(site.name for site in sites if site.kind == SiteKind.MODULE)]
            ):
                parent.setdefault(inner, outer)
        return parent


def user_code(
    trace: Trace, calls: Calls, thread: ThreadPieces, markers: Markers, inspected: TimedCalls | None
) -> UserCode:
    """Samples come first: they have the line being run, where a recorded frame has its function's first."""
    nodes = np.flatnonzero(calls.named(is_autograd_node)[calls.path])
    in_backward = union(calls.start[nodes], calls.end[nodes])
    samples = samples_of(trace.info)
    if len(samples):
        found = sampled_stacks(trace, samples, calls, thread, markers, in_backward)
        if inspected:
            found = with_inspected_lines(found, samples.time, inspected.places, inspected.flow)
        return _with_lines(found)
    if len(trace.frames):
        return _with_lines(recorded_stacks(trace, calls, markers, in_backward))
    return _with_lines(stacks_in_arguments(trace, calls))


def _with_lines(found: Stacks) -> UserCode:
    is_module = [site.kind == SiteKind.MODULE for site in found.frames]
    in_library = found.in_library.tolist()

    def line_of(stack: Stack) -> int:
        lines = [(depth, frame) for depth, frame in enumerate(stack) if not is_module[frame]]
        telling = [frame for depth, frame in lines if depth >= found.permanent]
        users = [frame for frame in telling if not in_library[frame]]
        permanent_users = [frame for _, frame in lines if not in_library[frame]]
        return (users or telling or permanent_users or [-1])[-1]

    shortened: dict[
        tuple[Stack, int], int
    ] = {}  # a stack without the other frames of libraries, and its line
    codes = []
    for stack in found.stacks:
        line = line_of(stack)
        kept = tuple(frame for frame in stack if frame == line or not in_library[frame])
        codes.append(shortened.setdefault((kept, line), len(shortened)) if kept else -1)

    intervals = found.intervals
    intervals.stack = pick(np.array(codes, np.int64), intervals.stack)
    intervals = intervals.take(intervals.stack >= 0)
    modules = ([frame for frame in stack if is_module[frame]] or [-1] for stack, _ in shortened)
    return UserCode(
        intervals=intervals.merged(intervals.stack, intervals.called_by_backward),
        stacks=[stack for stack, _ in shortened],
        frames=found.frames,
        line=np.array([line for _, line in shortened], np.int64),
        module=np.array([own[-1] for own in modules], np.int64),
        module_calls=found.module_calls,
    )
