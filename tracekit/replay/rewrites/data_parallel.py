"""Which collectives serve data parallelism, and over how many ranks."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from tracekit.job.comm.collective_costs import REDUCTIONS, SCALAR_BYTES, collective_costs, usual_group_size
from tracekit.job.job import Job, once
from tracekit.job.layout.layout import layout
from tracekit.model.columns import Array
from tracekit.model.terms import Phase

_PER_STEP_IN_LAYERS = 2  # a group that reduces this often in every forward runs inside the layers


@dataclass
class DataParallel:
    rows: Array  # of `waits(job)`: all collectives of the data-parallel groups
    growing: Array  # those whose group grows with more ranks; under HSDP, only the ones between replicas
    degree: int  # 0 where unknown
    shard_size: int  # under HSDP, the ranks of one replica; else 1
    shards_optimizer: bool  # whether more ranks give each a smaller part of the optimizer's work


@once
def data_parallel(job: Job) -> DataParallel:
    rows, kinds = collective_costs(job), layout(job)
    among_peers = ~rows["direct"] & ~rows["bubble"] & (rows["group_size"] != 1)
    chosen = among_peers & _in_groups_of(rows, rows["module"] != "")
    if not chosen.any():  # neither DDP nor FSDP: look for reductions that no layer takes part in
        reduces = among_peers & rows["kind"].isin(REDUCTIONS) & (rows["step_index"] >= 0)
        reduces &= ~(rows["size_bytes"] < SCALAR_BYTES)
        in_forward = reduces & (rows["phase"] == Phase.FORWARD) & ~rows["is_late_reduction"]
        per_step = in_forward.groupby([rows["group_id"], rows["step_index"]]).transform("sum")
        in_layers = _in_groups_of(rows, per_step >= _PER_STEP_IN_LAYERS)
        chosen = among_peers & _in_groups_of(rows, reduces & ~in_forward & ~in_layers)

    growing, shard_size = chosen, 1
    if "HSDP" in kinds:
        within_replica = chosen & _in_groups_of(rows, chosen & (rows["kind"] == "all_gather"))
        growing, shard_size = chosen & ~within_replica, usual_group_size(rows[within_replica])
    return DataParallel(
        rows=np.flatnonzero(chosen),
        growing=np.flatnonzero(growing),
        degree=usual_group_size(rows[growing]) * shard_size,
        shard_size=shard_size,
        shards_optimizer=bool(kinds.keys() & {"FSDP", "ZeRO"}),
    )


def _in_groups_of(rows: pd.DataFrame, some: "pd.Series[bool]") -> "pd.Series[bool]":
    """All collectives of the groups that `some` use. Those of no known group count as one group."""
    return rows["group_id"].isin(rows["group_id"][some])


@once
def bucket_rows(job: Job) -> Array:
    """The rows of `waits(job)` that reduce DDP's buckets."""
    rows = collective_costs(job)
    return np.flatnonzero(rows["in_bucket"] & (rows["step_index"] >= 0))


@once
def gather_rows(job: Job) -> Array:
    """The rows of `waits(job)` in which FSDP gathers parameters for a forward or a backward."""
    if not job.features & {"fsdp1", "fsdp2"}:
        return np.zeros(0, int)
    rows = collective_costs(job).iloc[data_parallel(job).rows]
    gathers = (rows["kind"] == "all_gather") & (rows["step_index"] >= 0)
    by_fsdp = rows["module"] != "" if "fsdp2" in job.features else True
    in_a_pass = rows["phase"].isin((Phase.FORWARD, Phase.BACKWARD))
    return np.asarray(data_parallel(job).rows[(gathers & by_fsdp & in_a_pass).to_numpy()])
