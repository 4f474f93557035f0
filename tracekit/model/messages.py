"""The sends and receives of a pipeline, and the pass that each belongs to."""

import numpy as np

from tracekit.model.arrays import count_before, group, is_among, last_before, max_by, pick
from tracekit.model.calls import Calls
from tracekit.model.columns import Array
from tracekit.model.terms import Phase, WorkKind
from tracekit.model.vocabulary.spans import is_c10d_call
from tracekit.model.work import Work

# Compute between two messages is a pass only above this share of the longest. The rest prepares buffers.
SMALLEST_PASS_SHARE = 0.1


def posted_messages(calls: Calls) -> tuple[Array, Array]:
    """The calls that post a send or a receive, and whether each is a send."""
    direction = calls.by_path("collective", object)
    is_post = np.isin(direction, ("send", "recv")) & calls.named(is_c10d_call)
    posts = np.flatnonzero(is_post[calls.path])
    return posts, direction[calls.path[posts]] == "send"


def gradient_messages(calls: Calls, work: Work, work_phase: Array) -> Array:
    """The rows of work that send or receive gradients, though no span of the backward pass encloses them.

    A schedule posts its messages between passes. A send carries the result of the pass before it, and a
    receive feeds the pass after it. A batch of both belongs to backward if either of them does.
    """
    posts, is_send = posted_messages(calls)
    if not len(posts):
        return posts
    posted = calls.start[posts]
    pass_time, pass_phase = _passes(work, work_phase, np.sort(posted))
    before = last_before(pass_time, posted)
    after = last_before(-pass_time, -posted)
    is_gradient = pick(pass_phase, np.where(is_send, before, after)) == Phase.BACKWARD
    is_marked = calls.paths.inherit(calls.by_path("phase", np.int8))[calls.path[posts]] >= 0

    # A batch is launched as one kernel, after the last of its calls.
    communication = np.flatnonzero((work.kind == WorkKind.COMMUNICATION) & (work.call >= 0))
    communication = communication[np.argsort(work.launch[communication], kind="stable")]
    rows = pick(communication, count_before(work.launch[communication], posted[is_gradient & ~is_marked]))
    return np.asarray(rows[rows >= 0])


def _passes(work: Work, work_phase: Array, posted: Array) -> tuple[Array, Array]:
    """When the host was in the middle of each forward or backward pass, and which of the two it was."""
    in_a_pass = is_among(work_phase, (Phase.FORWARD, Phase.BACKWARD))
    rows = np.flatnonzero((work.kind == WorkKind.COMPUTE) & in_a_pass)
    pass_of_row, first = group(count_before(posted, work.launch[rows]), work_phase[rows])
    phase = work_phase[rows[first]]
    duration = (work.end[rows] - work.start[rows]).astype(float)
    busy_ns = np.bincount(pass_of_row, duration, len(first))
    real = busy_ns > SMALLEST_PASS_SHARE * max_by(phase, busy_ns, len(Phase))[phase]
    middle = np.bincount(pass_of_row, duration * work.launch[rows], len(first))[real] / busy_ns[real]
    return middle, phase[real]
