"""Gradient reductions that seem to belong to a forward pass."""

import pandas as pd

from tracekit.model.terms import Phase

REDUCTIONS = ("all_reduce", "reduce_scatter")


def late_reductions(rows: pd.DataFrame) -> "pd.Series[bool]":
    """Which rows of `collective_costs(job)` reduce a microbatch's last gradients.

    ZeRO empties its last bucket after autograd has returned, so with accumulation that falls in the next
    microbatch's forward phase. After the last microbatch the same reduction falls in the optimizer's phase,
    where no layer exchanges activations.
    """
    reduces = rows["kind"].isin(REDUCTIONS) & rows["size_bytes"].notna()
    before_update = reduces & (rows["phase"] == Phase.OPTIMIZER)
    alike = [rows["group_id"], rows["kind"], rows["size_bytes"].fillna(-1)]
    return reduces & (rows["phase"] == Phase.FORWARD) & before_update.groupby(alike).transform("any")
