"""What "slower than its peers" means. Detection, the tables and `--fix-rank` all use this one definition.

A rank's peers are the ranks of its pipeline stage. Ranks that synchronise have steps of one length, so they
are compared by their *own time*: the part of the step that is not communication. In each step, one real peer
is the *baseline*, and every comparison, whether of a whole step, a kernel or a line, is with that peer.
"""

import numpy as np
import pandas as pd

from tracekit.job.account.dispatch import host_rows
from tracekit.job.account.ledger import cause_times
from tracekit.job.comm.stages import peer_groups
from tracekit.job.comparison import excess_share, on_peer
from tracekit.job.counted_steps import job_steps
from tracekit.job.job import Job, once
from tracekit.job.peers.quick_few import quick_few
from tracekit.job.peers.side_by_side import sums_beside
from tracekit.model.arrays import codes_of, group, group_sizes, is_among, marked, max_by, min_by, position_in
from tracekit.model.columns import Array
from tracekit.model.frames import key_codes
from tracekit.model.segments import REFILL_OWNERS
from tracekit.model.terms import HOST_CAUSES, Cause, Owner

OWN_CAUSES = (Cause.COMPUTE, Cause.MEMORY, Cause.DEVICE_GAP, *HOST_CAUSES)
DEVICE_WORK, DEVICE_GAPS, HOST_DELAY = range(3)  # the columns of `own_times`


@once
def peer_codes(job: Job) -> Array:
    """For each step index, a code that it shares with the same step of the rank's peers."""
    steps = job_steps(job)
    return group(peer_groups(job)[steps["file"].to_numpy()], steps["key"].to_numpy())[0]


@once
def own_times(job: Job) -> Array:
    """Nanoseconds by step index and part: device work, gaps with work queued, and waiting for the host."""
    times = cause_times(job)
    device_work = times[:, Cause.COMPUTE] + times[:, Cause.MEMORY]
    host_delay = times[:, HOST_CAUSES].sum(axis=1)
    return np.column_stack([device_work, times[:, Cause.DEVICE_GAP], host_delay])


@once
def _place_among_peers(job: Job) -> Array:
    """For each step index, how many of its peers are quicker. Ties go by the parts, not by rank number."""
    parts = own_times(job)
    slowness_ns = parts.sum(axis=1) + job.device.hidden_host_weight * job.by_step(host_rows(job), "host_ns")
    quickest_first = np.lexsort((*parts.T, slowness_ns))
    place = np.empty(len(parts), np.int64)
    place[quickest_first] = position_in(peer_codes(job)[quickest_first])
    return place


def _place_of_baseline(job: Job, among: Array) -> Array:
    """For each code of `peer_codes`, the place at the quantile of the given step indices; -1 without any."""
    quickest_first = among[np.argsort(_place_among_peers(job)[among], kind="stable")]
    peers = peer_codes(job)[quickest_first]
    is_chosen = position_in(peers) == ((group_sizes(peers) - 1) * job.device.baseline_quantile).astype(int)
    code_count = peer_codes(job).max(initial=0) + 1
    return max_by(peers[is_chosen], _place_among_peers(job)[quickest_first[is_chosen]], code_count)


def _steps_at(job: Job, places: Array) -> Array:
    """For each step index, the peer that stands at its code's place; itself if none does."""
    peers = peer_codes(job)
    chosen = np.flatnonzero(_place_among_peers(job) == places[peers])
    peer = max_by(peers[chosen], chosen, len(places))[peers]
    return np.where(peer >= 0, peer, np.arange(len(peers)))


@once
def _wanted_places(job: Job) -> Array:
    """For each code of `peer_codes`, where its baseline stands: among the quick few if there are any."""
    peers = peer_codes(job)
    among_all = _place_of_baseline(job, np.arange(len(peers)))
    few = np.flatnonzero(quick_few(job, own_times(job), peers, _steps_at(job, among_all)))
    among_few = _place_of_baseline(job, few)
    return np.where(among_few >= 0, np.minimum(among_few, among_all), among_all)


def baseline_steps(job: Job, being_fixed: Array | None = None) -> Array:
    """For each step index, the step index of its baseline; its own where no peer can be one.

    A step that is `being_fixed` cannot be the baseline. The next quicker peer then takes its place, or
    failing that the next slower one.
    """
    peers, place, wanted = peer_codes(job), _place_among_peers(job), _wanted_places(job)
    if being_fixed is None:
        return _steps_at(job, wanted)
    eligible = ~marked(being_fixed, len(peers))
    quick_enough = eligible & (place <= wanted[peers])
    nearest_quicker = max_by(peers[quick_enough], place[quick_enough], len(wanted))
    quickest = min_by(peers[eligible], place[eligible], len(wanted))
    return _steps_at(job, np.where(nearest_quicker >= 0, nearest_quicker, quickest))


def beside_baseline(job: Job, rows: pd.DataFrame, by: list[str], values: list[str]) -> pd.DataFrame:
    """`sums_beside` each step's baseline."""
    return sums_beside(rows, by, values, baseline_steps(job))


def share_over_peers(cells: pd.DataFrame, ns: Array, steps: Array, baseline: Array) -> Array:
    """For each cell of the step indices `steps`, the share of its `ns` beyond the baseline's; else 0.

    The excess is that of a kind of own work: compute, copies, gaps, or one owner's host time. It is taken
    from the operators, kernels and lines that exceed the baseline's.
    """
    step, cause, owner = (cells[key].to_numpy() for key in ("step_index", "cause", "owner"))
    is_chosen = marked(steps, len(baseline))
    is_compared = is_chosen | marked(baseline[steps], len(baseline))
    rows = np.flatnonzero(is_compared[step] & is_among(cause, OWN_CAUSES))
    # Whether ordinary host time counts as refill depends on the device, and not on the code that ran.
    is_special = is_among(cause, HOST_CAUSES) & ~is_among(owner, (*REFILL_OWNERS, Owner.SYNC_REFILL))
    levels = [codes_of(cause[rows], np.where(is_special, owner, -1)[rows])]
    for keys in (("site", "kernel", "phase"), ("line",)):
        levels.insert(0, codes_of(levels[0], *(key_codes(cells[key].array.take(rows)) for key in keys)))
    share = np.zeros(len(cells))
    share[rows] = excess_share(step[rows], ns[rows], on_peer(baseline), levels)
    return np.asarray(share * is_chosen[step])


def busy_ns(cells: pd.DataFrame) -> Array:
    """The time of each cell's own work, hidden or not. That of a gap is the gap."""
    gap_ns = cells["time_ns"] * (cells["cause"] == Cause.DEVICE_GAP)
    return (cells["work_ns"] + cells["host_ns"] + gap_ns).to_numpy()
