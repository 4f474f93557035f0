"""What a call belongs to: its operator, its Python stack and, in backward, its forward call."""

from functools import cached_property

import numpy as np

from tracekit.model.activity import Activity
from tracekit.model.arguments import number_in, per_args
from tracekit.model.arrays import group, last_before, max_by, per_name, pick
from tracekit.model.columns import Array, Columns
from tracekit.model.nesting import enclosing, innermost, nearest_wanted, parents
from tracekit.model.segments import Segments
from tracekit.model.terms import Mode, Owner, WorkKind
from tracekit.model.trace import Argument
from tracekit.model.vocabulary.spans import is_cpp_autograd_node, wraps_a_model
from tracekit.summary.flop_counts import FAMILIES, family

NO_OPERATOR = "(no operator)"


class Origins(Columns):
    """Where in the program some work or time comes from."""

    stack: Array  # in the activity's UserCode, or -1
    operator: Array  # the name of the one that the program called, or -1
    backward: Array  # whether it is their backward


class Attribution:
    """Arrays are indexed by call, and hold calls; -1 is none."""

    def __init__(self, activity: Activity) -> None:
        self.activity, self.calls = activity, activity.calls
        self.thread: Array = activity.trace.host.thread[self.calls.row]
        self.args: Array = activity.trace.host.args[self.calls.row]
        computes = activity.work.kind != WorkKind.COMMUNICATION
        # The launch, step and duration of each piece of work that is not communication.
        self.launch: Array = activity.work.call[computes]
        self.step: Array = activity.work_step[computes]
        self.duration: Array = (activity.work.end - activity.work.start)[computes]

    def nearest(self, wanted: Array) -> Array:
        """Each call itself if it is wanted, else the innermost wanted call around it."""
        return nearest_wanted(self.calls.parent, wanted)

    def host_step(self, call: Array) -> Array:
        return self.activity.markers.index_at(self.calls.start[call])

    def host_ns(self, start: Array, end: Array) -> Array:
        """Lengths of host spans, less the time that the training thread was blocked."""
        return np.asarray(end - start - self.activity.host_waits.covered(start, end))

    def operator_names(self, call: Array) -> Array:
        name = pick(self.calls.name, pick(self.operator, call))
        return per_name(self.activity.names, name, lambda name: name or NO_OPERATOR)

    def on_training_thread(self, call: Array) -> Array:
        return np.asarray((call >= 0) & (call < self.calls.training))

    @cached_property
    def of_work(self) -> Origins:
        """Device work comes from its launch. Backward's own compute and copies come from the forward call."""
        activity, work = self.activity, self.activity.work
        at = np.where(self.on_training_thread(work.call), work.launch, -1)
        if activity.mode == Mode.CPU:
            # gloo's launch is too short for a sample, but a wait for it that costs anything is not.
            waits = activity.host_waits
            wait_ends = max_by(waits.work, waits.end - 1, len(work))
            at = np.where(activity.user_code.line_at(wait_ends) >= 0, wait_ends, at)
        return self._origins(work.call, at, follows_forward=work.kind != WorkKind.COMMUNICATION)

    def of_segments(self, segments: Segments) -> Origins:
        """Dispatch in backward comes from the forward call too. The autograd engine's own time does not."""
        thread = self.activity.thread
        dispatches = (thread.owner == Owner.OPERATOR) & ~self.calls.communicates[thread.path]
        return self._origins(thread.call[segments.piece], segments.start, dispatches[segments.piece])

    def _origins(self, call: Array, at: Array, follows_forward: Array) -> Origins:
        calls, code = self.calls, self.activity.user_code
        interval, forward = code.interval_at(at), pick(self.forward, call)
        stack = pick(code.intervals.stack, interval)
        backward = (
            follows_forward & (forward >= 0) & ~pick(code.intervals.called_by_backward, interval, False)
        )
        stack[backward] = code.stack_at(calls.start[forward[backward]])
        operator = calls.paths.nearest_name(self._is_operator, outermost=True)
        return Origins(stack, operator[calls.path_of(np.where(backward, forward, call))], backward)

    @cached_property
    def _is_operator(self) -> Array:
        """By call path."""
        return np.asarray(self.calls.by_path("operator") & ~self.calls.named(wraps_a_model))

    @cached_property
    def operator(self) -> Array:
        """The outermost operator: the one that the program, or the autograd engine, called."""
        calls, own = self.calls, self._is_operator
        outermost = own & (calls.paths.nearest_name(own)[calls.paths.parent] < 0)
        return self.nearest(outermost[calls.path])

    @cached_property
    def product(self) -> Array:
        """For each piece of work, the call around its launch whose FLOPs count, or -1.

        Autocast and tensor subclasses call a product again with the real types and local shapes, so within a
        family the innermost counts. A convolution made of products counts as itself.
        """
        activity, calls = self.activity, self.calls
        path_kind = per_name(
            activity.names, calls.paths.name, lambda name: [*FAMILIES, ""].index(family(name)), np.int8
        )
        path_is_product = path_kind < len(FAMILIES)
        counts = path_is_product[calls.path]
        products = np.flatnonzero(counts)
        outer = enclosing(calls.parent, counts, calls.parent[products])
        same_family = path_kind[calls.path_of(outer)] == path_kind[calls.path[products]]
        counts[outer[same_family]] = False
        counts[products[enclosing(calls.parent, counts, calls.parent[products]) >= 0]] = False
        return enclosing(calls.parent, counts, activity.work.call)

    @cached_property
    def _maker(self) -> Array:
        """The profiler's id of the thread that made each backward node; 0 for other calls."""
        thread_in = number_in(Argument.FORWARD_THREAD)
        return per_args(
            self.activity, self.args, lambda args: np.nan_to_num(thread_in(args)) % 2**31, np.int32
        )

    @cached_property
    def node(self) -> Array:
        """The innermost backward node."""
        return self.nearest(self._maker > 0)

    @cached_property
    def forward(self) -> Array:
        """The forward call that made that node."""
        # A node bears the sequence number of the last forward call to begin under that number. Each thread
        # counts for itself (recomputation runs on autograd's), and nodes name their thread by an id that
        # nothing else in the file uses: so each id goes to the thread on which most of its nodes find a call.
        calls, maker = self.calls, self._maker
        number = self.activity.trace.host.sequence[calls.row]
        numbered = (number >= 0) & ~calls.by_path("communicates")[calls.path]
        makers = np.flatnonzero(numbered & (maker == 0))
        threads = {int(one): makers[self.thread[makers] == one] for one in np.unique(self.thread[makers])}
        made_by = np.full(len(number), -1, np.int32)
        for one in np.unique(maker[numbered & (maker > 0)]).tolist():
            nodes = np.flatnonzero(numbered & (maker == one))
            found = {thread: self._last_with(number, own, nodes) for thread, own in threads.items()}
            best = max(found, key=lambda thread: (found[thread] >= 0).sum(), default=None)
            if best is not None and (found[best] >= 0).any():
                made_by[nodes] = found[best]
                del threads[best]
        made_by[self._mismatched_cpp_nodes(made_by)] = -1
        # Forward code that a node runs again is numbered as any forward code is, and stands for itself.
        forward_began = pick(calls.start, self.nearest(numbered & (maker == 0) & (self.node >= 0)))
        recomputed = forward_began > pick(calls.start, self.node)
        return np.where(recomputed, -1, pick(made_by, self.node))

    def _mismatched_cpp_nodes(self, made_by: Array) -> Array:
        """Old releases record no forward call for a C++ function, so its number finds another's."""
        calls, names = self.calls, self.activity.names
        nodes = np.flatnonzero(calls.named(is_cpp_autograd_node)[calls.path] & (made_by >= 0))
        node_name, forward_name = calls.name[nodes], calls.name[made_by[nodes]]
        pair, first = group(node_name, forward_name)
        fits = np.array([names[forward_name[row]] in names[node_name[row]] for row in first], bool)
        return np.asarray(nodes[~fits[pair]])

    def _last_with(self, number: Array, candidates: Array, nodes: Array) -> Array:
        """For each node, the last of the candidates to begin before it under its number, or -1.

        A write to a view makes a second node, `CopySlices`, which has the number after its call's.
        """
        both = np.concatenate([candidates, nodes])
        place = np.argsort(np.lexsort((both, self.calls.start[both], number[both])))  # by number, then start
        candidate_place, node_place = np.split(place, [len(candidates)])
        found = pick(candidates, last_before(candidate_place, node_place))
        is_second = self.calls.named(lambda name: name.endswith("CopySlices"))[self.calls.path[nodes]]
        return np.where(pick(number, found) >= number[nodes] - is_second, found, -1)

    def open_at(self, start: Array, end: Array, thread: Array, at: Array, at_thread: Array) -> Array:
        """Of some spans, the innermost that is open at each time on its thread; or -1."""
        # Shifting each thread past the ones before it lets one search serve them all.
        shift = group(np.concatenate([thread, at_thread]))[0] * (self.activity.trace.info.length_ns + 1)
        span_shift, time_shift = np.split(shift, [len(start)])
        start, end = start + span_shift, end + span_shift
        order = np.lexsort((-end, start))
        return pick(order, innermost(start[order], end[order], parents(end[order]), at + time_shift))
