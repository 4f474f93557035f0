"""One group moves the same bytes more slowly than its sibling groups."""

import numpy as np
import pandas as pd

from tracekit.findings.candidate import Candidate
from tracekit.findings.claims import transfers_of
from tracekit.findings.suspect import Suspect
from tracekit.job.comm.collective_costs import collective_costs
from tracekit.job.comm.matching.match import matching
from tracekit.job.counted_steps import weights
from tracekit.job.job import Job
from tracekit.text import duration, rank_list, size

_SAME_TRANSFER = ["kind", "size_bytes", "group_size", "dimension", "phase"]


def find(job: Job, cells: pd.DataFrame) -> list[Suspect]:
    if not job.complete or len(matching(job).groups) < 2:
        return []
    rows = collective_costs(job)
    weight = weights(job, rows["step_index"])
    timed = rows[rows["bus_gb_per_s"].notna() & (rows["group_id"] >= 0) & (weight > 0)]
    if timed["group_id"].nunique() < 2:
        return []
    slow = timed.join(_slow_groups(job, timed), on=[*_SAME_TRANSFER, "group_id"], how="inner")
    slow["extra_ns"] = slow["median_ns"] - slow["siblings_ns"]
    extra = Candidate(job, slow, "extra_ns")
    if not extra.exceeds_noise:
        return []
    slow["exposed_extra_ns"] = np.minimum(slow["extra_ns"], slow["exposed_transfer_ns"])
    factor = np.ones(len(rows))
    factor[slow.index] = slow["siblings_ns"] / slow["median_ns"]
    worst = slow.iloc[int(slow["extra_ns"].argmax())]
    slowdown = worst["median_ns"] / worst["siblings_ns"]
    bandwidth = slow["bus_gb_per_s"][slow["median_ns"] == worst["median_ns"]].median()
    ranks = sorted(set(slow["rank"].tolist()))
    return [
        extra.named(
            "slow_link",
            ranks=ranks,
            title=f"Transfers among {rank_list(ranks)} take {slowdown:.1f} times as long as in the other "
            "groups",
            evidence=f"Their {worst['kind']} of {size(worst['size_bytes'])} reaches a bus bandwidth of "
            f"{bandwidth:.3g} GB/s, against {bandwidth * slowdown:.3g} GB/s elsewhere. That adds "
            f"{duration(extra.worst_ns / 1000)} of transfer per step, not counting waits.",
            advice="See whether that group alone crosses nodes or switches. If not, check its links with "
            "`nvidia-smi topo -m`, see which transport NCCL chose with `NCCL_DEBUG=INFO`, and run nccl-tests "
            "on those ranks.",
            claim=transfers_of(job, cells, slow, "exposed_extra_ns"),
            sites=(),
            repair=lambda replay: replay.scaled_transfers(factor),
            named_ns=extra.worst_ns,
            why_more="the other ranks wait for several of these groups in turn",
        )
    ]


def _slow_groups(job: Job, timed: pd.DataFrame) -> pd.DataFrame:
    """For each transfer and group that is slow at it: its `median_ns`, and its siblings' as `siblings_ns`."""
    by_group = timed.groupby([*_SAME_TRANSFER, "group_id"])["transfer_ns"]
    groups = by_group.median().to_frame("median_ns")
    medians = groups.groupby(_SAME_TRANSFER)["median_ns"]
    groups["siblings_ns"] = medians.transform("quantile", 0.5, interpolation="lower")
    # Even the group's quick runs must be slow, or it is contention and not the link.
    always_slow = by_group.quantile(0.25) >= job.device.link_slowdown * groups["siblings_ns"]
    ran_more_than_once = by_group.size() > groups.index.get_level_values("group_size")
    return groups[always_slow & ran_more_than_once]
