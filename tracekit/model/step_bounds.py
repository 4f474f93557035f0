"""Where steps begin and end: on the host by their markers, on the device by the work that they launched."""

import numpy as np

from tracekit.errors import TracekitError
from tracekit.model.arrays import (
    count_before,
    count_until,
    ends_of_runs,
    first_rows,
    group,
    index_between,
    max_by,
    min_by,
    name_passes,
    per_name,
    previous,
)
from tracekit.model.calls import Calls
from tracekit.model.columns import Array, Columns
from tracekit.model.intervals import union
from tracekit.model.repeats import ends_of_repeats
from tracekit.model.trace import STEP_MARKER, HostCategory, Trace
from tracekit.model.vocabulary.roles import Api, api_of
from tracekit.model.vocabulary.rules import Rules, is_communication
from tracekit.model.vocabulary.spans import is_autograd_node, is_gloo_operation, is_optimizer_step
from tracekit.model.warm_up import MATERIAL_SHARE, WarmUp
from tracekit.model.work import Work

PROFILER_STEPS = "ProfilerStep"
REPEATS = "repeated calls"  # the source of steps where nothing marks any, but the program loops
WHOLE_TRACE = "the whole trace"  # and where it does not
BEFORE_STEADY_WORK = 0  # the number of a whole trace's warm-up, if steady work follows that as step 1
_LEAST_SPANS = 3  # of one annotation, for them to be taken as steps
_LEAST_ENCLOSED = 0.98  # of the launches, by those spans; the rest may fetch a result


class Markers(Columns):
    """Steps as the host ran them."""

    number: Array
    start: Array
    end: Array

    def index_at(self, times: Array) -> Array:
        """The step that the host was in, or -1. Time between two markers belongs to the second."""
        return index_between(self.start[0], self.end, times)


class Steps(Columns):
    """Steps as the device ran them. Each begins where the one before ends."""

    start: Array
    end: Array


def find_markers(
    trace: Trace, step_marker: str | None, *, calls: Calls, launches: Array, warm_up: WarmUp, rules: Rules
) -> tuple[Markers, str]:
    """The host's steps, and a few words on what marked them. `launches` is the result of `launch_rows`."""
    if step_marker:
        return _steps_named(trace, step_marker), f"spans named {step_marker!r}"
    if markers := _profiler_steps(trace):
        return markers, PROFILER_STEPS
    if markers := _optimizer_steps(trace):
        return markers, "optimizer steps"
    launch_times = np.sort(trace.host.start[launches[launches >= 0]])
    # Ranks that found different repeats would pair the wrong steps, and blame each other for the difference.
    if not _has_peers(trace, rules):
        if markers := _repeated_annotation(calls, launch_times):
            return markers, REPEATS
        if (ends := ends_of_repeats(trace, calls, launches)) is not None:
            return _numbered(start=previous(ends), end=ends), REPEATS
    return _whole_trace(max(_end_of_program(trace), 1), launch_times, warm_up), WHOLE_TRACE


def _has_peers(trace: Trace, rules: Rules) -> bool:
    return bool(
        (trace.info.world_size or 1) > 1
        or trace.info.traces_in_file > 1
        or name_passes(trace.names, trace.device.name, lambda name: is_communication(name, rules)).any()
        or name_passes(trace.names, trace.host.name, is_gloo_operation).any()
    )


def _repeated_annotation(calls: Calls, launch_times: Array) -> Markers | None:
    """The spans of the rarest annotation that each launch work, and together hold nearly all launches."""
    spans = np.flatnonzero(calls.by_path("annotation")[calls.path[: calls.training]])
    if not len(spans) or not len(launch_times):
        return None
    name, _ = group(calls.name[spans])
    enclosed = count_before(launch_times, calls.end[spans]) - count_before(launch_times, calls.start[spans])
    counts = np.bincount(name)
    fits = (counts >= _LEAST_SPANS) & (min_by(name, enclosed, len(counts)) > 0)
    fits &= np.bincount(name, enclosed) >= _LEAST_ENCLOSED * len(launch_times)
    if not fits.any():
        return None
    chosen = spans[name == np.flatnonzero(fits)[counts[fits].argmin()]]
    markers = _numbered(*_outermost(calls.start[chosen], calls.end[chosen]))
    return markers if len(markers) >= _LEAST_SPANS else None


def _whole_trace(end: int, launch_times: Array, warm_up: WarmUp) -> Markers:
    """One step. Warm-up that is over before half of the work is launched is a step of its own."""
    whole = _numbered(start=np.zeros(1, np.int64), end=np.array([end]))
    once = warm_up.either
    if not len(launch_times) or once.total() < MATERIAL_SHARE * end:
        return whole
    early = once.end[once.end < launch_times[len(launch_times) // 2]]
    if not len(early) or once.covered(early[-1:], whole.end)[0] >= MATERIAL_SHARE * (end - early[-1]):
        return whole
    steady_start = launch_times[count_before(launch_times, early[-1:])[0]]
    ends = np.array([steady_start, end])
    return Markers(number=np.array([BEFORE_STEADY_WORK, 1]), start=previous(ends), end=ends)


def _steps_named(trace: Trace, step_marker: str) -> Markers:
    host = trace.host
    rows = name_passes(trace.names, host.name, lambda name: step_marker in name)
    if not rows.any():
        raise TracekitError(
            f"{trace.info.path}: no span has {step_marker!r} in its name, so the steps cannot be found. "
            "Give --step-marker a part of the name of an annotation that ends each step."
        )
    return _numbered(*_outermost(host.start[rows], host.end[rows]))


def _profiler_steps(trace: Trace) -> Markers | None:
    """The `ProfilerStep#n` spans. If a number occurs twice, the earlier span counts."""
    host = trace.host
    number = per_name(trace.names, host.name, _marker_number, np.int64)
    rows = np.flatnonzero(number >= 0)
    if not len(rows):
        return None
    rows = rows[np.argsort(host.start[rows], kind="stable")]
    rows = rows[first_rows(number[rows])]
    return Markers(number=number[rows], start=host.start[rows], end=np.maximum.accumulate(host.end[rows]))


def _optimizer_steps(trace: Trace) -> Markers | None:
    """Steps that end with the last optimizer of each iteration. Operators after those form one more step."""
    host = trace.host
    ends = _optimizer_step_ends(trace)
    if not len(ends):
        return None
    first_start = host.start[host.category != HostCategory.OVERHEAD].min()
    if (host.start[host.category == HostCategory.OPERATOR] > ends[-1]).any():
        ends = np.append(ends, host.end.max())
    return _numbered(start=previous(ends, first_start), end=ends)


def _optimizer_step_ends(trace: Trace) -> Array:
    """The end of the last optimizer of each iteration."""
    host = trace.host
    optimizers = np.flatnonzero(name_passes(trace.names, host.name, is_optimizer_step))
    if not len(optimizers):
        return optimizers
    is_node = name_passes(trace.names, host.name, is_autograd_node)
    if not is_node.any():  # without backward passes, the optimizer that runs last in the file ends each step
        last_name = host.name[optimizers[np.argmax(host.end[optimizers])]]
        optimizers = optimizers[host.name[optimizers] == last_name]
        return _outermost(host.start[optimizers], host.end[optimizers])[1]
    ends = _outermost(host.start[optimizers], host.end[optimizers])[1]
    nodes_before = count_before(union(host.start[is_node], host.end[is_node]).start, ends)
    return np.asarray(ends[ends_of_runs(nodes_before)])


def _end_of_program(trace: Trace) -> int:
    """The end of its last call. NCCL's watchdog goes on polling the runtime while the profiler shuts down."""
    host = trace.host
    if not (host.category == HostCategory.RUNTIME).any():
        return trace.info.length_ns
    does_work = host.category <= HostCategory.ANNOTATION
    other_names = host.name[~does_work]
    does_work[~does_work] = name_passes(trace.names, other_names, lambda name: api_of(name) != Api.NONE)
    on_working_thread = np.isin(host.thread, host.thread[does_work]) | ~does_work.any()
    return int(host.end[on_working_thread & (host.category != HostCategory.OVERHEAD)].max())


def _marker_number(name: str) -> int:
    return int(found.group(1)) if (found := STEP_MARKER.match(name)) else -1


def _numbered(start: Array, end: Array) -> Markers:
    return Markers(number=np.arange(1, len(start) + 1), start=start, end=end)


def _outermost(start: Array, end: Array) -> tuple[Array, Array]:
    """The starts and ends of those spans that no other one encloses, in order."""
    order = np.lexsort((-end, start))
    start, end = start[order], end[order]
    keep = np.append(True, end[1:] > np.maximum.accumulate(end)[:-1])
    return start[keep], end[keep]


def device_steps(markers: Markers, work: Work, earlier_work_end: int = 0) -> tuple[Steps, Array]:
    """The steps, and the step of each piece of work (-1 for work that no step launched).

    `earlier_work_end` is when the device had finished unrecorded work from before the recording.
    """
    launching_step = np.where(work.call >= 0, markers.index_at(work.launch), -1)
    in_a_step = launching_step >= 0
    last_work_end = max_by(launching_step[in_a_step], work.end[in_a_step], len(markers))
    end = np.maximum.accumulate(np.maximum(markers.end, last_work_end))

    # The first step begins when the work that was left over from before the recording has ended.
    start = int(markers.start[0])
    first_work_start = 0
    if in_a_step.any():
        first_work_start = work.start[in_a_step].min()
        left_over = ~in_a_step & (work.end <= first_work_start)
        start = max(start, min(earlier_work_end, int(first_work_start)))
        start = min(int(work.end[left_over].max(initial=start)), int(end[0]))
    steps = Steps(start=previous(end, start), end=end)

    # Work without a launch belongs to the step in which it ran. But what a stream runs before its first
    # recorded launch was queued before the recording.
    stream_opened = min_by(work.queue[in_a_step], work.start[in_a_step], len(work))[work.queue]
    recorded_since = np.maximum(np.where(stream_opened <= end[-1], stream_opened, first_work_start), start)
    step_by_time = count_until(end, work.start)
    placed_by_time = (work.call < 0) & (work.start >= recorded_since) & (step_by_time < len(end))
    return steps, np.where(placed_by_time, step_by_time, launching_step)
