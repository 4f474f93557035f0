"""The Python stacks of a trace that was recorded with `with_stack`."""

from dataclasses import replace

import numpy as np

from tracekit.model.arrays import group, marked, per_name, pick, strings
from tracekit.model.calls import Calls
from tracekit.model.columns import Array
from tracekit.model.intervals import Intervals, cut_at
from tracekit.model.nesting import flatten, innermost, parents
from tracekit.model.paths import build_paths
from tracekit.model.sites import Site, SiteKind
from tracekit.model.stacks import Stack, StackIntervals, Stacks, shared_frames
from tracekit.model.step_bounds import Markers
from tracekit.model.trace import Argument, Trace
from tracekit.model.vocabulary.frames import frame_site, is_library, is_users, without_install_folder


def recorded_stacks(trace: Trace, calls: Calls, markers: Markers, in_backward: Intervals) -> Stacks:
    """Each Python call is a span of its own."""
    spans = trace.frames
    spans = spans.take(per_name(trace.names, spans.name, lambda name: _is_kept(frame_site(name)), bool))
    training_threads = marked(trace.host.thread[calls.row[: calls.training]], len(trace.info.threads))
    spans = spans.take(training_threads[spans.thread])
    spans = spans.take(np.lexsort((-spans.end, spans.start)))
    frame, first = group(spans.name)
    frames = [frame_site(trace.names[name]) for name in spans.name[first].tolist()]
    # A function that ran when the profiler started has the line that started it, such as `optimizer.step()`.
    last_step_middle = (markers.start[-1] + markers.end[-1]) // 2
    for running in frame[(spans.start < markers.start[0]) & (spans.end > last_step_middle)].tolist():
        frames[running] = replace(frames[running], line=0)

    parent = parents(spans.end)
    paths, path = build_paths(parent, frame)
    stacks: list[Stack] = [()]
    for caller, called in zip(paths.parent[1:].tolist(), paths.name[1:].tolist(), strict=True):
        stacks.append((*stacks[caller], called))

    pieces = cut_at(spans.start, spans.end)
    span = innermost(spans.start, spans.end, parent, pieces.start)
    intervals = StackIntervals(
        pieces.start, pieces.end, pick(path, span, 0), pick(in_backward.contains(spans.start), span, False)
    )
    in_steps = np.unique(intervals.stack[markers.index_at(intervals.start) >= 0])
    is_module = np.array([site.kind == SiteKind.MODULE for site in frames], bool)
    return Stacks(
        intervals=intervals,
        stacks=stacks,
        frames=strings(frames),
        in_library=_in_library(frames),
        permanent=len(shared_frames([stacks[one] for one in in_steps.tolist() if one])),
        module_calls=spans.start[is_module[frame]],
    )


def stacks_in_arguments(trace: Trace, calls: Calls) -> Stacks:
    """Old files give each operator its stack as an argument, the innermost frame first."""
    frames: dict[Site, int] = {}
    stacks: dict[Stack, int] = {(): 0}

    def stack_in(text: str) -> int:
        sites = (frame_site(without_install_folder(name)) for name in reversed(text.split(";")))
        stack = tuple(frames.setdefault(site, len(frames)) for site in sites if _is_kept(site))
        return stacks.setdefault(stack, len(stacks))

    texts = [args.get(Argument.CALL_STACK) for args in trace.args]
    of_args = np.array([stack_in(str(text)) if text else 0 for text in texts], int)
    stack = pick(of_args, trace.host.args[calls.row[: calls.training]], 0)
    known = np.flatnonzero(stack)
    pieces, call = flatten(calls.start[known], calls.end[known])
    return Stacks(
        intervals=StackIntervals(pieces.start, pieces.end, stack[known[call]], np.zeros(len(call), bool)),
        stacks=list(stacks),
        frames=strings(list(frames)),
        in_library=_in_library(list(frames)),
        permanent=len(shared_frames(list(stacks)[1:])),
        module_calls=np.zeros(0, np.int64),
    )


def _is_kept(site: Site) -> bool:
    return site.kind == SiteKind.MODULE or is_users(site) or is_library(site)


def _in_library(frames: list[Site]) -> Array:
    return np.array([is_library(site) for site in frames], bool)
