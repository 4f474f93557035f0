"""The direction and the peer of one file's sends and receives."""

import re

import numpy as np

from tracekit.model.activity import Activity
from tracekit.model.arrays import group, max_by, min_by, per_name, pick
from tracekit.model.columns import Array
from tracekit.model.terms import Mode
from tracekit.model.trace import ProcessGroup

_NOTED_PEER = re.compile(r"^tracekit::p2p \w+ .*peer=(\d{1,9})")


def resolve_sends(
    activity: Activity, rows: Array, kind: Array, peer: Array, groups: dict[str, ProcessGroup]
) -> None:
    """Fill in direction and peer from the send and receive calls that led to each operation."""
    calls, work, names = activity.calls, activity.work.take(rows), activity.names
    noted = per_name(
        names, calls.paths.name, lambda n: int(m.group(1)) if (m := _NOTED_PEER.match(n)) else -1, np.int64
    )
    direction = calls.by_path("collective", object)
    posts = np.flatnonzero(
        (np.isin(direction, ("send", "recv")) & calls.named(lambda n: n.startswith("c10d::")))[calls.path]
    )
    if not len(posts):
        return
    post_peer = calls.paths.inherit(noted)[calls.path[posts]]
    post_peer = np.where(post_peer >= 0, post_peer, _peers_from_inputs(activity, posts, groups))
    if activity.mode == Mode.CPU:
        known = np.full(len(calls.row), -1)
        known[posts] = post_peer
        peer[:] = pick(known, work.call)
        return
    # A batch of sends and receives is launched as one kernel, after the last of its calls.
    candidates = np.flatnonzero(np.isin(kind, ("exchange", "unknown", "send", "recv")) & (work.call >= 0))
    candidates = candidates[np.argsort(work.launch[candidates], kind="stable")]
    target = pick(candidates, np.searchsorted(work.launch[candidates], calls.start[posts]))
    posts, post_peer, target = posts[target >= 0], post_peer[target >= 0], target[target >= 0]
    sends = direction[calls.path[posts]] == "send"
    sent, received = (np.bincount(target[side], minlength=len(rows)) > 0 for side in (sends, ~sends))
    kind[sent], kind[received], kind[sent & received] = "send", "recv", "send_recv"
    lowest, highest = min_by(target, post_peer, len(rows)), max_by(target, post_peer, len(rows))
    peer[lowest == highest] = np.where(lowest >= 0, lowest, peer)[lowest == highest]
    peer[(sent | received) & (lowest != highest)] = -1


def _peers_from_inputs(activity: Activity, posts: Array, groups: dict[str, ProcessGroup]) -> Array:
    """A call's third input is its peer's rank within a group that it does not name."""
    shared = {tuple(one.ranks) for one in groups.values() if one.size > 1}
    piped = {tuple(one.ranks) for one in groups.values() if re.search(r"(?i)pp|pipe", one.description)}
    members = next((next(iter(found)) for found in (piped, shared) if len(found) == 1), ())

    def peer(args: int) -> int:
        inputs = activity.trace.args[args].get("Concrete Inputs")
        local = str(inputs[2]) if isinstance(inputs, list) and len(inputs) > 2 else ""
        return members[int(local)] if local.isdecimal() and int(local) < len(members) else -1

    args = activity.trace.host.args[activity.calls.row[posts]]
    codes, first = group(args)
    return np.array([peer(one) for one in args[first].tolist()], np.int64)[codes]
