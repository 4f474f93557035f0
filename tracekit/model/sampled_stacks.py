"""From a sample every few milliseconds to a stack for all of the training thread's time.

A sample is exact for its instant, but most calls are shorter than the gap between two. So the thread's time
is cut into *units*: an operator with all that it calls, or the Python between two operators. A unit stays on
one line unless it is long, and each takes its stack from the best evidence that there is:

1. The samples inside it. Each names the time since the one before.
2. The nearest sampled unit that has the same call path and the same operators on both sides, as the same call
   has in another layer or step, if its stack fits the samples before and after. One whose operator has the
   same input shapes comes first.
3. The frames that the samples before and after it share.

Otherwise its stack is unknown. Samples favour places that release the GIL, but as a sample only ever names
units and the trace gives their lengths, that bias does not reach the times.
"""

import numpy as np

from tracekit.model.arrays import codes_of, count_before, count_until, group, pick
from tracekit.model.calls import Calls
from tracekit.model.columns import NEVER, Array
from tracekit.model.intervals import Intervals, cut_at
from tracekit.model.samples import Samples
from tracekit.model.stacks import Stack, StackIntervals, Stacks, shared_frames
from tracekit.model.step_bounds import Markers
from tracekit.model.thread import ThreadPieces
from tracekit.model.trace import Trace
from tracekit.model.vocabulary.host_time import is_aten_operator


def sampled_stacks(
    trace: Trace,
    samples: Samples,
    calls: Calls,
    thread: ThreadPieces,
    markers: Markers,
    in_backward: Intervals,
) -> Stacks:
    unit_start, context, shapes = _units(trace, calls, thread)
    unit_of_sample = count_until(unit_start, samples.time) - 1
    parts = cut_at(unit_start, samples.time, thread.end[-1:])
    unit = count_until(unit_start, parts.start) - 1
    after = count_before(samples.time, parts.end)  # the first sample at or after the part's end
    before = after - 1

    # Samples of different steps say nothing about what lies between them.
    step = markers.index_at(samples.time)
    enclosed = pick(step, before, -2) == pick(step, after, -3)
    stack_before, stack_after = (np.where(enclosed, pick(samples.stack, one), -1) for one in (before, after))
    alike = _nearest_alike(codes_of(context, shapes), unit_of_sample, unit)
    alike = np.where(alike >= 0, alike, _nearest_alike(context, unit_of_sample, unit))
    stack_alike = pick(samples.stack, alike)

    frames, sampled = samples.across_layers()
    # A frame that is in every sample, such as the call of `main()`, does not tell places apart.
    permanent = len(shared_frames([sampled[code] for code in np.unique(samples.stack).tolist()]))
    exact, known = [*samples.stacks, ()], [*sampled, ()]  # the code -1 is the empty stack

    def infer(before: int, after: int, alike: int) -> Stack:
        # Between the same line in two layers lies all else in a layer, so here their numbers count.
        shared = known[before][: len(shared_frames([exact[before], exact[after]]))]
        if known[alike] and known[alike][: len(shared)] == shared:
            return known[alike]
        is_telling = len(shared) > permanent or len(shared) == min(len(known[before]), len(known[after]))
        return shared if is_telling else ()

    combination, first = group(stack_before, stack_after, stack_alike)
    evidence = (codes[first].tolist() for codes in (stack_before, stack_after, stack_alike))
    stacks = [*sampled, *map(infer, *evidence)]
    stack = len(samples.stacks) + combination
    for sample in (before, after):
        in_unit = pick(unit_of_sample, sample) == unit
        stack[in_unit] = samples.stack[sample[in_unit]]

    # During backward the stack ends at the call of `backward()`, unless autograd has called Python in turn.
    during_backward = {
        sampled[code] for code in np.unique(samples.stack[in_backward.contains(samples.time)]).tolist()
    } - {()}
    is_deeper = [any(one[:depth] in during_backward for depth in range(len(one))) for one in stacks]
    return Stacks(
        intervals=StackIntervals(parts.start, parts.end, stack, np.array(is_deeper, bool)[stack]),
        stacks=stacks,
        frames=frames,
        in_library=samples.in_library,
        permanent=permanent,
        module_calls=np.zeros(0, np.int64),
    )


def _units(trace: Trace, calls: Calls, thread: ThreadPieces) -> tuple[Array, Array, Array]:
    """The start of each unit, a code that it shares with units in like surroundings, and its arguments."""
    runs_no_python = (calls.nearest_named(is_aten_operator) >= 0) | calls.communicates
    in_operator = runs_no_python[thread.path]
    first_piece = np.flatnonzero(~(in_operator & np.append(False, in_operator[:-1])))
    path, is_operator = thread.path[first_piece], in_operator[first_piece]

    operator_paths = path[is_operator]
    operators_so_far: Array = np.cumsum(is_operator)
    previous = pick(operator_paths, operators_so_far - is_operator.astype(int) - 1)
    following = pick(operator_paths, operators_so_far)
    arguments = pick(trace.host.args, pick(calls.row, thread.call[first_piece]))
    return thread.start[first_piece], codes_of(path, previous, following), arguments


def _nearest_alike(context: Array, unit_of_sample: Array, unit: Array) -> Array:
    """For each of the units, the nearest sample in a unit with the same context, or -1."""
    place = context * len(context) + np.arange(len(context))  # sorts by context, then by time
    order = np.argsort(place[unit_of_sample], kind="stable")
    sampled = unit_of_sample[order]
    following = count_before(place[sampled], place[unit])

    def distance(candidate: Array) -> Array:
        alike = pick(context[sampled], candidate) == context[unit]
        return np.where(alike, np.abs(pick(sampled, candidate) - unit), NEVER)

    nearest = np.where(distance(following) < distance(following - 1), following, following - 1)
    return np.where(distance(nearest) < NEVER, pick(order, nearest), -1)
