"""The direction and the peer of one file's sends and receives."""

from collections.abc import Sequence

import numpy as np

from tracekit.model.activity import Activity
from tracekit.model.arrays import count_before, group, marked, max_by, min_by, per_name, pick
from tracekit.model.columns import Array
from tracekit.model.messages import posted_messages
from tracekit.model.rank_lists import as_key
from tracekit.model.terms import Mode
from tracekit.model.trace import Argument, ProcessGroup
from tracekit.model.vocabulary.frameworks import noted_peer
from tracekit.model.vocabulary.process_groups import is_pipeline_parallel

NO_PEER_NOTED = -1
SEVERAL_PEERS = -2
_PEER_INPUT = 2  # the position of the peer among the inputs of `c10d::send` and `c10d::recv_`


def resolve_sends(
    activity: Activity, rows: Array, kind: Array, groups: dict[str, ProcessGroup]
) -> tuple[Array, Array]:
    """The kind and the peer of the given rows of work, as the calls that posted them show these."""
    calls, work = activity.calls, activity.work.take(rows)
    posts, is_send = posted_messages(calls)
    if not len(posts):
        return kind, np.full(len(rows), NO_PEER_NOTED)
    post_peer = _peers_of_posts(activity, posts, groups)
    if activity.mode == Mode.CPU:
        peer_of_call = np.full(len(calls.row), -1)
        peer_of_call[posts] = post_peer
        return kind, pick(peer_of_call, work.call)

    # A batch of sends and receives is launched as one kernel, after the last of its calls.
    candidates = np.flatnonzero(np.isin(kind, ("exchange", "unknown", "send", "recv")) & (work.call >= 0))
    candidates = candidates[np.argsort(work.launch[candidates], kind="stable")]
    kernel = pick(candidates, count_before(work.launch[candidates], calls.start[posts]))
    has_kernel = kernel >= 0
    is_send, post_peer, kernel = is_send[has_kernel], post_peer[has_kernel], kernel[has_kernel]

    sends = marked(kernel[is_send], len(rows))
    receives = marked(kernel[~is_send], len(rows))
    kind = kind.copy()
    kind[sends] = "send"
    kind[receives] = "recv"
    kind[sends & receives] = "send_recv"

    # A batch has a peer only if all its calls have the same one.
    lowest_peer = min_by(kernel, post_peer, len(rows))
    has_one_peer = lowest_peer == max_by(kernel, post_peer, len(rows))
    peer = np.where(has_one_peer, lowest_peer, NO_PEER_NOTED)
    peer[(sends | receives) & ~has_one_peer] = SEVERAL_PEERS
    return kind, peer


def _peers_of_posts(activity: Activity, posts: Array, groups: dict[str, ProcessGroup]) -> Array:
    """The global rank that each send or receive call addresses, or -1."""
    calls = activity.calls
    noted = calls.paths.inherit(per_name(activity.names, calls.paths.name, noted_peer, np.int64))
    post_peer = noted[calls.path[posts]]
    return np.where(post_peer >= 0, post_peer, _peers_from_inputs(activity, posts, groups))


def _peers_from_inputs(activity: Activity, posts: Array, groups: dict[str, ProcessGroup]) -> Array:
    """A call's inputs hold its peer's rank within a group that they do not name."""
    members = _group_of_sends(groups)

    def peer(args: int) -> int:
        inputs = activity.trace.args[args].get(Argument.INPUT_VALUES)
        local = str(inputs[_PEER_INPUT]) if isinstance(inputs, list) and len(inputs) > _PEER_INPUT else ""
        return members[int(local)] if local.isdecimal() and int(local) < len(members) else -1

    args = activity.trace.host.args[activity.calls.row[posts]]
    codes, first = group(args)
    return np.array([peer(one) for one in args[first].tolist()], np.int64)[codes]


def _group_of_sends(groups: dict[str, ProcessGroup]) -> Sequence[int]:
    """The members of the only pipeline group, else of the only group of several ranks, else nobody."""
    pipelines = {as_key(one.ranks) for one in groups.values() if is_pipeline_parallel(one.description)}
    shared = {as_key(one.ranks) for one in groups.values() if one.size > 1}
    for candidates in (pipelines, shared):
        if len(candidates) == 1:
            return candidates.pop()
    return ()
