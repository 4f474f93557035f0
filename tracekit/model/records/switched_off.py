"""Pauses that no whole step gives away, as when collection is switched off for the same part of every step.

A run of operators that launch nothing may simply have run on CPU tensors. It is a pause if something else
missed its work: what was queued behind it had to wait, or the runtime's numbering skips its calls.
"""

import numpy as np

from tracekit.model.arrays import count_before, latest_so_far, marked, max_by, min_by, pick
from tracekit.model.calls import Calls
from tracekit.model.columns import Array
from tracekit.model.trace import HostCategory, Trace
from tracekit.model.vocabulary.roles import Api
from tracekit.model.vocabulary.slow_math import BATCHED_PRODUCT, OTHER_PRODUCT
from tracekit.model.work import Work

# The numbers must skip at least this share of what as many usual launches would take.
_LEAST_OF_USUAL = 0.5
# A shorter wait can be a thread that wakes late, or a device clock that drifts.
_SHORTEST_WAIT_NS = 500_000


def switched_off_operators(
    trace: Trace, calls: Calls, work: Work, launches: Array, *, shortest: int, step_count: int
) -> Array:
    """The calls in such pauses. `launches` are in order of time; a run has at least `shortest` operators."""
    launch_start = calls.start[launches]
    silent = _silent_launchers(calls, launches)
    gap = count_before(launch_start, calls.start[silent])  # those with the same number form a run
    in_long_run = np.bincount(gap)[gap] >= shortest
    if not in_long_run.any() or not len(work):
        return silent[:0]
    silent = silent[in_long_run]
    gaps, run, length = np.unique(gap[in_long_run], return_inverse=True, return_counts=True)
    start = min_by(run, calls.start[silent], len(gaps))
    end = max_by(run, calls.end[silent], len(gaps))

    was_waited_for = _was_waited_for(calls, work, end, step_count)
    was_numbered = _skipped_launches(trace, calls, launches, gaps) >= _LEAST_OF_USUAL * length
    was_numbered &= ~_has_runtime_records(trace, start, end)
    return np.asarray(silent[(was_waited_for | was_numbered)[run]])


def _silent_launchers(calls: Calls, launches: Array) -> Array:
    """The operators without a launch that multiply matrices, or whose name launches kernels elsewhere."""
    kernel_launches = launches[calls.api[launches] == Api.LAUNCH]
    launching_names = marked(pick(calls.name, calls.parent[kernel_launches]), len(calls.names))
    multiplies = calls.named(lambda name: OTHER_PRODUCT.match(name) or BATCHED_PRODUCT.match(name))
    path = calls.path[: calls.training]
    should_launch = launching_names[calls.name[: calls.training]] | multiplies[path]
    call = np.flatnonzero(should_launch & calls.by_path("operator")[path])
    launch_start = calls.start[launches]
    call = call[count_before(launch_start, calls.start[call]) == count_before(launch_start, calls.end[call])]
    return np.asarray(call[~marked(calls.parent[call], len(calls.parent))[call]])


def _was_waited_for(calls: Calls, work: Work, run_end: Array, step_count: int) -> Array:
    """Whether the first launch or sync after each run waited for work that was not recorded.

    A GPU that is shared makes such waits anywhere. So they must follow a run in half of the steps at least,
    and more often than they follow anything else.
    """
    called_at, wait_ns = _unexplained_waits(calls, work)
    following = count_before(called_at, run_end)
    has_waited = pick(wait_ns, following, 0) >= _SHORTEST_WAIT_NS
    if has_waited.sum() < max(step_count / 2, 1):
        return np.zeros(len(run_end), bool)
    after_runs = following[has_waited]
    is_as_long = np.delete(wait_ns, after_runs) >= np.median(wait_ns[after_runs]) / 2
    return np.asarray(has_waited & (is_as_long.sum() < len(after_runs)))


def _unexplained_waits(calls: Calls, work: Work) -> tuple[Array, Array]:
    """The time of each launch and sync, in order, and how long it waited beyond all recorded work."""
    launched = np.flatnonzero(work.call >= 0)
    could_start = np.maximum(calls.end[work.call[launched]], latest_so_far(work.end)[launched])
    work_wait_ns = np.maximum(work.start[launched] - could_start, 0)

    syncs = np.flatnonzero((calls.api == Api.SYNC) | (calls.api == Api.DEVICE_SYNC))
    last_work_end = pick(np.maximum.accumulate(work.end), count_before(work.start, calls.end[syncs]) - 1, 0)
    sync_wait_ns = calls.end[syncs] - np.maximum(calls.start[syncs], last_work_end)

    called_at = np.append(work.launch[launched], calls.start[syncs])
    order = np.argsort(called_at, kind="stable")
    return called_at[order], np.append(work_wait_ns, sync_wait_ns)[order]


def _skipped_launches(trace: Trace, calls: Calls, launches: Array, gaps: Array) -> Array:
    """How many usual launches the numbering has room for before the launch of each number in `gaps`.

    CUPTI numbers every call of the runtime, whether it keeps the record or not.
    """
    strides = np.diff(trace.host.correlation[calls.row[launches]].astype(np.int64))
    usual = max(np.median(strides), 1) if len(strides) else 1
    return np.asarray(pick(strides, gaps - 1, 0) / usual - 1)


def _has_runtime_records(trace: Trace, start: Array, end: Array) -> Array:
    host = trace.host
    is_api = (host.category == HostCategory.RUNTIME) | (host.category == HostCategory.DRIVER)
    called_at = np.sort(host.start[is_api])
    return np.asarray(count_before(called_at, end) > count_before(called_at, start))
