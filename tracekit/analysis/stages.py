"""Which pipeline stage does each rank run? Ranks of one stage do the same work, and can be compared."""

from collections import defaultdict, deque

import numpy as np

from tracekit.analysis.job import Job, once
from tracekit.analysis.matching.match import matching
from tracekit.model.arrays import group
from tracekit.model.columns import Array
from tracekit.model.terms import Mode


@once
def pipelined(job: Job) -> bool:
    return any(len(file.summary.microbatches) for file in job.files)


@once
def stages(job: Job) -> Array:
    """For each file, its (first) stage. 0 without a pipeline; -1 where the traces cannot tell."""
    if not pipelined(job):
        return np.zeros(len(job.files), int)
    named = [file.summary.microbatches.stage for file in job.files]
    stage = np.array([int(own.min()) if len(own) else -1 for own in named])

    # The first stage is the one whose step opens with a send. The others follow along the sends.
    rows = matching(job).rows
    sends = rows[rows["direct"] & (rows["slot"] >= 0)].sort_values("launch", kind="stable")
    with_sends = sends["file"].unique()
    early = sends[sends["kind"] != "send"].groupby("file")["ready"].min().reindex(with_sends)
    first_send = sends[sends["kind"] == "send"].groupby("file")["start"].min().reindex(with_sends)
    opening = with_sends[(first_send < early.fillna(np.inf)).to_numpy()]
    stage[opening[stage[opening] < 0]] = 0
    pairs = sends[sends["instance"] >= 0].groupby("instance")["file"].agg(["min", "max"]).drop_duplicates()
    neighbours = defaultdict(list)
    for a, b in pairs.itertuples(index=False):
        neighbours[a].append(b)
        neighbours[b].append(a)
    queue = deque(np.flatnonzero(stage == 0).tolist())
    while queue:
        file = queue.popleft()
        for other in neighbours[file]:
            if stage[other] < 0:
                stage[other] = stage[file] + 1
                queue.append(other)
    return stage


@once
def programs(job: Job) -> Array:
    """For each file, a code for the program that it runs: 0 for all, unless a pipeline may be unrecognised.

    Without its operator, a SendRecv kernel may be an all-to-all or a pipeline's send. Ranks that exchange
    all-to-all launch equally many collectives a step; stages seldom do.
    """
    rows = [file.summary.collectives for file in job.files]
    if pipelined(job) or not any("exchange" in own.kind[own.step >= 0] for own in rows):
        return np.zeros(len(rows), int)
    return group(np.array([np.bincount(own.step[own.step >= 0]).max(initial=0) for own in rows]))[0]


def may_hide_a_pipeline(job: Job) -> bool:
    return len(group(job.window, programs(job))[1]) > len(set(job.window))


def stage_by_rank(job: Job) -> dict[int, int]:
    """Each rank of unknown stage has a negative code of its own."""
    stage = np.where(stages(job) >= 0, stages(job) + programs(job), -1 - job.rank)
    return dict(zip(job.rank.tolist(), stage.tolist(), strict=True))


def stage_count(job: Job) -> int:
    """How many stages are known to be recorded."""
    return len(set(stages(job)) - {-1})


@once
def peer_groups(job: Job) -> Array:
    """For each file, a code that it shares with the files of its window that do the same work."""
    stage = stages(job) + programs(job)
    alone = -1 - np.arange(len(stage))
    return np.where(stage >= 0, job.window * (stage.max() + 1) + stage, alone)


def reference_quantile(job: Job) -> float:
    """Which peer a rank is held against. The lower quartile is sound even if most ranks are slow; CPU ranks
    differ too much by chance for that.
    """
    return 0.5 if job.mode == Mode.CPU else 0.25
