"""Which line of the user's own code the training thread was running, where the trace tells."""

from dataclasses import dataclass

import numpy as np

from tracekit.model.arrays import count_until, group, marked, per_name, pick, strings
from tracekit.model.calls import Calls
from tracekit.model.columns import Array
from tracekit.model.intervals import Intervals
from tracekit.model.nesting import flatten
from tracekit.model.sampled_lines import sampled_lines
from tracekit.model.samples import samples_of
from tracekit.model.sites import NO_SITE
from tracekit.model.step_bounds import Markers
from tracekit.model.thread import ThreadPieces
from tracekit.model.trace import Trace
from tracekit.model.vocabulary.frames import frame_site, is_users


@dataclass
class UserCode:
    """Sorted intervals that do not overlap, each with the innermost frame in the user's code."""

    start: Array
    end: Array
    line: Array  # indexes `lines`
    lines: Array  # the distinct Sites

    def line_at(self, times: Array) -> Array:
        """The index in `lines` at each time, or -1."""
        if not len(self.start):
            return np.full(len(times), -1)
        latest = count_until(self.start, times) - 1
        return np.where(times < pick(self.end, latest), pick(self.line, latest), -1)

    def site_of(self, line: Array) -> Array:
        """The Site of each index in `lines`; NO_SITE for -1."""
        return pick(self.lines, line, NO_SITE)


def user_code(trace: Trace, calls: Calls, thread: ThreadPieces, markers: Markers) -> UserCode:
    """Samples come first: they have the line being run, where a recorded frame has its function's first."""
    samples = samples_of(trace.info)
    if not len(samples):
        return _recorded_frames(trace, calls)
    parts, line = sampled_lines(samples, calls, thread, markers)
    known = _Labelled(parts.start, parts.end, line).take(line >= 0)
    known = known.merged(known.line)
    return UserCode(known.start, known.end, known.line, samples.lines)


@dataclass
class _Labelled(Intervals):
    line: Array


def _recorded_frames(trace: Trace, calls: Calls) -> UserCode:
    """From a trace that was recorded with `with_stack`."""
    frames = trace.frames
    users = per_name(trace.names, frames.name, lambda name: is_users(frame_site(name)), bool)
    frames = frames.take(users)
    training_threads = marked(trace.host.thread[calls.row[: calls.training]], len(trace.info.threads))
    frames = frames.take(training_threads[frames.thread])

    intervals, innermost = flatten(frames.start, frames.end)
    name = frames.name[innermost]
    line, first = group(name)
    lines = strings([frame_site(trace.names[one]) for one in name[first].tolist()])
    return UserCode(intervals.start, intervals.end, line, lines)
