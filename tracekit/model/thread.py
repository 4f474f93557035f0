"""What the training thread was doing at each point in time."""

import numpy as np

from tracekit.model.arrays import count_before, count_until, max_by, pick
from tracekit.model.calls import Calls
from tracekit.model.columns import Array
from tracekit.model.intervals import Intervals, cut_at
from tracekit.model.nesting import innermost, parents
from tracekit.model.step_bounds import Markers
from tracekit.model.terms import Owner, Phase

# A call this long may have blocked: dispatch and launches take microseconds, a hundred times less.
LONG_NS = 2_000_000
# The Python from one operator to the next, through a module's call and its hooks, takes tens of microseconds.
_LONGEST_GLUE_NS = 300_000


class ThreadPieces(Intervals):
    """The self time of every span, and the time outside all spans, from the trace's start to its end."""

    call: Array  # the innermost span, as a row of `Calls`; -1 outside all spans
    path: Array  # that call's path
    owner: Array
    phase: Array

    @property
    def stalls(self) -> Array:
        """For each piece, whether it is Python that runs for long without calling an operator."""
        return np.asarray((self.owner == Owner.PYTHON) & (self.end - self.start > _LONGEST_GLUE_NS))

    def index_at(self, times: Array) -> Array:
        """The piece that holds each time, or the nearest one."""
        return np.asarray(np.maximum(count_until(self.start, times) - 1, 0))


def thread_pieces(calls: Calls, markers: Markers, length: int, detailed: bool) -> ThreadPieces:
    """Unless `detailed`, what an operator calls is not told apart from it. That spares most pieces."""
    kept = np.arange(calls.training, dtype=np.int32)
    if not detailed:
        is_long = calls.end[: calls.training] - calls.start[: calls.training] > LONG_NS
        kept = kept[is_long | ~_part_of_caller(calls)[calls.path[: calls.training]]]
    start, end = calls.start[kept], calls.end[kept]
    bounds = cut_at(start, end, markers.start[:1], markers.end, np.array([0, max(length, 1)]))
    call = pick(kept, innermost(start, end, parents(end), bounds.start))
    path = calls.path_of(call)
    pieces = ThreadPieces(
        start=bounds.start,
        end=bounds.end,
        call=call,
        path=path,
        owner=calls.owner[path],
        phase=_path_phases(calls)[path],
    )
    _label_autograd_engine(calls, pieces)
    _fill_phases(calls, markers, pieces)
    return pieces


def _part_of_caller(calls: Calls) -> Array:
    """The paths that are plain dispatch within an operator, and the same to the ledger as their parent."""
    parent = calls.paths.parent
    same = calls.by_path("dispatches") & (calls.outer_operator[parent] >= 0)
    for values in (calls.owner, calls.communicates, _path_phases(calls)):
        same &= values == values[parent]
    return np.asarray(same)


def _path_phases(calls: Calls) -> Array:
    """The phase of each path, or -1 where no span says."""
    own = calls.by_path("phase", np.int8)
    phase = calls.paths.inherit(own)
    # Activation checkpointing runs forward code, with its annotations, inside the backward pass.
    in_backward = calls.paths.nearest_name(own == Phase.BACKWARD) >= 0
    phase[in_backward & (phase == Phase.FORWARD)] = Phase.BACKWARD
    return phase


def _label_autograd_engine(calls: Calls, pieces: ThreadPieces) -> None:
    """Between two backward nodes the autograd engine runs, though no span says so."""
    owner, phase = pieces.owner, pieces.phase
    is_outside_calls = (owner == Owner.PYTHON) | (owner == Owner.GC)
    in_calls, outside_calls = np.flatnonzero(~is_outside_calls), np.flatnonzero(is_outside_calls)
    next_call = count_before(in_calls, outside_calls)
    is_backward = phase[in_calls] == Phase.BACKWARD
    between = outside_calls[pick(is_backward, next_call - 1, False) & pick(is_backward, next_call, False)]

    # An annotation that is not part of backward names the user's code between two backward passes.
    in_users_span = calls.by_path("annotation")[pieces.path[between]] & (phase[between] != Phase.BACKWARD)
    owner[between[~in_users_span & (owner[between] == Owner.PYTHON)]] = Owner.AUTOGRAD
    phase[between[phase[between] < 0]] = Phase.BACKWARD


def _fill_phases(calls: Calls, markers: Markers, pieces: ThreadPieces) -> None:
    """Unmarked time is forward until a step's last backward, then optimizer (clipping, say), then other.

    A stall in Python before the optimizer's step, such as a sleep or a log, is no part of the update.
    """
    phase = pieces.phase
    position = np.arange(len(pieces))
    step = markers.index_at(pieces.start) + 1  # 0 outside the steps

    def last_in_step(wanted: Array) -> Array:
        """For each piece, the position of its step's last wanted piece, or -1."""
        return np.asarray(max_by(step[wanted], position[wanted], len(markers) + 1)[step])

    last_backward = last_in_step(phase == Phase.BACKWARD)
    last_optimizer = last_in_step(calls.scope[pieces.path] == Owner.OPTIMIZER)
    unmarked = phase < 0
    late = unmarked & (last_backward >= 0) & (position > last_backward)
    phase[unmarked] = Phase.FORWARD
    phase[late] = np.where(((position < last_optimizer) & ~pieces.stalls)[late], Phase.OPTIMIZER, Phase.OTHER)
