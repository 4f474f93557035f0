"""Exact lines for the operators that no sample fell into, from the same calls in the inspected steps.

An operator of 20 us is seldom sampled, and the samples around it tell only a caller that they share. The
inspected steps know every operator's line. Samples still come first, and they check the match.
"""

from dataclasses import replace

import numpy as np

from tracekit.model.arrays import count_until, group, marked, pick, strings
from tracekit.model.columns import Array
from tracekit.model.dataflow import Dataflow
from tracekit.model.sites import SiteKind
from tracekit.model.stacks import Stack, Stacks
from tracekit.model.timed_calls import PlacedCalls

# Of the sampled calls. Below it, the inspected steps ran other code than the timed ones.
_LEAST_AGREEING = 0.75


def with_inspected_lines(found: Stacks, sample_times: Array, calls: PlacedCalls, flow: Dataflow) -> Stacks:
    intervals = found.intervals
    sites = strings([*found.frames, *map(flow.site, range(len(flow.lines)))])
    code, first = group(sites)
    same_site = first[code].tolist()
    is_users = [site.kind == SiteKind.FRAME for site in found.frames] & ~found.in_library
    lines_of_stack = [tuple(same_site[frame] for frame in one if is_users[frame]) for one in found.stacks]
    lines_of_place = [tuple(same_site[len(found.frames) + line] for line in one.stack) for one in flow.places]

    call = _call_at(calls, intervals.start)
    rows = np.flatnonzero(call >= 0)
    stack, place = intervals.stack[rows], calls.place[call[rows]]
    is_python = calls.is_python[call[rows]]

    def fits(stack: int, place: int, is_python: bool) -> bool:
        """Between two operators, a line may call further functions."""
        lines, wanted = lines_of_stack[stack], lines_of_place[place]
        return wanted == (lines[: len(wanted)] if is_python else lines)

    code, first = group(stack, place, is_python)
    agrees = np.array(list(map(fits, stack[first], place[first], is_python[first])), bool)[code]

    is_sampled = marked(_call_at(calls, sample_times), len(calls))[call[rows]]
    is_check = is_sampled & ~is_python
    if agrees[is_check].sum() < _LEAST_AGREEING * is_check.sum():
        return found
    # A loop runs its other lines between two calls of one line. So the Python there has votes of its own.
    ballot = 2 * place + is_python
    votes = np.bincount(ballot, np.where(agrees, 1, -1) * is_sampled)
    corrected = ~agrees & ~is_sampled & (votes[ballot] >= 0)

    # A sampled stack also has modules and libraries' lines. They hold as far as its lines agree.
    outer_frames: dict[Stack, Stack] = {(): ()}
    for one, lines in zip(found.stacks, lines_of_stack, strict=True):
        depths = [depth for depth, frame in enumerate(one) if is_users[frame]]
        for count, depth in enumerate(depths, 1):
            outer_frames.setdefault(lines[:count], one[: depth + 1])

    def whole_stack(lines: Stack) -> Stack:
        known = next(count for count in range(len(lines), -1, -1) if lines[:count] in outer_frames)
        return outer_frames[lines[:known]] + lines[known:]

    stacks = intervals.stack.copy()
    stacks[rows[corrected]] = len(found.stacks) + place[corrected]
    return replace(
        found,
        intervals=replace(intervals, stack=stacks),
        stacks=[*found.stacks, *map(whole_stack, lines_of_place)],
        frames=sites,
        in_library=np.append(found.in_library, np.zeros(len(flow.lines), bool)),
    )


def _call_at(calls: PlacedCalls, times: Array) -> Array:
    latest = count_until(calls.start, times) - 1
    return np.where(times < pick(calls.end, latest, 0), latest, -1)
