"""Many collectives so small that their time is latency and launch cost, not bandwidth."""

import numpy as np
import pandas as pd

from tracekit.findings import advice
from tracekit.findings.host_time import python_ns_at
from tracekit.findings.suspect import Basis, Settings, Suspect, of_step, worst_first
from tracekit.job.account.cpu_use import time_off_core
from tracekit.job.account.ledger import mean_ns
from tracekit.job.account.places import with_places
from tracekit.job.account.user_lines import costliest_lines, with_collective_lines
from tracekit.job.comm.collective_costs import collective_costs
from tracekit.job.counted_steps import per_rank, per_step, weights
from tracekit.job.job import Job
from tracekit.model.terms import Cause, Mode, Owner, Phase
from tracekit.replay.edits import caused_by, owned_by
from tracekit.replay.simulate import Edit, Replay
from tracekit.text import duration, size

_SMALL_BYTES = 512 * 1024  # NVLink moves this in a few microseconds, less than a collective's latency
_SHORT_NS = 100_000  # stands in for the size where none is recorded
_MANY = 20  # per step; a loss, a norm and a few metrics stay below this


def find(job: Job) -> list[Suspect]:
    rows = collective_costs(job)
    is_short = rows["size_bytes"].isna() & (rows["transfer_ns"] <= _SHORT_NS)
    is_small = ((rows["size_bytes"] <= _SMALL_BYTES) | is_short) & ~rows["direct"]
    is_small &= rows["phase"] != Phase.CHECKPOINT  # those are part of the save
    by_rank = per_step(job, rows[is_small].assign(calls=1), ["rank"], ["calls", "exposed_ns"]).set_index(
        "rank"
    )
    if not len(by_rank) or by_rank["calls"].max() < _MANY:
        return []
    counted = rows[is_small & (weights(job, rows["step_index"]) > 0)]
    calls, exposed_ns = by_rank["calls"].max(), by_rank["exposed_ns"].mean()
    share_of_large = 1 - is_small[rows["step_index"] >= 0].mean()

    def one_in_place_of_all(replay: Replay) -> Edit:
        launching = replay.labels.communicates & caused_by(replay, Cause.HOST_DISPATCH)
        transfers = replay.scaled_transfers(np.where(is_small, 1 / calls, 1))
        if advice.are_shards(job, counted):  # Fewer groups also run fewer hooks.
            launching |= owned_by(replay, Owner.FSDP)
        return transfers * replay.scaled(launching, share_of_large)

    evidence = f"{_typical(counted)} At that size the time goes to latency, and not to moving data."
    with_lines = with_collective_lines(job, counted)
    fix = advice.for_small_collectives(job, with_lines, advice.inside_layers(rows)[counted.index])
    own_loop = with_places(job, with_lines[with_lines["module"] == ""])
    own_loop_ns = python_ns_at(job, own_loop["line"][own_loop["side_work"]])
    side_effects_ns = own_loop_ns + _side_effects_ns(job, counted, share_of_small=1 - share_of_large)
    settings = None
    if advice.are_buckets(counted):
        # Buckets of one size cannot show their latency, so a replay that finds no gain does not clear them.
        settings = Settings(
            advice.settings_for(job, advice.Purpose.GRADIENTS),
            evidence,
            ceiling_ns=exposed_ns,
            otherwise=fix,
        )
    return [
        Suspect(
            kind="small_collectives",
            ranks=worst_first(by_rank["calls"]),
            title=f"{calls:,.0f} small collectives keep the device from computing for "
            f"{of_step(job, exposed_ns)}",
            evidence=evidence,
            advice=fix,
            sites=costliest_lines(job, with_lines, "exposed_ns"),
            bound_ns=by_rank["exposed_ns"].max() + mean_ns(job, Cause.HOST_DISPATCH) + side_effects_ns,
            repair=one_in_place_of_all,
            beyond_repair_ns=side_effects_ns,
            basis=Basis.BOUND,
            named_ns=exposed_ns,
            why_more="the CPU also spends time launching each of them",
            settings=settings,
            symptoms=("host_bound",) if own_loop_ns or advice.are_shards(job, counted) else (),
        )
    ]


def _side_effects_ns(job: Job, small: pd.DataFrame, share_of_small: float) -> float:
    """What else they cost on the CPU. gloo's threads take the training thread's core for each of them, and
    the ranks wait for each other at each.
    """
    if job.mode != Mode.CPU:
        return 0.0
    off_core_ns = per_rank(job, time_off_core(job), "lost_ns").mean()
    waiting_ns = per_rank(job, small, "lost_ns").mean()
    return float(share_of_small * off_core_ns + waiting_ns)


def _typical(small: pd.DataFrame) -> str:
    kind, size_bytes = small["kind"].mode().iloc[0], small["size_bytes"].median()
    if np.isfinite(size_bytes):
        return f"Most are {kind}, and the median size is {size(size_bytes)}."
    return f"Most are {kind}, and the median one lasts {duration(small['transfer_ns'].median() / 1000)}."
