"""What did each collective cost: hidden or exposed, waiting or moving data, and how fast?"""

import numpy as np
import pandas as pd

from tracekit.job.comm.collective_costs import collective_costs
from tracekit.job.comm.groups import DIMENSION_MEANING, GROUP_MEANING
from tracekit.job.counted_steps import job_steps, per_step, weights
from tracekit.job.job import Job
from tracekit.model.arrays import first_rows, group, pick
from tracekit.model.columns import Array
from tracekit.model.table import Table
from tracekit.model.terms import Phase
from tracekit.summary.exposure import UNAVOIDABLE

_NEEDS = "The traces hold no communication."
_KIND = "`all_reduce`, `all_gather`, `send`, ...; `exchange` is a SendRecv kernel of unknown purpose."
_MODULE = "The FSDP module or the DDP bucket that it serves."
_SIZE = "The size of the whole buffer, where it is known."
_BUS = (
    "Bus bandwidth as nccl-tests define it, in 1e9 bytes per second; for an uneven all-to-all, that of the "
    "busiest member. It is empty unless the size is known and all members are matched."
)

COLLECTIVES = Table(
    "collectives",
    "Every collective, send and receive launched inside the recording.",
    {
        "rank": "The rank.",
        "window": "The profiling window.",
        "step": "The step that launched it.",
        "kind": _KIND,
        "group": GROUP_MEANING,
        "dimension": DIMENSION_MEANING,
        "phase": "The phase that launched it.",
        "module": _MODULE,
        "size_bytes": _SIZE,
        "algorithm": "The algorithm in the kernel's name. NCCL reuses kernels, so it may have run another.",
        "instance": "A number that all members of one collective share; empty if it is unmatched.",
        "start_us": "Its start on the window's common clock.",
        "duration_us": "How long it ran on this rank.",
        "wait_us": "The part before the last recorded member started.",
        "transfer_us": "The part after the last recorded member started.",
        "exposed_us": "The part during which no compute ran.",
        "hidden_us": "The part that overlapped with compute.",
        "exposure": "`first_all_gather` and `last_reduction` have nothing to hide behind; "
        "`behind_compute` was held up by unrelated work.",
        "waited_for": "The last rank to arrive, if this one waited for it.",
        "bus_gb_per_s": _BUS,
    },
    _NEEDS,
)
COMMUNICATION = Table(
    "communication",
    "The counted steps' collectives by kind, group and size. Times are means per member and step. "
    "Collectives that run at once each count that time, so a sum can exceed the step.",
    {
        "kind": _KIND,
        "group": GROUP_MEANING,
        "dimension": DIMENSION_MEANING,
        "group_size": "How many ranks the group has, where that is known.",
        "size_bytes": _SIZE,
        "algorithm": "The algorithm in the kernel's name.",
        "calls": "Calls per step.",
        "duration_us": "The time that these calls ran.",
        "wait_us": "The part of it spent waiting for the last member.",
        "transfer_us": "The part of it after the last member started.",
        "exposed_us": "The part of it during which no compute ran.",
        "algorithm_gb_per_s": "The median of the size over the time from the last member's arrival to the "
        "last member's end, in 1e9 bytes per second.",
        "bus_gb_per_s": _BUS,
    },
    _NEEDS,
)
OVERLAP = Table(
    "overlap",
    "Hidden and exposed communication by module and phase, as means per counted step.",
    {
        "rank": "The rank.",
        "phase": "The phase that launched it.",
        "module": _MODULE,
        "kind": _KIND,
        "calls": "Calls per step.",
        "hidden_us": "The time that overlapped with compute.",
        "exposed_us": "The time during which no compute ran. Collectives that run at once each count it.",
        "unavoidable_us": "The exposed time in the first all-gather or the last reduction of a pass.",
    },
    _NEEDS,
)


def collectives(job: Job) -> pd.DataFrame:
    rows = collective_costs(job)
    step_is_chosen = job_steps(job)["chosen"].to_numpy()
    chosen = pick(step_is_chosen, rows["step_index"].to_numpy(), missing=job.chosen_steps is None)
    rows = rows[rows["launched"] & chosen]

    def optional(values: Array, index: Array) -> "pd.api.extensions.ExtensionArray":
        """`values[index]`, empty where the index is -1."""
        return pd.arrays.IntegerArray(pick(values.astype(np.int64), index), index < 0)

    instance = rows["instance"].to_numpy()
    return COLLECTIVES.frame(
        rows.assign(
            step=optional(job_steps(job)["step"].to_numpy(), rows["step_index"].to_numpy()),
            phase=Phase.spell(rows["phase"].to_numpy()),
            instance=pd.arrays.IntegerArray(instance.astype(np.int64), instance < 0),
            waited_for=optional(job.rank, rows["last_file"].to_numpy()),
            start_ns=rows["aligned_end"] - rows["duration_ns"],
        )
    )


def communication(job: Job) -> pd.DataFrame:
    rows = job.shown(collective_costs(job))
    weight = weights(job, rows["step_index"])
    counted = np.flatnonzero(weight)
    keys = ["kind", "group", "dimension", "group_size", "size_bytes", "algorithm"]
    alike, first = group(*(rows[key].to_numpy()[counted] for key in keys))
    members = np.bincount(alike[first_rows(alike, rows["rank"].to_numpy()[counted])])
    weight = weight[counted] / members[alike]
    result = rows[keys].take(counted[first]).reset_index(drop=True).assign(calls=np.bincount(alike, weight))
    for name in ("duration_ns", "wait_ns", "transfer_ns", "exposed_ns"):
        result[name] = np.bincount(alike, weight * rows[name].to_numpy()[counted])
    result = result.join(rows[["algorithm_gb_per_s", "bus_gb_per_s"]].take(counted).groupby(alike).median())
    result["group_size"] = result["group_size"].where(result["group_size"] > 0).astype("Int64")
    return COMMUNICATION.frame(result.sort_values("duration_ns", ascending=False, kind="stable"))


def overlap(job: Job) -> pd.DataFrame:
    rows = collective_costs(job)
    unavoidable_ns = rows["exposed_ns"].where(rows["exposure"].isin(UNAVOIDABLE), 0)
    means = per_step(
        job,
        rows.assign(calls=1, unavoidable_ns=unavoidable_ns),
        by=["rank", "phase", "module", "kind"],
        values=["calls", "hidden_ns", "exposed_ns", "unavoidable_ns"],
    )
    means["phase"] = Phase.spell(means["phase"].to_numpy())
    return OVERLAP.frame(means.sort_values("rank", kind="stable"))


def collective_totals(job: Job) -> pd.DataFrame:
    """Each rank's sums over all collectives that were launched inside the recording."""
    rows = collectives(job)
    matched = rows["instance"].notna()
    values = rows[["wait_us", "transfer_us"]].astype(float).assign(matched=matched, unmatched=~matched)
    totals = values.groupby(rows["rank"]).sum().reindex(job.ranks, fill_value=0)
    return totals[["matched", "unmatched", "wait_us", "transfer_us"]]
