"""Where most ranks are slow, the few that show how quick the same work can be.

Some rank is always the quickest, and among many it is far from the middle. So the few count only if a clear
gap parts them from all the rest, step after step, and if they were not given less to do.
"""

import numpy as np
import pandas as pd

from tracekit.job.counted_steps import counted_step_count, job_steps
from tracekit.job.job import Job
from tracekit.job.peers.side_by_side import operators_beside
from tracekit.model.arrays import max_by
from tracekit.model.columns import Array
from tracekit.model.frames import passing
from tracekit.model.vocabulary.spans import shapes_may_hide_work

MOST_STEPS = 0.75  # What holds in this share of the steps is steady.


def quick_few(job: Job, own_ns: Array, peers: Array, usual: Array) -> Array:
    """By step index, whether its rank is one of the few.

    `own_ns` and `peers` are `own_times` and `peer_codes`. `usual` holds each step's ordinary peer.
    """
    steps = job_steps(job)
    file, counted = steps["file"].to_numpy(), steps["counted"].to_numpy()
    is_ahead = _is_ahead(job, own_ns, peers, usual) & counted

    def by_file(values: Array) -> Array:
        return np.bincount(file, values, len(job.files))

    is_steady = by_file(is_ahead) >= np.maximum(MOST_STEPS * by_file(counted), 1)
    if not is_steady.any():
        return np.zeros(len(steps), bool)
    lead_ns = (own_ns[usual] - own_ns).sum(axis=1)
    spared_ns = _spared_ns(job, usual)
    does_the_same = by_file(spared_ns * is_ahead) < by_file(lead_ns * is_ahead) / 2
    return np.asarray((is_steady & does_the_same)[file])


def _is_ahead(job: Job, own_ns: Array, peers: Array, usual: Array) -> Array:
    """By step index, whether a clear gap, with no peer in it, lies between it and its ordinary peer."""
    device = job.device
    steps, code_count = job_steps(job), peers.max(initial=0) + 1
    time_ns = (own_ns @ np.array([device.compute_weight, 1, device.gap_host_weight])).astype(np.int64)
    order = np.lexsort((time_ns, peers))
    next_slower = np.empty(len(order), np.int64)
    next_slower[order] = np.roll(order, -1)
    least_ns = np.maximum(device.gap_share * steps["duration_ns"].to_numpy(), max(2 * device.short_ns, 1))
    if counted_step_count(job) == 1:  # Nothing can repeat, so the rest must be alike.
        slowest_ns = max_by(peers, time_ns, code_count)[peers]
        least_ns = np.maximum(least_ns, slowest_ns - time_ns[next_slower])
    opens_gap = (time_ns < time_ns[usual]) & (time_ns[next_slower] - time_ns >= least_ns)
    last_ns = max_by(peers[opens_gap], time_ns[opens_gap], code_count)
    return np.asarray(time_ns <= last_ns[peers])


def _spared_ns(job: Job, usual: Array) -> Array:
    """By step index, the time that its ordinary peer spends on work which it was spared."""
    rows = operators_beside(job, usual)

    def by_step(values: "pd.Series[float]") -> Array:
        return job.by_step(rows, values)

    shared = (rows["calls"] / rows["baseline_calls"]).clip(upper=1) * rows["size_ratio"].fillna(1).clip(
        upper=1
    )
    shared_ns = shared * rows["baseline_device_ns"]
    # Attention and experts can have less to do at equal shapes. So they count as the same work only as far
    # as the peer is slower in the other operators too.
    may_hide = passing(rows["name"], shapes_may_hide_work)
    plain_ns, own_plain_ns = by_step(shared_ns * ~may_hide), by_step(rows["device_ns"] * ~may_hide)
    slowdown = np.maximum(plain_ns / np.maximum(own_plain_ns, 1), 1)
    hiding_ns = np.minimum(by_step(shared_ns * may_hide), slowdown * by_step(rows["device_ns"] * may_hide))
    return np.asarray(by_step(rows["device_ns"])[usual] - plain_ns - hiding_ns)
