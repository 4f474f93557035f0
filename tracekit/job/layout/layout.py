"""Which kinds of parallelism does the job use?"""

import math
from collections.abc import Callable

import numpy as np
import pandas as pd

from tracekit.job.comm.collective_costs import REDUCTIONS, SCALAR_BYTES, collective_costs, usual_group_size
from tracekit.job.comm.redundancy import redundancy
from tracekit.job.comm.stages import pipelined
from tracekit.job.frameworks import frameworks
from tracekit.job.job import Job, once
from tracekit.job.layout.pipeline import schedule
from tracekit.job.layout.recorded import recorded_layout, zero_stage
from tracekit.model.frames import passing
from tracekit.model.terms import Phase
from tracekit.model.vocabulary.process_groups import (
    is_expert_parallel,
    is_tensor_parallel,
    rules_out_tensor_parallel,
)
from tracekit.model.vocabulary.trainers import Framework
from tracekit.summary.avoidable.rows import Reason

# In bytes. Smaller collectives carry a loss or a norm, and say nothing of the layout.
_SMALLEST_GRADIENTS = 1 << 16
# Tensor parallelism communicates in every layer, so at least this often per step in each direction.
_LEAST_LAYERS = 2
# Bytes of updated parameters for each byte of gradients. Either may be 16 bits wide where the other has 32.
_UPDATES_PER_GRADIENT = (0.25, 2.5)
_KINDS = ("FSDP", "HSDP", "DDP", "DP", "ZeRO", "TP", "CP", "PP", "EP")  # in the order in which they are named


@once
def layout(job: Job) -> dict[str, int]:
    """Each of `_KINDS` that the job uses, with its degree; 0 where that is unknown."""
    found, recorded = _seen(job), recorded_layout(job)
    degrees = {
        "TP": recorded.tensor,
        "CP": recorded.context,
        "PP": recorded.pipeline,
        "EP": recorded.expert,
    }
    found |= {kind: degree for kind, degree in degrees.items() if degree > 1}
    if recorded.data > 1 and not found.keys() & {"FSDP", "HSDP"}:
        kinds = ["DDP"] if "DDP" in found else []
        if zero_stage(job) or "ZeRO" in found:
            kinds.append("ZeRO")
        found.pop("DP", None)
        found |= dict.fromkeys(kinds or ["DP"], recorded.data)
    return {kind: found[kind] for kind in _KINDS if kind in found}


def _seen(job: Job) -> dict[str, int]:
    """What the traces show. Nothing is guessed that the framework has denied."""
    rows = collective_costs(job)
    rows = rows[rows["step_index"] >= 0]
    tensor = _tensor_parallel_rows(job, rows)
    found = _data_parallel(job, rows, tensor)
    data_degree = max(found.values(), default=0)
    if len(tensor):
        found["TP"] = usual_group_size(tensor)
    if pipelined(job):
        found["PP"] = schedule(job).depth
    experts = _in_groups_named(rows, is_expert_parallel)
    exchanges = rows[rows["kind"] == "all_to_all"]
    if len(experts) or (len(exchanges) and "experts" in job.features and recorded_layout(job).expert != 1):
        found["EP"] = usual_group_size(experts) or usual_group_size(exchanges)

    # Sibling groups in lockstep can be inferred as one, and then the degrees do not fit the job.
    ranks_needed = (data_degree or 1) * (found.get("TP") or 1) * (found.get("PP") or 1)
    return found if ranks_needed <= (job.world_size or math.inf) else dict.fromkeys(found, 0)


def _in_groups_named(rows: pd.DataFrame, test: Callable[[str], bool]) -> pd.DataFrame:
    """The rows of the groups of several ranks whose dimension passes the test."""
    return rows.iloc[np.flatnonzero(passing(rows["dimension"], test) & (rows["group_size"].to_numpy() != 1))]


def _at_least(rows: pd.DataFrame, size_bytes: int) -> "pd.Series[bool]":
    """True also where the size is unknown."""
    return ~(rows["size_bytes"] < size_bytes)


def _tensor_parallel_rows(job: Job, rows: pd.DataFrame) -> pd.DataFrame:
    """The collectives that show tensor parallelism: by their group's name, else by running in every layer."""
    named = _in_groups_named(rows, is_tensor_parallel)
    if len(named) or recorded_layout(job).tensor == 1:
        return named
    ruled_out = rows.index.isin(_in_groups_named(rows, rules_out_tensor_parallel).index)
    in_layers = rows[
        rows["kind"].isin(REDUCTIONS)
        & (rows["phase"] == Phase.FORWARD)
        & (rows["module"] == "")
        & (rows["group_size"] != 1)
        & _at_least(rows, SCALAR_BYTES)
        & ~rows["bubble"]
        & ~ruled_out
        & ~rows["is_late_reduction"]
    ]
    mirrored = rows["kind"].isin(("all_reduce", "all_gather")) & (rows["phase"] == Phase.BACKWARD)
    # Without FSDP, DTensors are there to split layers, so one such collective in each direction will do.
    splits_layers = "dtensor" in job.features and not job.features & {"fsdp1", "fsdp2"}
    enough = (1 if splits_layers else _LEAST_LAYERS) * max(rows["step_index"].nunique(), 1)
    # Where sizes are unknown, ZeRO's late reductions cannot be told from a layer's.
    may_be_zero = _shards_by_itself(job) and in_layers["size_bytes"].isna().any()
    is_other = "ddp" in job.features or may_be_zero
    looks_like_it = not is_other and min(len(in_layers), mirrored.sum()) >= enough
    return in_layers if looks_like_it or "megatron_tp" in job.features else in_layers.iloc[:0]


def _shards_by_itself(job: Job) -> bool:
    """Whether the job runs under a framework that has a ZeRO of its own."""
    return bool(frameworks(job) & {Framework.DEEPSPEED, Framework.COLOSSALAI})


def _data_parallel(job: Job, rows: pd.DataFrame, tensor: pd.DataFrame) -> dict[str, int]:
    """The kinds of data parallelism. `tensor` holds the collectives that show tensor parallelism."""
    tensor_groups = tensor["group_id"][tensor["group_id"] >= 0]
    rows = rows[~rows["group_id"].isin(tensor_groups) & ~rows["bubble"]]
    large = rows[_at_least(rows, _SMALLEST_GRADIENTS)]
    after_forward = large[large["phase"] != Phase.FORWARD]
    updates = _gathered_updates(job, large)
    by_fsdp = rows[(rows["module"] != "") & ~rows["in_bucket"]]

    found: dict[str, int] = {}
    is_sharded = len(by_fsdp) or job.features & {"fsdp1", "fsdp2"}
    if is_sharded:
        found |= _sharded(by_fsdp)
    if "ddp" in job.features:
        found["DDP"] = usual_group_size(rows[rows["kind"] == "all_reduce"])
    gathers_updates = len(updates) and not is_sharded and zero_stage(job) != 0
    if job.features & {"zero", "zero3"} or gathers_updates:
        found["ZeRO"] = usual_group_size(updates if len(updates) else after_forward)

    reductions = after_forward[after_forward["kind"].isin(REDUCTIONS)]
    may_be_tensor_parallel = len(tensor) and not len(tensor_groups)
    if not found and len(reductions) and not may_be_tensor_parallel:
        found["DP"] = usual_group_size(reductions)
    return found


def _gathered_updates(job: Job, rows: pd.DataFrame) -> pd.DataFrame:
    """The all-gathers with which a sharded optimizer shares the parameters that it has updated."""
    phases = [Phase.OPTIMIZER, Phase.OTHER]
    if (
        "ddp" in job.features
    ):  # A gather after the optimizer's step more likely collects outputs for a metric.
        phases = [Phase.OPTIMIZER]
    elif _shards_by_itself(job):  # If the step ends at the inner optimizer, the gather opens the next one.
        phases.append(Phase.FORWARD)
    gathers = rows[(rows["kind"] == "all_gather") & rows["phase"].isin(phases) & (rows["launch"] >= 0)]
    redundant = redundancy(job)
    gathers = gathers[~gathers.index.isin(redundant.index[redundant["reason"] == Reason.OBJECT_GATHER])]
    if "ddp" not in job.features:
        return gathers
    # Outputs are also gathered between backward and the update, but have no reason to match the gradients.
    gradient_bytes = rows["size_bytes"][rows["kind"] == "all_reduce"].sum()
    least, most = (gradient_bytes * ratio for ratio in _UPDATES_PER_GRADIENT)
    return gathers if least < gathers["size_bytes"].sum() <= most else gathers.iloc[:0]


def _sharded(rows: pd.DataFrame) -> dict[str, int]:
    """FSDP, or HSDP if each unit's gradients are also all-reduced across replicas, in another group."""
    gathers = rows[rows["kind"] == "all_gather"]
    across = rows[(rows["kind"] == "all_reduce") & ~rows["group_id"].isin(gathers["group_id"])]
    if len(gathers) and usual_group_size(across) > 1:
        return {"HSDP": usual_group_size(gathers) * usual_group_size(across)}
    return {"FSDP": usual_group_size(gathers if len(gathers) else rows)}


def layout_text(job: Job) -> str:
    """`FSDP (4) + TP (2)`, or `ZeRO-3 (8)` with its stage; '' where no kind is recognised."""
    kinds = []
    for kind, degree in layout(job).items():
        name = f"ZeRO-{zero_stage(job)}" if kind == "ZeRO" and zero_stage(job) else kind
        kinds.append(f"{name} ({degree})" if degree else name)
    if "EP" not in layout(job) and (collective_costs(job)["kind"] == "all_to_all").any():
        kinds.append("all-to-all")
    return " + ".join(kinds)
