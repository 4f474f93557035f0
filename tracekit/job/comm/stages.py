"""Which pipeline stage does each rank run? Ranks of one stage do the same work, and can be compared."""

from collections import defaultdict, deque
from statistics import median_low

import numpy as np
import pandas as pd

from tracekit.job.comm.matching.match import matching
from tracekit.job.job import Job, once
from tracekit.model.arrays import first_rows
from tracekit.model.columns import Array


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

    rows = matching(job).rows
    messages = rows[rows["direct"] & (rows["step_index"] >= 0)]
    opening = _files_that_send_first(messages)
    stage[opening[stage[opening] < 0]] = 0

    # The other stages follow along the sends, breadth first.
    neighbours = _neighbours(messages)
    queue = deque(np.flatnonzero(stage == 0).tolist())
    while queue:
        file = queue.popleft()
        for other in neighbours[file]:
            if stage[other] < 0:
                stage[other] = stage[file] + 1
                queue.append(other)
    return stage


def _files_that_send_first(messages: pd.DataFrame) -> Array:
    """Only the first stage can send before it has waited for any message."""
    is_send = messages["kind"] == "send"
    first_send = messages[is_send].groupby("file")["start"].min()
    first_receive = messages[~is_send].groupby("file")["ready"].min().reindex(first_send.index)
    return first_send.index[first_send < first_receive.fillna(np.inf)].to_numpy()


def _neighbours(messages: pd.DataFrame) -> dict[int, list[int]]:
    """For each file, the files with which it exchanges messages."""
    matched = messages[messages["instance"] >= 0]
    pairs = matched.groupby("instance")["file"].agg(["min", "max"]).drop_duplicates()
    neighbours = defaultdict(list)
    for one, other in pairs.itertuples(index=False):
        neighbours[one].append(other)
        neighbours[other].append(one)
    return neighbours


@once
def _programs(job: Job) -> Array:
    """For each file, a code for the program that it runs: 0 for all, unless a pipeline may be unrecognised.

    Without its operator, a SendRecv kernel may be an all-to-all or a pipeline's send. Ranks that exchange
    all-to-all launch equally many collectives in a usual step; stages seldom do.
    """
    summaries = [file.summary for file in job.files]
    rows = [summary.collectives.take(summary.collectives.step >= 0) for summary in summaries]
    whole = np.array([not summary.steps.lost_launches.any() for summary in summaries])
    if pipelined(job) or not whole.any() or not any("exchange" in own.kind for own in rows):
        return np.zeros(len(rows), int)
    per_step = np.array([median_low(np.bincount(own.step, minlength=1).tolist()) for own in rows])
    # A file that lost kernels runs the program whose count is nearest to its own.
    known = np.unique(per_step[whole])
    return np.asarray(np.abs(per_step[:, None] - known).argmin(axis=1))


def _stage_or_program(job: Job) -> Array:
    return stages(job) if pipelined(job) else _programs(job)


def may_hide_a_pipeline(job: Job) -> bool:
    """Whether the ranks of some window run different programs, though no pipeline was recognised."""
    return len(first_rows(job.window, _programs(job))) > len(set(job.window))


def stage_by_rank(job: Job) -> dict[int, int]:
    """Each rank's stage. A rank whose stage is unknown has a negative code of its own."""
    stage = np.where(stages(job) >= 0, _stage_or_program(job), -1 - job.rank)
    return dict(zip(job.rank.tolist(), stage.tolist(), strict=True))


def stage_count(job: Job) -> int:
    """How many stages are known to be recorded."""
    return len(set(stages(job)) - {-1})


@once
def peer_groups(job: Job) -> Array:
    """For each file, a code that it shares with the files of its window that do the same work."""
    stage = _stage_or_program(job)
    alone = -1 - np.arange(len(stage))
    return np.where(stage >= 0, job.window * (stage.max() + 1) + stage, alone)
