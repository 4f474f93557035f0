"""Launches that were lost together with their kernels.

CUPTI records both, so when its buffer is full or it pauses, both vanish, while PyTorch goes on recording
operators. What remains are *silent* operators: they launch work elsewhere in the file, but not here.

An operator can be silent for good reasons, too: it ran on CPU tensors, or on empty ones. So it counts as lost
only if the same call path always launches elsewhere, and only within a run of such operators.
`switched_off.py` finds the pauses that leave no such step to compare with.
"""

import numpy as np

from tracekit.model.arrays import count_before, group, group_sizes, marked, max_by, position_in
from tracekit.model.calls import Calls
from tracekit.model.columns import Array, Columns
from tracekit.model.records.switched_off import switched_off_operators
from tracekit.model.step_bounds import Markers
from tracekit.model.trace import HostCategory, Trace
from tracekit.model.vocabulary.roles import Api
from tracekit.model.work import Work

# A run of silent operators is a pause if it is this share of a step's launches, within these limits. One
# expert that gets no tokens makes a run of a few. CUPTI loses whole buffers, with thousands of records.
_PAUSE_SHARE = 0.05
_SHORTEST_PAUSE = 3
_SURE_PAUSE = 50


class _Launchers(Columns):
    """The spans whose call path launches work at least once in the file."""

    call: Array
    path: Array
    step: Array
    silent: Array  # whether this one launched nothing
    gap: Array  # the number of launches before it: silent spans with the same number form a run


def silent_operators(trace: Trace, calls: Calls, markers: Markers, work: Work) -> tuple[Array, Array]:
    """The calls whose launches fell into a pause; and all calls that are silent against their habit."""
    launches = np.flatnonzero((calls.api == Api.LAUNCH) | (calls.api == Api.COPY))
    launches = launches[np.argsort(calls.start[launches], kind="stable")]
    busiest_step = np.bincount(markers.index_at(calls.start[launches]) + 1).max(initial=0)
    shortest = int(np.clip(_PAUSE_SHARE * busiest_step, min(_SHORTEST_PAUSE, busiest_step), _SURE_PAUSE))
    switched_off = switched_off_operators(
        trace, calls, work, launches, shortest=max(shortest, _SHORTEST_PAUSE), step_count=len(markers)
    )
    switched_off = switched_off[markers.index_at(calls.start[switched_off]) >= 0]
    spans = _launchers(calls, markers, launches)
    if not spans.silent.any():
        return switched_off, switched_off

    unusual = _launched_in_another_step(spans)
    run_length = np.bincount(spans.gap[unusual], minlength=len(launches) + 1)
    lost = unusual & (run_length[spans.gap] >= shortest)
    lost |= _in_longest_silence(trace, calls, spans, launches, shortest)
    return np.union1d(spans.call[lost], switched_off), np.union1d(spans.call[unusual | lost], switched_off)


def _launchers(calls: Calls, markers: Markers, launches: Array) -> _Launchers:
    launched = marked(calls.parent[launches], len(calls.parent)) & (calls.api == Api.NONE)
    path_launches = marked(calls.path[launched], len(calls.paths))
    call = np.flatnonzero(path_launches[calls.path[: calls.training]])
    step = markers.index_at(calls.start[call])
    call, step = call[step >= 0], step[step >= 0]
    gap = count_before(calls.start[launches], calls.start[call])
    # A span that leaves the launch to a child of its own is not silent.
    silent = ~launched[call] & (count_before(calls.start[launches], calls.end[call]) == gap)
    return _Launchers(call=call, path=calls.path[call], step=step, silent=silent, gap=gap)


def _launched_in_another_step(spans: _Launchers) -> Array:
    """The silent spans whose path launches more often in some step in which it is never silent.

    Work on the CPU that shares a path with work on the GPU fails this test. If it is done in every step, no
    step is free of silent spans. If it is done once, that step still launches as often as the others.
    """
    cell, first = group(spans.path, spans.step)
    silent_count = np.bincount(cell[spans.silent], minlength=len(first))
    launch_count = np.bincount(cell[~spans.silent], minlength=len(first))
    path = spans.path[first]
    never_silent = silent_count == 0
    usual_count = max_by(path[never_silent], launch_count[never_silent], path.max() + 1, empty=0)
    shortfall = (usual_count[path] - launch_count)[cell]

    # Where more spans are silent than launches are short, those in the longest runs are the lost ones.
    silent = np.flatnonzero(spans.silent & (shortfall > 0))
    silent = silent[np.argsort(-group_sizes(spans.gap[silent]), kind="stable")]
    return marked(silent[position_in(cell[silent]) < shortfall[silent]], len(spans))


def _in_longest_silence(
    trace: Trace, calls: Calls, spans: _Launchers, launches: Array, shortest: int
) -> Array:
    """The spans of the longest run, if the runtime's own records show a pause there.

    This needs no whole step to compare with, so it finds records that stop within the first step.
    """
    gap = int(np.argmax(np.bincount(spans.gap[spans.silent])))
    in_run = spans.silent & (spans.gap == gap)
    lost = in_run & ~np.isin(spans.path, spans.path[spans.silent & ~in_run])
    nothing = np.zeros(len(spans), bool)
    if gap == 0 or lost.sum() < shortest:
        return nothing

    host = trace.host
    is_api = (host.category == HostCategory.RUNTIME) | (host.category == HostCategory.DRIVER)
    run_start, run_end = calls.start[spans.call[lost]].min(), calls.end[spans.call[lost]].max()
    if gap == len(launches):  # the profiler ends with a device sync, so a whole file has a record after these
        return nothing if (host.start[is_api] > run_start).any() else lost
    # CUPTI numbers every call of the runtime, whether it keeps the record or not.
    before, after = host.correlation[calls.row[launches[gap - 1 : gap + 1]]]
    has_records = ((host.start[is_api] > run_start) & (host.start[is_api] < run_end)).any()
    return lost if after - before > lost.sum() >= _SURE_PAUSE and not has_records else nothing
