"""What "slower than its peers" means. Detection, the tables and `--fix-rank` all use this one definition.

A rank's peers are the ranks of its pipeline stage. Ranks that synchronise have steps of one length, so they
are compared by their *own time*: the part of the step that is not communication. In each step, one real peer
is the *baseline*, and every comparison, whether of a whole step, a kernel or a line, is with that peer.
"""

import numpy as np
import pandas as pd

from tracekit.analysis.distributed.stages import peer_groups
from tracekit.analysis.host.dispatch import host_rows
from tracekit.analysis.job.counted_steps import job_steps
from tracekit.analysis.job.job import Job, once
from tracekit.analysis.step.ledger import cause_times
from tracekit.model.arrays import codes_of, find, group, max_by, min_by, pick, position_in
from tracekit.model.columns import Array
from tracekit.model.frames import group_sums, key_codes
from tracekit.model.terms import HOST_CAUSES, Cause, Mode

# Where the baseline stands among the peers, from quickest (0) to slowest (1). The lower quartile is healthy
# even if most ranks are slow. CPU ranks differ so much by chance that it would make most of them look slow.
_GPU_BASELINE_QUANTILE = 0.25
_CPU_BASELINE_QUANTILE = 0.5
# A GPU hides its host's time, so peers with equal own times can differ much there. This little weight orders
# them, so that the baseline is not one whose host only just keeps up.
_HOST_WEIGHT = 0.1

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
    parts, host = own_times(job), host_rows(job)
    slowness_ns = parts.sum(axis=1)
    if job.mode == Mode.GPU:
        slowness_ns = slowness_ns + _HOST_WEIGHT * np.bincount(
            host["step_index"], host["host_ns"], len(parts)
        )
    quickest_first = np.lexsort((*parts.T, slowness_ns))
    place = np.empty(len(parts), np.int64)
    place[quickest_first] = position_in(peer_codes(job)[quickest_first])
    return place


def baseline_steps(job: Job, being_fixed: Array | None = None) -> Array:
    """For each step index, the step index of its baseline; its own where no peer can be one.

    A step that is `being_fixed` cannot be the baseline. The next quicker peer then takes its place, or
    failing that the next slower one.
    """
    peers, place = peer_codes(job), _place_among_peers(job)
    every_step = np.arange(len(peers))
    peer_count = np.bincount(peers)
    quantile = _CPU_BASELINE_QUANTILE if job.mode == Mode.CPU else _GPU_BASELINE_QUANTILE
    wanted_place = ((peer_count - 1) * quantile).astype(int)

    eligible = np.ones(len(peers), bool) if being_fixed is None else ~np.isin(every_step, being_fixed)
    quick_enough = eligible & (place <= wanted_place[peers])
    nearest_quicker = max_by(peers[quick_enough], place[quick_enough], len(peer_count))
    quickest = min_by(peers[eligible], place[eligible], len(peer_count))
    chosen_place = np.where(nearest_quicker >= 0, nearest_quicker, quickest)

    chosen = every_step[place == chosen_place[peers]]
    baseline = max_by(peers[chosen], chosen, len(peer_count))[peers]
    return np.where(baseline >= 0, baseline, every_step)


def beside_baseline(job: Job, rows: pd.DataFrame, by: list[str], values: list[str]) -> pd.DataFrame:
    """The sums of `values` by `step_index` and `by`, each with the baseline's sum as `baseline_<value>`.

    What the baseline does not do counts as 0 there. What only the baseline does gets no row.
    """
    in_a_step = np.flatnonzero(rows["step_index"].to_numpy() >= 0)
    sums = group_sums(rows, in_a_step, ["step_index", *by], values)
    step_index = np.asarray(sums["step_index"])
    baseline = baseline_steps(job)[step_index]
    what = codes_of(*(key_codes(sums[name]) for name in by)) * len(job_steps(job))
    theirs = find(what + step_index, what + baseline)
    sums["baseline_step_index"] = baseline
    sums |= {f"baseline_{name}": pick(sums[name], theirs, 0) for name in values}
    return pd.DataFrame(sums, copy=False)
