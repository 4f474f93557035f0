"""Matches every collective by the best evidence present, and aligns the clocks on the way.

An *instance* is one collective on all its members. Matching and alignment need each other, so there are
two rounds. The first matches by what the traces record, and the clocks follow from those matches. The second
uses the aligned times to drop impossible matches, and to match what is left.
"""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from tracekit.job.comm.matching import lanes
from tracekit.job.comm.matching.clocks import (
    Clocks,
    Grade,
    Link,
    links_from_ends,
    links_from_sends,
    solve,
)
from tracekit.job.comm.matching.process_groups import (
    Group,
    inferred_groups,
    places_in_groups,
    recorded_groups,
)
from tracekit.job.comm.matching.recorded import by_sequence_or_order, global_peers
from tracekit.job.comm.matching.sends import pair_by_peer, pair_by_time
from tracekit.job.counted_steps import job_steps
from tracekit.job.job import Job, once
from tracekit.model.arrays import (
    codes_of,
    first_rows,
    max_by,
    min_by,
    pick,
    previous,
    starts_of_runs,
)
from tracekit.model.columns import NEVER, Array
from tracekit.model.terms import Mode
from tracekit.model.vocabulary.roles import POINT_TO_POINT, SYNCHRONISING

# Members of one collective overlap in time. Each may miss the others by this much, which is what NCCL's ends
# scatter, plus the uncertainty of its clock up to the second figure.
_OVERLAP_TOLERANCE_NS = 100_000
_MOST_CLOCK_ALLOWANCE_NS = 1_000_000
# Lanes whose ends agree this many times are peers beyond chance.
_MANY_ENDS = 8


@dataclass
class Matching:
    """`rows` is `job.gather("collectives")` with these columns added:

    `key`: a code that one step shares on all ranks; negative outside the steps.
    `direct`: whether it is a send or a receive.
    `closes_step`: whether it is the rank's last collective to end in its step.
    `raw_start`, `raw_end`, `aligned_start`, `aligned_end`: times on the window's clock, as the files have
    them and after correction.
    `instance`, `group_id`: its match and its index in `groups`; -1 for none.
    """

    rows: pd.DataFrame
    groups: list[Group]
    clocks: Clocks


@once
def matching(job: Job) -> Matching:
    rows, raw_shift = _on_raw_clocks(job)
    gloo = job.mode == Mode.CPU
    direct = rows["direct"].to_numpy()
    synchronising = rows["kind"].isin(SYNCHRONISING).to_numpy()
    groups, group_id = recorded_groups(job, rows)
    # What was launched before the recording has no known place in the order, unless it has a `Seq`.
    has_place = (rows["launched"] | (rows["sequence"] >= 0)).to_numpy()
    named = has_place & (group_id >= 0)
    nameless = has_place & (group_id < 0) & ~direct

    instance = np.full(len(rows), -1)
    _assign(instance, named, by_sequence_or_order(rows[named], group_id[named]))
    _assign(instance, direct, pair_by_peer(rows[direct]))
    families = _families(rows[nameless], gloo=gloo)
    links = links_from_ends(rows, np.where(synchronising, instance, -1), Grade.RECORDED, gloo=gloo)
    links += links_from_sends(rows[direct], instance[direct])
    links += _links_from_lanes(job, rows[nameless], families)
    if not gloo:
        links += _links_from_unpaired_sends(rows[direct & (instance < 0)])

    clocks = solve(links, raw_shift, job.window)
    file = rows["file"].to_numpy()
    rows["aligned_start"] = clocks.align(file, rows["start"].to_numpy())
    rows["aligned_end"] = clocks.align(file, rows["end"].to_numpy())

    new_groups, new_group_id, new_instance = inferred_groups(job, rows[nameless], families)
    group_id[nameless] = np.where(new_group_id >= 0, new_group_id + len(groups), -1)
    groups += new_groups
    _assign(instance, nameless, new_instance)

    clock_allowance = np.minimum(np.nan_to_num(clocks.uncertainty)[file], _MOST_CLOCK_ALLOWANCE_NS)
    slack = _OVERLAP_TOLERANCE_NS + clock_allowance
    instance[_impossible(rows, instance, synchronising, slack)] = -1
    out_of_order = named & synchronising & (instance < 0)
    _assign(instance, out_of_order, _by_overlap(rows[out_of_order], group_id[out_of_order]))
    if not gloo:
        # Nothing is received before it is sent. Where it seems to be, the recorded peer is wrong.
        wrong_peer = direct & (instance >= 0) & _received_before_sent(rows, instance, slack)
        instance[wrong_peer] = -1
        rows.loc[wrong_peer, "peer"] = -1
        unpaired = direct & has_place & (instance < 0)
        places = places_in_groups(job, rows, groups, group_id)
        _assign(instance, unpaired, pair_by_time(rows[unpaired], places))
    instance[_impossible(rows, instance, synchronising, slack)] = -1
    return Matching(rows=rows.assign(instance=instance, group_id=group_id), groups=groups, clocks=clocks)


def _on_raw_clocks(job: Job) -> tuple[pd.DataFrame, Array]:
    """All collectives on their window's uncorrected clock, and when each file begins on that clock."""
    origin = np.array([file.summary.info.origin_ns for file in job.files])
    window_origin = min_by(job.window, origin, job.window.max() + 1)
    raw_shift = origin - window_origin[job.window]

    rows = job.gather("collectives")
    shift = raw_shift[rows["file"].to_numpy()]
    rows["raw_start"] = rows["start"] + shift
    rows["raw_end"] = rows["end"] + shift
    step_index = rows["step_index"].to_numpy()
    rows["key"] = np.where(
        step_index >= 0, pick(job_steps(job)["key"].to_numpy(), step_index), -rows["window"]
    )
    rows["closes_step"] = rows["end"] == rows.groupby(["file", "key"])["end"].transform("max")
    rows["peer"] = global_peers(job, rows)
    rows["direct"] = rows["kind"].isin(POINT_TO_POINT)
    return rows, raw_shift


def _assign(instance: Array, rows: Array, found: Array) -> None:
    """Stores the instances that were found for some rows, numbered after all those so far."""
    instance[rows] = np.where(found >= 0, found + instance.max(initial=-1) + 1, -1)


def _by_overlap(rows: pd.DataFrame, group_id: Array) -> Array:
    """For a group whose order broke, as when a kernel was lost: those that ran at the same time."""
    series = codes_of(rows["window"].to_numpy(), group_id, rows["signature"].to_numpy())
    order = np.lexsort((rows["aligned_end"].to_numpy(), series))
    start, end = rows["aligned_start"].to_numpy()[order], rows["aligned_end"].to_numpy()[order]
    opens_instance = starts_of_runs(series[order]) | (start >= previous(end))
    instance = np.empty(len(rows), int)
    instance[order] = np.cumsum(opens_instance) - 1
    return instance


def _impossible(rows: pd.DataFrame, instance: Array, synchronising: Array, slack: Array) -> Array:
    """The rows whose match has one rank alone or twice, or a member that ends before another starts."""
    code = instance + 1
    size = code.max(initial=0) + 1
    member_count = np.bincount(code, minlength=size)
    file_count = np.bincount(code[first_rows(code, rows["file"].to_numpy())], minlength=size)
    wrong_members = (member_count < 2) | (file_count < member_count)
    last_start = max_by(code, rows["aligned_start"].to_numpy() - slack, size, empty=-NEVER)
    first_end = min_by(code, rows["aligned_end"].to_numpy() + slack, size)
    apart = last_start > first_end
    return np.asarray(wrong_members[code] | (apart[code] & synchronising))


def _received_before_sent(rows: pd.DataFrame, instance: Array, slack: Array) -> Array:
    """The rows whose match has a receive that ends before its other end starts."""
    code = instance + 1
    size = code.max(initial=0) + 1
    receives = (rows["kind"] != "send").to_numpy()
    last_start = max_by(code, rows["aligned_start"].to_numpy() - slack, size, empty=-NEVER)
    first_received = min_by(code[receives], (rows["aligned_end"].to_numpy() + slack)[receives], size)
    return np.asarray((last_start > first_received)[code])


def _families(rows: pd.DataFrame, *, gloo: bool) -> list[lanes.Lanes]:
    """Any of gloo's workers may take an operation, so its lanes are made by signature, not by stream."""
    signature = rows["signature"].to_numpy()
    lane_key = signature if gloo else rows["queue"].to_numpy()
    return list(lanes.candidate_lanes(rows, lane_key, signature))


def _links_from_lanes(job: Job, rows: pd.DataFrame, families: list[lanes.Lanes]) -> list[Link]:
    """Clock links from the collectives that name no group."""
    gloo = job.mode == Mode.CPU
    synchronising = rows["kind"].isin(SYNCHRONISING).to_numpy()
    start, end = rows["raw_start"].to_numpy(), rows["raw_end"].to_numpy()
    instances = {grade: np.full(len(rows), -1) for grade in (Grade.MANY_ENDS_AGREE, Grade.FEW_ENDS_AGREE)}
    instance_count = 0
    links = []
    for family in families:
        family = replace(family, row=np.where(pick(synchronising, family.row, False), family.row, -1))
        for peers in lanes.clusters(family, start, end, aligned=False, gloo=gloo):
            own, place = lanes.instances(family, peers)
            grade = Grade.MANY_ENDS_AGREE if len(own) >= _MANY_ENDS * len(peers) else Grade.FEW_ENDS_AGREE
            instances[grade][own] = instance_count + place
            instance_count += family.row.shape[1]
        if not gloo:
            files_in_window = int((job.window == job.window[family.file[0]]).sum())
            links += lanes.guessed_links(family, rows, files_in_window)
    for grade, instance in instances.items():
        links += links_from_ends(rows, instance, grade, gloo=gloo)
    return links


def _links_from_unpaired_sends(rows: pd.DataFrame) -> list[Link]:
    families = lanes.candidate_lanes(rows, rows["queue"].to_numpy(), signature=np.zeros(len(rows), int))
    return [link for family in families for link in lanes.links_from_exchanges(family, rows)]
