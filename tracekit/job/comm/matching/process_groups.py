"""The process groups of a job: those that the traces record, and those that the timing shows."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from tracekit.job.comm.matching import lanes
from tracekit.job.job import Job
from tracekit.model.arrays import group
from tracekit.model.columns import Array
from tracekit.model.rank_lists import as_key, compact
from tracekit.model.terms import Mode


@dataclass(frozen=True)
class Group:
    name: str
    description: str  # `mesh_dp`, say
    members: tuple[int, ...]  # as far as known
    size: int  # 0 where unknown
    inferred: bool = False


def recorded_groups(job: Job, rows: pd.DataFrame) -> tuple[list[Group], Array]:
    """The groups that the collectives name, and each row's index among them. Sends and receives have -1."""
    file = rows["file"].to_numpy()
    name = np.where(rows["direct"], "", rows["group"].to_numpy())
    codes, first = group(file, name)
    # Sibling groups can bear the same name, so a group is known by its name and its members.
    ids: dict[tuple[str, Sequence[int]], int] = {}
    groups: list[Group] = []

    def id_of(row: int) -> int:
        recorded = job.files[file[row]].summary.groups.get(name[row]) if name[row] else None
        if not recorded:
            return -1
        everyone = range(recorded.size) if recorded.size == job.world_size else ()
        listed = recorded.ranks or everyone
        members = as_key(compact(listed if isinstance(listed, range) else sorted(listed)))
        if (name[row], members) not in ids:
            ids[name[row], members] = len(groups)
            groups.append(Group(name[row], recorded.description, tuple(members), size=max(recorded.size, 0)))
        return ids[name[row], members]

    group_id = np.array([id_of(row) for row in first.tolist()], int)[codes]
    return groups, group_id


def inferred_groups(
    job: Job, rows: pd.DataFrame, families: list[lanes.Lanes]
) -> tuple[list[Group], Array, Array]:
    """The groups of lanes that end together on the aligned clocks, and each row's group and instance."""
    start, end = rows["aligned_start"].to_numpy(), rows["aligned_end"].to_numpy()
    group_id = np.full(len(rows), -1)
    instance = np.full(len(rows), -1)
    ids: dict[Group, int] = {}
    instance_count = 0
    for family in families:
        for peers in lanes.clusters(family, start, end, aligned=True, gloo=job.mode == Mode.CPU):
            own, place = lanes.instances(family, peers)
            members = tuple(sorted(job.rank[family.file[peers]].tolist()))
            # Two groups may end together once or twice by chance, but a pair is a group either way.
            sure = job.complete and (len(own) >= lanes.ENOUGH_ENDS * len(peers) or len(peers) == 2)
            found = Group(
                name="", description="", members=members, size=len(members) if sure else 0, inferred=True
            )
            group_id[own] = ids.setdefault(found, len(ids))
            instance[own] = instance_count + place
            instance_count += family.row.shape[1]
    return list(ids), group_id, instance


def places_in_groups(job: Job, rows: pd.DataFrame, groups: list[Group], group_id: Array) -> Array:
    """Each file's position in the group that it uses most; 0 if that group holds all ranks."""
    place = np.zeros(len(job.files), int)
    uses = pd.DataFrame({"file": rows["file"], "group": group_id})[group_id >= 0].value_counts().reset_index()
    for file, busiest in uses.drop_duplicates("file")[["file", "group"]].itertuples(index=False):
        members = groups[busiest].members
        if job.rank[file] in members and len(members) < len(job.ranks):
            place[file] = members.index(job.rank[file])
    return place
