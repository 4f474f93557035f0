"""Changes to a job, each as a factor for every label of its graph."""

import re
from collections.abc import Collection
from functools import cache

import numpy as np
import pandas as pd

from tracekit.job.account.cells import cells
from tracekit.job.comm.stages import stages
from tracekit.job.comm.waits import waits
from tracekit.job.counted_steps import job_steps, weights
from tracekit.job.peers.peers import baseline_steps, busy_ns, share_over_peers
from tracekit.model.columns import Array
from tracekit.model.terms import Cause, Mode, Owner, Phase
from tracekit.model.vocabulary.kernel_names import copy_direction, short_name
from tracekit.replay.cells import scaled_cells
from tracekit.replay.rewrites.configuration import DoesNotApply
from tracekit.replay.simulate import Edit, Replay


def caused_by(replay: Replay, *causes: Cause) -> Array:
    return np.isin(replay.labels.cause, causes)


def owned_by(replay: Replay, *owners: Owner) -> Array:
    return np.asarray(np.isin(replay.labels.owner, owners) & ~caused_by(replay, Cause.COMPUTE))


def in_phase(replay: Replay, *phases: Phase) -> Array:
    return np.isin(replay.labels.phase, phases)


def on_ranks(replay: Replay, ranks: Collection[int]) -> Array:
    """The ranks' own labels, and those of every collective that one of them is a member of."""
    chosen = np.isin(replay.label_rank, list(ranks))
    rows = waits(replay.job)
    shared = rows["instance"][rows["matched"] & rows["rank"].isin(ranks)]
    chosen[replay.graph.collective_label[rows["instance"].isin(shared)]] = True
    return chosen


def named(replay: Replay, pattern: "re.Pattern[str]") -> Array:
    """Kernels whose name matches, and all device and host time under an operator or annotation that does.

    An annotation does not take in the collectives launched under it; name them to change them.
    """
    graph, labels = replay.graph, replay.labels

    @cache
    def matches(name: str) -> bool:
        return bool(name and (pattern.search(name) or pattern.search(short_name(name))))

    kernel_or_site = (labels.owner < 0) | np.isin(labels.owner, (Owner.PYTHON, Owner.SYNC_REFILL))
    directly = graph.labels_with(labels.name, matches) & kernel_or_site
    directly |= graph.labels_with(labels.operator, matches)
    return np.asarray(directly | (graph.labels_inside(matches) & (labels.cause != Cause.COMM_TRANSFER)))


def hidden_copies(replay: Replay, among: Array) -> Edit:
    """Copies between host and device run beside compute. The step cannot be shorter than they are."""
    graph, job = replay.graph, replay.job
    copies, busiest_ns = np.zeros(len(replay.labels), bool), 0.0
    for way in ("HtoD", "DtoH"):  # each has a copy engine of its own
        own = _copies_going(replay, way)
        own &= among & caused_by(replay, Cause.MEMORY)
        per_step_ns = graph.label_ns[own] * weights(job, replay.labels.step[own])
        busiest_ns = max(busiest_ns, np.bincount(replay.label_rank[own], weights=per_step_ns).max(initial=0))
        copies |= own
    if not copies.any():
        raise DoesNotApply("--hide-copies is for copies between host and device, and the traces have none.")
    without_ns = replay.run(replay.scaled(copies, 0)).step_ns
    left_exposed = (busiest_ns - without_ns) / max(replay.baseline_ns - without_ns, 1)
    return replay.scaled(copies, float(np.clip(left_exposed, 0, 1)))


def _copies_going(replay: Replay, way: str) -> Array:
    return replay.graph.labels_with(replay.labels.name, lambda name: copy_direction(name) == way)


def like_peers(replay: Replay, slow_steps: Array) -> Edit:
    """Each of the given step indices takes no longer than its baseline over any kind of its own work."""
    rows, baseline = cells(replay.job), baseline_steps(replay.job, being_fixed=slow_steps)
    return scaled_cells(replay, rows, 1 - share_over_peers(rows, busy_ns(rows), slow_steps, baseline))


def fixed_ranks(replay: Replay, ranks: Collection[int]) -> Edit:
    return like_peers(replay, np.flatnonzero(job_steps(replay.job)["rank"].isin(ranks)))


def balanced_stages(replay: Replay) -> Edit:
    """Every stage's forward and backward take the mean of all stages': work is moved, not removed."""
    job = replay.job
    causes = (Cause.COMPUTE, Cause.HOST_DISPATCH) if job.mode == Mode.CPU else (Cause.COMPUTE,)
    stage = stages(job)[replay.graph.label_file]
    moved = caused_by(replay, *causes) & in_phase(replay, Phase.FORWARD, Phase.BACKWARD) & (stage >= 0)
    moved &= ~owned_by(replay, Owner.GC)
    per_step_ns = pd.Series(replay.graph.label_ns * weights(job, replay.labels.step))[moved]
    rank_ns = per_step_ns.groupby([stage[moved], replay.label_rank[moved]]).sum()
    stage_ns = rank_ns.groupby(level=0).median()
    stage_ns = stage_ns[stage_ns > 0]
    factor = pd.Series(stage).map(stage_ns.mean() / stage_ns).fillna(1)
    return replay.scaled(moved, factor.to_numpy())
