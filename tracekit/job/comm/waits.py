"""How much of each collective was waiting for a peer, and for which?"""

import numpy as np
import pandas as pd

from tracekit.job.comm.matching.match import matching
from tracekit.job.comm.stages import may_hide_a_pipeline, pipelined, stages
from tracekit.job.job import Job, once
from tracekit.model.activity import LATENCY_NS
from tracekit.model.arrays import codes_of, group_sizes, max_by, min_by, pick, sum_by
from tracekit.model.columns import NEVER, Array
from tracekit.model.intervals import Intervals, union
from tracekit.model.nesting import flatten

# With members unrecorded, the last one seen may have waited too, for a rank that is not there. It is blamed
# only if it is the last of a majority, or if its collective took under this share of the waiting rank's.
_MOST_MEMBERS = 0.5
_HARDLY_WAITED = 0.5
# Waits are taken as known if this share of the collectives has all its members. A few at the edges of a
# recording never do.
_NEARLY_ALL = 0.9


@once
def waits(job: Job) -> pd.DataFrame:
    """`matching(job).rows` with these columns added:

    `duration_ns`, `wait_ns`, `transfer_ns`: its length, the part before the last member started, the rest.
    `matched`, `complete`: whether any other member was found, and whether all were.
    `group_size`: 0 where it is unknown.
    `last_file`: the file that it waited for, or -1.
    `bubble`: whether its wait is for another pipeline stage.
    `held_ns`, `lost_ns`: the time that counts as a wait or a bubble, and the part of that which is exposed.
    """
    found = matching(job)
    rows = found.rows.copy(deep=False)
    file, start, direct = (rows[name].to_numpy() for name in ("file", "aligned_start", "direct"))
    code = rows["instance"].to_numpy() + 1  # 0 for all that are unmatched
    code_count = code.max(initial=0) + 1
    matched = code > 0

    last_start = max_by(code, start, code_count, empty=-NEVER)[code]
    starts_last = np.flatnonzero(start == last_start)
    last_row = max_by(code[starts_last], starts_last, code_count)[code]
    duration = (rows["end"] - rows["ready"]).to_numpy()
    aligned_ready = start + (rows["ready"] - rows["start"]).to_numpy()
    wait = np.where(matched, np.clip(last_start - aligned_ready, 0, duration), 0)

    group_id = rows["group_id"].to_numpy()
    group_size = np.where(direct, 2, pick(np.array([one.size for one in found.groups], int), group_id, 0))
    inferred = pick(np.array([one.inferred for one in found.groups], bool), group_id, False)
    complete = matched & ((group_sizes(code) == group_size) | (inferred & job.complete))
    doubtful = matched & inferred & (group_size == 0)
    if doubtful.any():
        last_row = _late_among_known_peers(rows, doubtful, last_row)
    most_are_present = (group_size > 0) & (group_sizes(code) > _MOST_MEMBERS * group_size)
    last_is_known = complete | most_are_present | (duration[last_row] < _HARDLY_WAITED * duration)

    stage = stages(job)[file]
    crosses_stages = matched & (min_by(code, stage, code_count) != max_by(code, stage, code_count))[code]
    rows["duration_ns"] = duration
    rows["wait_ns"] = wait
    rows["transfer_ns"] = duration - wait
    rows["matched"] = matched
    rows["complete"] = complete
    rows["group_size"] = group_size
    rows["last_file"] = np.where((wait > 0) & last_is_known, file[last_row], -1)
    rows["bubble"] = (direct | crosses_stages) & pipelined(job)
    # Without its other end, all of a send or receive counts as waiting for another stage.
    rows["held_ns"] = np.where(rows["bubble"] & ~matched, duration, wait)
    rows["lost_ns"] = _exposed_waits(job, rows)
    return rows


def _late_among_known_peers(rows: pd.DataFrame, doubtful: Array, last_row: Array) -> Array:
    """`last_row`, corrected for groups that were inferred from too few collectives to be sure of.

    Sibling groups in lockstep pass for one. Each then has a last member of its own, and these start about as
    close together as the groups end. Of them, a rank waited for one that it also meets elsewhere, if any.
    """
    rows = rows[["file", "instance", "group_id", "direct", "aligned_start", "aligned_end"]]
    # A *circle* is a set of ranks that surely meet: a group, or the two ends of a send.
    sure = rows[(rows["instance"] >= 0) & ~doubtful]
    files = sure.groupby("instance")["file"]
    pair = codes_of(files.transform("min").to_numpy(), files.transform("max").to_numpy())
    circles = sure[["file"]].assign(circle=np.where(sure["direct"], -1 - pair, sure["group_id"]))

    members = rows[doubtful].rename_axis("row").reset_index()
    by_instance = members.groupby("instance")
    ends = by_instance["aligned_end"]
    margin = ends.transform("max") - ends.transform("min") + LATENCY_NS
    members["late"] = members["aligned_start"] >= by_instance["aligned_start"].transform("max") - margin
    members = members.merge(circles.drop_duplicates()).sort_values("aligned_start", kind="stable")

    # Join each member to the latest of the late ones in any of its circles.
    latest_in_circle = members[members["late"]].drop_duplicates(["instance", "circle"], keep="last")
    met = members[["row", "instance", "circle"]].merge(
        latest_in_circle, on=["instance", "circle"], suffixes=("", "_awaited")
    )
    met = met.sort_values("aligned_start", kind="stable").drop_duplicates("row", keep="last")
    met = met[met["row"] != met["row_awaited"]]
    corrected = last_row.copy()
    corrected[met["row"]] = met["row_awaited"]
    return corrected


def all_peers_seen(job: Job) -> bool:
    """Whether every rank is recorded and nearly every collective matched, so that waits are known."""
    rows = waits(job)
    complete = rows["complete"][(rows["step_index"] >= 0) & (rows["group_size"] != 1)]
    nearly_all_matched = complete.empty or complete.mean() >= _NEARLY_ALL
    return job.complete and bool(nearly_all_matched) and not may_hide_a_pipeline(job)


def _exposed_waits(job: Job, rows: pd.DataFrame) -> Array:
    """The exposed part of each wait. Time in several waits at once is given to one of them."""
    ready, held = rows["ready"].to_numpy(), rows["held_ns"].to_numpy()
    lost = np.zeros(len(rows), np.int64)
    for file, own in zip(job.files, job.rows_by_file(rows), strict=True):
        pieces, row = flatten(ready[own], ready[own] + held[own])
        lost[own] = sum_by(row, file.summary.exposed.covered(pieces.start, pieces.end), len(lost[own]))
    return lost


def held_up(job: Job, file: int) -> tuple[Intervals, Intervals]:
    """When a file was in a pipeline bubble, and when in any wait for a peer, exposed or not."""
    ready, until, bubble = _held(job)[file]
    return union(ready[bubble], until[bubble]), union(ready, until)


@once
def _held(job: Job) -> list[tuple[Array, Array, Array]]:
    rows = waits(job)
    ready, held, bubble = (rows[name].to_numpy() for name in ("ready", "held_ns", "bubble"))
    return [(ready[own], ready[own] + held[own], bubble[own]) for own in job.rows_by_file(rows)]
