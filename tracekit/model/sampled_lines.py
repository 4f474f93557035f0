"""From a sample every few milliseconds to a line for all of the training thread's time.

A sample is exact for its instant, but most calls are shorter than the gap between two. So the thread's time
is cut into *units*: an operator with all that it calls, or the Python between two operators. A unit stays on
one line unless it is long, and each takes its line from the best evidence that there is:

1. The samples inside it. Each names the time since the one before.
2. The nearest sampled unit that has the same call path and the same operators on both sides, as the same call
   has in another layer or step, if its stack fits the samples before and after.
3. The innermost frame that the samples before and after it share.

Otherwise its line is unknown. Samples favour places that release the GIL, but as a sample only ever names
units and the trace gives their lengths, that bias does not reach the times.
"""

from collections.abc import Callable, Sequence
from itertools import takewhile

import numpy as np

from tracekit.model.arrays import count_before, count_until, group, pick
from tracekit.model.calls import Calls
from tracekit.model.columns import NEVER, Array
from tracekit.model.intervals import Intervals, cut_at
from tracekit.model.samples import Samples
from tracekit.model.step_bounds import Markers
from tracekit.model.thread import ThreadPieces
from tracekit.model.vocabulary.host_time import is_aten_operator

Stack = Sequence[int]


def sampled_lines(
    samples: Samples, calls: Calls, thread: ThreadPieces, markers: Markers
) -> tuple[Intervals, Array]:
    """Intervals that cover the thread's time, and the index of each in `samples.lines`, or -1."""
    unit_start, context = _units(calls, thread)
    unit_of_sample = count_until(unit_start, samples.time) - 1
    parts = cut_at(unit_start, samples.time, thread.end[-1:])
    unit = count_until(unit_start, parts.start) - 1
    after = count_before(samples.time, parts.end)  # the first sample at or after the part's end
    before = after - 1

    # Samples of different steps say nothing about what lies between them.
    step = markers.index_at(samples.time)
    enclosed = pick(step, before, -2) == pick(step, after, -3)
    stack_before, stack_after = (np.where(enclosed, pick(samples.stack, one), -1) for one in (before, after))
    stack_alike = pick(samples.stack, _nearest_alike(context, unit_of_sample, unit))
    line = _for_stacks(samples, _infer_line(samples), stack_before, stack_after, stack_alike)

    innermost = np.array([stack[-1] if stack else -1 for stack in samples.stacks])[samples.stack]
    for sample in (before, after):
        in_unit = pick(unit_of_sample, sample) == unit
        line[in_unit] = innermost[sample[in_unit]]
    return parts, line


def _units(calls: Calls, thread: ThreadPieces) -> tuple[Array, Array]:
    """The start of each unit, and a code that it shares with units in the same surroundings."""
    runs_no_python = (calls.nearest_named(is_aten_operator) >= 0) | calls.communicates
    in_operator = runs_no_python[thread.path]
    first_piece = np.flatnonzero(~(in_operator & np.append(False, in_operator[:-1])))
    path, is_operator = thread.path[first_piece], in_operator[first_piece]

    operator_paths = path[is_operator]
    operators_so_far: Array = np.cumsum(is_operator)
    previous = pick(operator_paths, operators_so_far - is_operator.astype(int) - 1)
    following = pick(operator_paths, operators_so_far)
    return thread.start[first_piece], group(path, previous, following)[0]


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


def _infer_line(samples: Samples) -> Callable[[Stack, Stack, Stack], int]:
    # A frame that is in every sample, such as the call of `main()`, does not tell places apart.
    everywhere = len(_shared([samples.stacks[code] for code in np.unique(samples.stack).tolist()]))

    def infer(before: Stack, after: Stack, alike: Stack) -> int:
        shared = _shared([before, after])
        if alike and list(alike[: len(shared)]) == shared:
            return alike[-1]
        telling = len(shared) > everywhere or len(shared) == min(len(before), len(after))
        return shared[-1] if shared and telling else -1

    return infer


def _shared(stacks: list[Stack]) -> list[int]:
    """The outer frames that all the stacks have in common."""
    levels = zip(*stacks, strict=False)
    return [level[0] for level in takewhile(lambda level: len(set(level)) == 1, levels)]


def _for_stacks(samples: Samples, function: Callable[..., int], *codes: Array) -> Array:
    """`function` of each row's stacks, called once for each combination. The code -1 is the empty stack."""
    stacks = [*samples.stacks, []]
    combination, first = group(*codes)
    distinct = zip(*(code[first].tolist() for code in codes), strict=True)
    results = [function(*(stacks[code] for code in row)) for row in distinct]
    return np.asarray(np.array(results, np.int64)[combination])
