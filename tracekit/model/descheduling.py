"""Where a GPU job's training thread was kept off its core, as far as the trace alone can tell.

The kernel's scheduler interrupts a thread anywhere, and for a whole time slice. So a starved thread stalls at
ever different places, even in calls that can do nothing slow. A slow call, a lock or a lazy initialisation
stalls in the same few places, and never while making a view.
"""

import numpy as np

from tracekit.model.arrays import codes_of, is_among, marked, median_by, name_passes, pick
from tracekit.model.calls import Calls
from tracekit.model.columns import Array
from tracekit.model.host_waits import HostWaits
from tracekit.model.terms import Owner
from tracekit.model.thread import LONG_NS, ThreadPieces
from tracekit.model.vocabulary.host_time import only_makes_a_view

# These run PyTorch's C++ and little else. The other owners can block by themselves.
_NEVER_BLOCK = (Owner.OPERATOR, Owner.AUTOGRAD)
# A stall is this many times its call's median. Dispatch varies by a factor of 2 or 3 from call to call.
_TIMES_USUAL = 10
# A single stall in a view can be a page fault, or the profiler growing its buffer.
_FEWEST_IN_VIEWS = 2
_FEWEST_PLACES = 6


def descheduled_pieces(calls: Calls, thread: ThreadPieces, waits: HostWaits) -> Array:
    """The rows of `thread` that are such stalls; none unless there are enough to be sure of their cause."""
    long = np.flatnonzero((thread.end - thread.start > LONG_NS) & (thread.call >= 0))
    long = long[is_among(thread.owner[long], _NEVER_BLOCK)]
    if len(long) < _FEWEST_PLACES:
        return long[:0]
    start, end = thread.start[long], thread.end[long]
    stalled_ns = end - start - waits.covered(start, end)
    name = calls.name[thread.call[long]]
    is_stall = stalled_ns > np.maximum(LONG_NS, _TIMES_USUAL * _median_durations(calls, name))

    in_views = name_passes(calls.names, name[is_stall], only_makes_a_view).sum()
    places = len(np.unique(name[is_stall]))
    if in_views < _FEWEST_IN_VIEWS or places < _FEWEST_PLACES:
        return long[:0]
    return np.union1d(long[is_stall], _stalls_between_calls(thread))


def _stalls_between_calls(thread: ThreadPieces) -> Array:
    """A starved thread also stalls in Python, at places that it otherwise passes in microseconds."""
    python = np.flatnonzero(thread.owner == Owner.PYTHON)
    place = codes_of(pick(thread.path, python - 1), pick(thread.path, python + 1))
    length = (thread.end - thread.start)[python]
    usual_ns = median_by(place, length)[place]
    return np.asarray(python[length > np.maximum(LONG_NS, _TIMES_USUAL * usual_ns)])


def _median_durations(calls: Calls, name: Array) -> Array:
    alike = np.flatnonzero(marked(name, len(calls.names))[calls.name])
    return np.asarray(median_by(calls.name[alike], calls.end[alike] - calls.start[alike])[name])
