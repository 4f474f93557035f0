"""What each collective is for, which decides its fix."""

from enum import Enum, auto

import numpy as np
import pandas as pd

from tracekit.job.comm.collective_costs import REDUCTIONS, collective_costs
from tracekit.job.job import Job, once
from tracekit.job.layout.layout import layout
from tracekit.job.layout.recorded import zero_stage
from tracekit.model.arrays import strings
from tracekit.model.terms import Phase
from tracekit.model.vocabulary.process_groups import is_tensor_parallel

_AFTER_BACKWARD = (Phase.OPTIMIZER, Phase.OTHER)
# Forward collectives for each one in backward, which has up to three with recomputation.
_LEAST_MIRRORED = 0.3


class Purpose(Enum):
    GRADIENTS = auto()  # reduced over the data-parallel ranks
    SHARDED_PARAMETERS = auto()  # gathered for a pass, by FSDP or ZeRO-3
    UPDATED_PARAMETERS = auto()  # shared after a sharded optimizer's step
    TENSOR_PARALLEL = auto()
    ALL_TO_ALL = auto()
    PIPELINE = auto()
    OTHER = auto()


@once
def purposes(job: Job) -> "pd.Series[str]":
    """The name of a `Purpose` for each row of `collective_costs(job)`."""
    rows = collective_costs(job)
    kind, phase = rows["kind"], rows["phase"]
    after_backward = phase.isin(_AFTER_BACKWARD)
    is_gather = kind == "all_gather"
    is_sharded = bool(job.features & {"fsdp1", "fsdp2"}) or zero_stage(job) == 3
    has_sharded_optimizer = "ZeRO" in layout(job)
    # If the step ends at the inner optimizer, or the gather is overlapped, it falls in the next forward pass.
    opens_step = (phase == Phase.FORWARD) & ("ddp" not in job.features)
    shares_updates = (kind.isin(("all_gather", "broadcast")) & after_backward) | (is_gather & opens_step)
    # DDP's gradients are in its buckets. Its settings do nothing for the script's own reductions.
    is_scripts_own = ~rows["in_bucket"] & after_backward & bool(rows["in_bucket"].any())
    # A later line overrules an earlier one.
    signs = {
        Purpose.GRADIENTS: kind.isin(REDUCTIONS)
        & ~is_scripts_own
        & ((phase != Phase.FORWARD) | rows["is_late_reduction"]),
        Purpose.UPDATED_PARAMETERS: shares_updates & has_sharded_optimizer,
        Purpose.SHARDED_PARAMETERS: is_gather & (~after_backward | (zero_stage(job) == 3)) & is_sharded,
        Purpose.TENSOR_PARALLEL: inside_layers(job) & ("TP" in layout(job)) & (zero_stage(job) != 3),
        Purpose.ALL_TO_ALL: kind == "all_to_all",
        Purpose.PIPELINE: rows["bubble"],
    }
    place = np.zeros(len(rows), int)
    for number, applies in enumerate(signs.values(), 1):
        place[applies.to_numpy(bool)] = number
    names = strings([purpose.name for purpose in (Purpose.OTHER, *signs)])
    return pd.Series(names[place], rows.index, dtype=object)


@once
def inside_layers(job: Job) -> "pd.Series[bool]":
    """Which collectives exchange activations or their gradients, so that the next operator needs the result.

    Those of the forward pass do, unless they serve an FSDP module. So do those that mirror them in backward.
    """
    rows = collective_costs(job)
    is_plain = (rows["module"] == "") & ~rows["bubble"] & ~rows["is_late_reduction"]
    in_forward = is_plain & (rows["phase"] == Phase.FORWARD)
    named = [dimension for dimension in rows["dimension"].unique() if is_tensor_parallel(dimension)]
    # A loss or a metric is reduced once in forward, and its group may well carry all the gradients.
    forward_count = in_forward.groupby(rows["group_id"]).transform("sum")
    in_backward = is_plain & (rows["phase"] == Phase.BACKWARD)
    mirrors = forward_count >= _LEAST_MIRRORED * in_backward.groupby(rows["group_id"]).transform("sum")
    return in_forward | (in_backward & (mirrors | rows["dimension"].isin(named)))
