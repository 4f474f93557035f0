"""Many collectives so small that their time is latency and launch cost, not bandwidth."""

import numpy as np
import pandas as pd

from tracekit.findings import advice
from tracekit.findings.candidate import Candidate, worst_first
from tracekit.findings.claims import caused_by, part_of, removed, transfers_of
from tracekit.findings.finding import Basis
from tracekit.findings.rules.cpu_contention import off_core
from tracekit.findings.suspect import Settings, Suspect
from tracekit.findings.wording import of_step
from tracekit.job.account.cpu_use import time_off_core
from tracekit.job.account.user_lines import with_collective_lines
from tracekit.job.comm.collective_costs import collective_costs
from tracekit.job.counted_steps import per_rank, weights
from tracekit.job.job import Job
from tracekit.model.arrays import first_rows
from tracekit.model.frames import passing
from tracekit.model.terms import Cause, Mode, Owner, Phase
from tracekit.model.vocabulary.spans import is_c10d_call
from tracekit.replay.simulate import Edit, Replay
from tracekit.text import duration, size

_SMALL_BYTES = 512 * 1024  # NVLink moves this in a few microseconds, less than a collective's latency
_SHORT_NS = 100_000  # stands in for the size where none is recorded
_MANY = 20  # per step; a loss, a norm and a few metrics stay below this


def find(job: Job, cells: pd.DataFrame) -> list[Suspect]:
    rows = collective_costs(job)
    is_short = rows["size_bytes"].isna() & (rows["transfer_ns"] <= _SHORT_NS)
    is_small = ((rows["size_bytes"] <= _SMALL_BYTES) | is_short) & ~rows["direct"]
    is_small &= rows["phase"] != Phase.CHECKPOINT  # those are part of the save
    counted = rows[is_small & (weights(job, rows["step_index"]) > 0)]
    calls_by_rank = per_rank(job, counted.assign(calls=1), "calls")
    if (calls := calls_by_rank.max()) < _MANY:
        return []
    small = Candidate(job, with_collective_lines(job, counted))
    exposed_ns = small.by_rank[calls_by_rank > 0].mean()
    on_host = _on_host(job, cells, small.cells, share_of_small=is_small[rows["step_index"] >= 0].mean())
    evidence = f"{_typical(counted)} At that size the time goes to latency, and not to moving data."
    fix = advice.for_small_collectives(job, small.cells)
    # Buckets of one size cannot show their latency, so a replay that finds no gain does not clear them.
    resized = advice.settings_for(job, advice.Purpose.GRADIENTS) if advice.are_buckets(counted) else None

    def one_in_place_of_all(replay: Replay) -> Edit:
        return replay.scaled_transfers(np.where(is_small, 1 / calls, 1)) * removed(replay, on_host)

    return [
        small.named(
            "small_collectives",
            ranks=worst_first(calls_by_rank),
            title=f"{calls:,.0f} small collectives keep the device from computing for "
            f"{of_step(job, exposed_ns)}",
            evidence=evidence,
            advice=fix,
            bound_ns=small.worst_ns + per_rank(job, on_host, "time_ns").max(),
            claim=pd.concat([transfers_of(job, cells, counted, "time_ns"), on_host]),
            repair=one_in_place_of_all,
            basis=Basis.BOUND,
            named_ns=exposed_ns,
            why_more="the CPU also spends time launching each of them",
            settings=None if resized is None else Settings(resized, evidence, exposed_ns, otherwise=fix),
        )
    ]


def _on_host(job: Job, cells: pd.DataFrame, small: pd.DataFrame, share_of_small: float) -> pd.DataFrame:
    """What they cost the host: their launches, and the loop or the hooks that make them."""
    host = caused_by(cells, Cause.HOST_DISPATCH)
    lines = small["line"].to_numpy()[small["module"] == ""]
    own_lines = set(lines[first_rows(lines)])
    in_own_loop = host["side_work"] & passing(host["line"], own_lines.__contains__)
    launches = passing(host["site"], lambda site: not site.is_python and is_c10d_call(site.name))
    hooks = (host["owner"] == Owner.FSDP) & advice.are_shards(job, small)  # Fewer groups run fewer hooks.
    part = part_of(host, np.where(in_own_loop, 1, share_of_small * (launches | hooks)))
    if job.mode != Mode.CPU:
        return part
    # For each of them, gloo's threads take the training thread's core.
    lost_ns = share_of_small * time_off_core(job)["lost_ns"].to_numpy()
    return pd.concat([part, off_core(job, cells.drop(part.index), lost_ns)])


def _typical(small: pd.DataFrame) -> str:
    kind, size_bytes = small["kind"].mode().iloc[0], small["size_bytes"].median()
    if np.isfinite(size_bytes):
        return f"Most are {kind}, and the median size is {size(size_bytes)}."
    return f"Most are {kind}, and the median one lasts {duration(small['transfer_ns'].median() / 1000)}."
