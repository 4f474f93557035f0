"""How large was each collective, how much of it was hidden, and how fast did it move?"""

import numpy as np
import pandas as pd

from tracekit.job.comm.groups import dimension, group_label
from tracekit.job.comm.matching.match import matching
from tracekit.job.comm.waits import waits
from tracekit.job.job import Job, once
from tracekit.model.arrays import codes_of, marked, pick, strings
from tracekit.model.columns import Array
from tracekit.model.frames import key_codes, passing
from tracekit.model.terms import Mode, Phase
from tracekit.summary.comm_args import UNKNOWN_SPLITS

REDUCTIONS = ("all_reduce", "reduce_scatter")
SCALAR_BYTES = 1024  # A smaller collective carries a loss, a norm or a count.


@once
def collective_costs(job: Job) -> pd.DataFrame:
    """`waits(job)`, with the group's label, sizes and bandwidths, `in_bucket` and `is_late_reduction`.

    Collectives that are exposed at once each have that time as `exposed_ns`. As `time_ns` only one has it,
    so those add up to the account's communication.
    """
    rows, groups = waits(job).copy(deep=False), matching(job).groups
    group_id, members, kind = (rows[name].to_numpy() for name in ("group_id", "group_size", "kind"))
    for column, describe in (("group", group_label), ("dimension", dimension)):
        rows[column] = pd.Series(pick(strings([describe(one) for one in groups]), group_id, ""), dtype=object)
    whole_of_shards = np.where(members > 0, rows["bytes"] * members, -1)
    size = np.where(rows["shard"], whole_of_shards, rows["bytes"])
    rows["size_bytes"] = np.where((size >= 0) & (kind != "send_recv"), size, np.nan)
    rows["in_bucket"] = passing(rows["module"], lambda module: module.startswith("bucket "))
    rows["exposed_transfer_ns"] = (rows["exposed_ns"] - rows["lost_ns"]).clip(0, rows["transfer_ns"])
    rows["is_late_reduction"] = _late_reductions(rows)
    rows["time_ns"] = np.concatenate([file.summary.collective_ns for file in job.files])
    rows["hidden_ns"] = rows["duration_ns"] - rows["exposed_ns"]

    # Data moves from the last member's arrival until the last member's end. Some members finish earlier.
    moving_ns = rows.groupby("instance")["transfer_ns"].transform("max")
    is_gloo_message = rows["direct"] & (job.mode == Mode.CPU)  # its span lasts until the wait returns
    timed = rows["complete"] & (members > 0) & (moving_ns > 0) & ~is_gloo_message
    factor = bus_factor(kind, np.maximum(members, 1))
    rows["algorithm_gb_per_s"] = (_bytes_moved(rows, factor) / moving_ns).where(timed)
    rows["bus_gb_per_s"] = rows["algorithm_gb_per_s"] * factor
    return rows


def _late_reductions(rows: pd.DataFrame) -> Array:
    """Which rows reduce a microbatch's last gradients, though they seem to belong to a forward pass.

    ZeRO empties its last bucket after autograd has returned, so with accumulation that falls in the next
    microbatch's forward phase. After the last microbatch the same reduction falls in the optimizer's phase,
    where no layer exchanges activations.
    """
    size, phase = rows["size_bytes"].to_numpy(), rows["phase"].to_numpy()
    reduces = passing(rows["kind"], REDUCTIONS.__contains__) & ~np.isnan(size)
    alike = codes_of(rows["group_id"].to_numpy(), key_codes(rows["kind"].array), size)
    before_update = marked(alike[reduces & (phase == Phase.OPTIMIZER)], len(rows))[alike]
    return np.asarray(reduces & (phase == Phase.FORWARD) & before_update)


def _bytes_moved(rows: pd.DataFrame, factor: Array) -> "pd.Series[float]":
    """The size of the buffer. For an uneven all-to-all, that of an even one that loads a link as much."""
    members = rows.groupby("instance")
    most_crossing = members["crossing_bytes"].transform("max")
    has_splits = most_crossing >= 0
    sizes_differ = members["size_bytes"].transform("max") > members["size_bytes"].transform("min")
    splits_unknown = members["crossing_bytes"].transform("min") == UNKNOWN_SPLITS
    unknown = (rows["kind"] == "all_to_all") & (splits_unknown | (sizes_differ & ~has_splits))
    return (
        rows["size_bytes"]
        .mask(has_splits, most_crossing / np.where(factor > 0, factor, np.nan))
        .mask(unknown)
    )


def usual_group_size(rows: pd.DataFrame) -> int:
    """0 if none is known."""
    sizes = rows["group_size"][rows["group_size"] > 0]
    return int(sizes.mode().iloc[0]) if len(sizes) else 0


def bus_factor(kind: Array, members: Array) -> Array:
    share = (members - 1) / members
    spread = (kind == "all_gather") | (kind == "reduce_scatter") | (kind == "all_to_all")
    return np.where(kind == "all_reduce", 2 * share, np.where(spread, share, 1.0))
