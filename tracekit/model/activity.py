"""One trace with everything linked up: what the analyses of a single file start from."""

from copy import copy
from functools import cached_property

import numpy as np

from tracekit.model.arrays import is_among, marked, pick
from tracekit.model.calls import Calls
from tracekit.model.columns import NEVER, Array
from tracekit.model.copy_engines import with_copy_engine_collectives
from tracekit.model.cpu import cpu_waits, cpu_work
from tracekit.model.dataflow import Dataflow
from tracekit.model.graph_phases import with_graph_phases
from tracekit.model.host_waits import HostWaitKind, device_waits
from tracekit.model.intervals import Intervals, union
from tracekit.model.messages import gradient_messages
from tracekit.model.records.earlier_work import end_of_earlier_work
from tracekit.model.records.gaps import Flaw, RecordGaps, record_gaps
from tracekit.model.records.impossible import with_possible_ends
from tracekit.model.step_bounds import device_steps, find_markers
from tracekit.model.terms import Mode, Phase, WorkKind
from tracekit.model.thread import thread_pieces
from tracekit.model.timed_calls import TimedCalls
from tracekit.model.trace import Trace
from tracekit.model.user_code import UserCode, user_code
from tracekit.model.vocabulary.profiler import shows_cpu_compute
from tracekit.model.vocabulary.roles import Api
from tracekit.model.vocabulary.rules import Rules
from tracekit.model.vocabulary.spans import needs_a_gpu
from tracekit.model.warm_up import find_warm_up
from tracekit.model.work import device_work, launch_rows, lost_launches

# The longest delay that the latency of a launch or a wake-up explains. Both are usually under 10 us.
LATENCY_NS = 50_000


class Activity:
    """`calls` is the host's call tree, and `thread` says what the training thread did at each time. `work`
    is what the device ran, and `host_waits` when the thread was blocked by it. `markers` are the steps on
    the host, `steps` the same on the device, and `work_step` holds the step of each piece of work.
    `shortened` lists the rows of `work` whose recorded end was impossible.
    """

    def __init__(
        self,
        trace: Trace,
        rules: Rules | None = None,
        step_marker: str | None = None,
        dataflow: Dataflow | None = None,
    ) -> None:
        self.trace, self.dataflow = trace, dataflow
        self.names = trace.names
        self.rules = rules or Rules()
        launches = launch_rows(trace)
        self.calls = Calls(trace, self.rules, launches[launches >= 0])
        self.warm_up = find_warm_up(trace, self.calls, launches)
        self.markers, self.step_source = find_markers(
            trace, step_marker, calls=self.calls, launches=launches, warm_up=self.warm_up, rules=self.rules
        )
        self.mode = Mode.GPU if len(trace.device) else Mode.BLIND if self._used_a_gpu() else Mode.CPU
        self.thread = thread_pieces(self.calls, self.markers, trace.info.length_ns, self.mode == Mode.CPU)
        if self.mode == Mode.CPU:
            self.work = cpu_work(trace, self.calls, self.thread)
            self.shortened: Array = np.zeros(0, int)
            self.host_waits = cpu_waits(self.calls, self.thread, self.work)
            # The thread is the device, so work that it has not waited for does not hold the step open.
            self.steps = device_steps(self.markers, self.work.take(slice(0)))[0]
            launched = np.where(self.work.call >= 0, self.work.launch, self.work.start)
            self.work_step = self.markers.index_at(launched)
        else:
            recorded = device_work(trace, self.calls, launches, self.rules)
            if trace.info.world_size != 1:  # NCCL runs any collective of one rank as a local copy
                recorded = with_copy_engine_collectives(recorded, self.calls)
            self.work, self.shortened = with_possible_ends(recorded, self.calls, trace.device)
            self.host_waits = device_waits(trace, self.calls, self.thread, self.work)
            self.steps, self.work_step = device_steps(self.markers, self.work, self._earlier_work_end)

    def in_detail(self) -> "Activity":
        """The same, with `thread` cut at every call, nested operators and launches included."""
        detailed = copy(self)
        detailed.thread = thread_pieces(self.calls, self.markers, self.trace.info.length_ns, detailed=True)
        return detailed

    def _used_a_gpu(self) -> bool:
        trace = self.trace
        return bool(
            is_among(self.calls.api, (Api.LAUNCH, Api.COPY)).any()
            or self.calls.named(needs_a_gpu).any()
            or (trace.memory.device_type > 0).any()
            or trace.info.backend == "nccl"
            or (trace.info.devices and trace.info.backend != "gloo" and not self._computes_on_the_cpu())
        )

    def _computes_on_the_cpu(self) -> bool:
        """The profiler lists the machine's GPUs even if the job leaves them alone."""
        paths, names = self.calls.paths, [*self.names, ""]
        spans = zip(paths.name.tolist(), paths.name[paths.parent].tolist(), strict=True)
        return any(shows_cpu_compute(names[name], caller=names[caller]) for name, caller in spans)

    @cached_property
    def timed_calls(self) -> TimedCalls | None:
        """None without inspected steps."""
        return TimedCalls(self.calls, self.markers, self.dataflow) if self.dataflow else None

    @cached_property
    def user_code(self) -> UserCode:
        return user_code(self.trace, self.calls, self.thread, self.markers, self.timed_calls)

    @cached_property
    def work_path(self) -> Array:
        """The call path of each piece of work's launch."""
        return self.calls.path_of(self.work.call)

    @cached_property
    def work_phase(self) -> Array:
        """The phase in which the host launched each piece of work. Gradients are backward's."""
        phase = self.thread.phase[self.thread.index_at(self.work.launch)]
        phase = np.where(self.work.call >= 0, phase, Phase.OTHER).astype(np.int8)
        phase[gradient_messages(self.calls, self.work, phase)] = Phase.BACKWARD
        return with_graph_phases(self.calls, self.work, phase)

    @cached_property
    def issued(self) -> Array:
        """When the host had handed over each piece of work; NEVER without a launch."""
        work, waits = self.work, self.host_waits
        returned = pick(self.calls.end, work.call)
        awaited = marked(waits.work[waits.kind == HostWaitKind.SYNC], len(work))
        # A blocking copy is handed over as its call begins. The rest of the call is a wait.
        blocking_copy = awaited & (work.kind == WorkKind.MEMORY) & (work.start < returned)
        at_the_latest = np.where(blocking_copy, work.launch, returned)
        return np.where(work.call >= 0, np.clip(work.start, work.launch, at_the_latest), NEVER)

    @cached_property
    def lost(self) -> Array:
        """Launch calls whose kernels are missing."""
        return lost_launches(self.calls, self.work)

    @cached_property
    def _earlier_work_end(self) -> int:
        return end_of_earlier_work(self.calls, self.markers, self.work)

    @cached_property
    def record_gaps(self) -> RecordGaps:
        """Where the device's records cannot be believed. Only a trace with device work has any."""
        if self.mode != Mode.GPU:
            return RecordGaps.of(Flaw.PAUSE, self.work.start[:0], self.work.end[:0])
        return record_gaps(
            self.trace,
            self.calls,
            self.markers,
            self.work,
            self.host_waits,
            lost=self.lost,
            earlier_work_end=self._earlier_work_end,
        )

    @cached_property
    def exposed_communication(self) -> Intervals:
        if self.mode == Mode.CPU:
            return union(self.host_waits.start, self.host_waits.end)
        return self.busy(WorkKind.COMMUNICATION) - self.busy(WorkKind.COMPUTE)

    def busy(self, kind: WorkKind) -> Intervals:
        """When work of one kind ran."""
        return self._busy[kind]

    @cached_property
    def _busy(self) -> dict[WorkKind, Intervals]:
        return {kind: self.work.busy(kind) for kind in WorkKind}
