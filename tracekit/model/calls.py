"""The host's spans as one call tree.

The main thread stands still while the autograd thread runs, so the two are merged into one *training
thread*. That puts backward operators under the annotation that encloses `backward()`. Other threads keep
trees of their own, and matter only for what they launch.
"""

from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np

from tracekit.model.arrays import is_among, last_before, name_passes, pick
from tracekit.model.columns import Array
from tracekit.model.nesting import parents
from tracekit.model.paths import build_paths
from tracekit.model.terms import Owner
from tracekit.model.trace import STEP_MARKER, HostCategory, Trace
from tracekit.model.vocabulary.roles import Api, Role, role_of
from tracekit.model.vocabulary.rules import Rules
from tracekit.model.vocabulary.spans import is_autograd_node, is_gloo_operation, is_optimizer_step

# A thread with this share of the launches, or of the busiest thread's spans, runs the model. Forward is
# about a third of a step's work, and threads that pin memory or poll NCCL do a few percent of it.
_TRAINING_SHARE = 0.2

# Whatever these call is still theirs, garbage collection aside. The compiler, for one, runs the model's
# operators on fake tensors through a dispatch mode, which is neither compute nor DTensor's dispatch.
OUTSIDE_THE_MODEL = (Owner.DATA_LOADER, Owner.CHECKPOINT, Owner.COMPILE)


class Calls:
    """Spans of the training thread in order of start (the first `training` of them), then the others.

    Each array has one entry per span: `row` is its row in `trace.host`, `parent` the span around it (or -1),
    and `path` its entry in `paths`.
    """

    def __init__(self, trace: Trace, rules: Rules, launches: Array) -> None:
        """`launches` are the rows of `trace.host` that launched device work."""
        host = trace.host
        self.names = trace.names
        self._role_fields: dict[tuple[str, Any], Array] = {}  # what `by_name` has worked out
        category_of_name = np.full(len(trace.names), -1, np.int8)
        category_of_name[host.name] = host.category
        used_names = np.flatnonzero(category_of_name >= 0).tolist()
        self._roles = {
            name: role_of(trace.names[name], int(category_of_name[name]), rules) for name in used_names
        }

        def host_rows_named(test: Callable[[str], Any]) -> Array:
            passing = np.array([name for name in used_names if test(trace.names[name])], int)
            return is_among(host.name, passing)

        is_marker = host_rows_named(STEP_MARKER.match)
        is_node = host_rows_named(is_autograd_node)
        api_of_name = self.by_name("api", np.int8)
        is_api = (host.category == HostCategory.RUNTIME) | (host.category == HostCategory.DRIVER)
        is_bookkeeping = is_api & (api_of_name[host.name] == Api.NONE)  # such as `cudaGetDevice`
        is_note = host.category == HostCategory.OVERHEAD
        keep = ~(is_bookkeeping | is_note | is_marker | host_rows_named(is_gloo_operation))
        keep[launches] = True

        trains = _training_threads(trace, keep=keep, is_marker=is_marker, is_node=is_node, launches=launches)
        start = _start_after_closure(trace, is_optimizer=host_rows_named(is_optimizer_step), is_node=is_node)
        training_rows = np.flatnonzero(keep & trains[host.thread])
        training_rows = training_rows[np.argsort(start[training_rows], kind="stable")]
        other_rows = np.flatnonzero(keep & ~trains[host.thread])

        self.training = len(training_rows)
        self.row: Array = np.concatenate([training_rows, other_rows]).astype(np.int32)
        self.start: Array = start[self.row]
        self.end: Array = host.end[self.row]
        self.name: Array = host.name[self.row]
        self.api: Array = api_of_name[self.name]
        # Shifting each other thread past the ones before it keeps its spans out of their trees.
        shifted_end = self.end.copy()
        shifted_end[self.training :] += (host.thread[other_rows].astype(np.int64) + 1) * (
            trace.info.length_ns + 1
        )
        self.parent = parents(shifted_end)
        self.paths, self.path = build_paths(self.parent, self.name)

    def by_name(self, field: str, dtype: Any = bool) -> Array:
        """One field of the role of each name; the last entry, which -1 looks up, is that of no span."""
        if (field, dtype) not in self._role_fields:
            result = np.full(len(self.names) + 1, getattr(Role(), field), dtype)
            result[list(self._roles)] = [getattr(role, field) for role in self._roles.values()]
            self._role_fields[field, dtype] = result
        return self._role_fields[field, dtype].copy()

    def by_path(self, field: str, dtype: Any = bool) -> Array:
        """One field of the role of each path's innermost span."""
        return np.asarray(self.by_name(field, dtype)[self.paths.name])

    def named(self, test: Callable[[str], Any]) -> Array:
        """For each path, whether the name of its innermost span passes the test."""
        return name_passes(self.names, self.paths.name, test)

    def nearest_named(self, test: Callable[[str], Any]) -> Array:
        """For each path, the innermost of its names that passes the test, or -1."""
        return self.paths.nearest_name(self.named(test))

    def path_of(self, call: Array) -> Array:
        """The path of each call; the empty path for -1."""
        return pick(self.path, call, 0)

    @cached_property
    def scope(self) -> Array:
        """For each path, the Owner of the innermost span that owns all inside it, or -1."""
        scope = self.by_path("scope", np.int8)
        outer = self.paths.inherit(np.where(is_among(scope, OUTSIDE_THE_MODEL), scope, -1))
        return np.where((outer >= 0) & (scope != Owner.GC), outer, self.paths.inherit(scope))

    @cached_property
    def owner(self) -> Array:
        """For each path, the Owner of its self time."""
        plain = np.where(self.by_path("dispatches"), Owner.OPERATOR, Owner.PYTHON)
        own = self.by_path("owner", np.int8)
        own[is_among(self.scope, OUTSIDE_THE_MODEL)] = -1
        inherited = np.where(self.scope >= 0, self.scope, plain)
        return np.where(own >= 0, own, inherited).astype(np.int8)

    @cached_property
    def operator(self) -> Array:
        """For each path, the name of its innermost operator, or -1."""
        return self.paths.nearest_name(self.by_path("operator"))

    @cached_property
    def outer_operator(self) -> Array:
        """For each path, the name of its outermost operator (the one that the program called), or -1."""
        return self.paths.nearest_name(self.by_path("operator"), outermost=True)

    @cached_property
    def communicates(self) -> Array:
        """For each path, whether it lies in a call that starts a collective, a send or a receive."""
        return self.paths.nearest_name(self.by_path("collective", object) != "") >= 0


def _training_threads(
    trace: Trace, *, keep: Array, is_marker: Array, is_node: Array, launches: Array
) -> Array:
    """For each thread, whether it runs the model: it marks steps, runs backward, or launches much."""
    thread_count = max(len(trace.info.threads), 1)

    def per_thread(rows: Array) -> Array:
        return np.bincount(trace.host.thread[rows], minlength=thread_count)

    launch_count = per_thread(launches)
    trains = (per_thread(is_marker | is_node) > 0) | (launch_count > _TRAINING_SHARE * launch_count.sum())
    if not is_marker.any():  # the main thread is then the busiest one that is not autograd's
        span_count = per_thread(keep)
        outside_autograd = np.where(per_thread(is_node) > 0, 0, span_count)
        if outside_autograd.max() >= _TRAINING_SHARE * span_count.max():
            trains[np.argmax(outside_autograd)] = True
    return np.asarray(trains)


def _start_after_closure(trace: Trace, *, is_optimizer: Array, is_node: Array) -> Array:
    """Start times, with `optimizer.step(closure)` starting only once the closure's backward has ended."""
    host = trace.host
    optimizers = np.flatnonzero(is_optimizer)
    node_ends = host.end[is_node]
    backward_end = pick(node_ends, last_before(node_ends, host.end[optimizers]))
    if not (backward_end > host.start[optimizers]).any():
        return host.start
    start = host.start.copy()
    start[optimizers] = np.maximum(start[optimizers], backward_end)
    return start
