"""Data-parallel ranks that train on the same batch. The step is no slower, so there is no saving."""

import re
from collections import defaultdict

from tracekit.findings.advice import needless as advice
from tracekit.findings.finding import Finding
from tracekit.job.account.needless import inspected
from tracekit.job.account.user_lines import LineTime
from tracekit.job.comm.collective_costs import SCALAR_BYTES, collective_costs
from tracekit.job.comm.groups import groups
from tracekit.job.job import Job
from tracekit.job.layout.layout import layout
from tracekit.model.terms import Phase
from tracekit.text import rank_list

_DATA_PARALLEL = {"DDP", "DP", "FSDP", "HSDP", "ZeRO"}
_DATA_DIMENSION = re.compile(r"(dp|ddp|data|data_parallel(_group)?|dp_replicate|dp_shard)\Z", re.IGNORECASE)
_MOST_LINES = 3


def find(job: Job) -> list[Finding]:
    own = inspected(job)
    # A batch that is the same in each step is made up, as in a benchmark.
    hashes = {
        rank: tuple(one.hashes) for rank, one in own.items() if all(one.hashes) and len(set(one.hashes)) > 1
    }
    if len(set(hashes.values())) == len(hashes):
        return []
    sharing = set()
    for peers in _data_parallel_peers(job):
        by_hash = defaultdict(list)
        for rank in peers & hashes.keys():
            by_hash[hashes[rank]].append(rank)
        sharing |= {tuple(sorted(ranks)) for ranks in by_hash.values() if len(ranks) > 1}
    if not sharing:
        return []
    ranks = sorted({rank for some in sharing for rank in some})
    first, wasted = own[ranks[0]], sum(len(some) - 1 for some in sharing)
    who = rank_list(min(sharing)) + (", and other data-parallel peers," if len(sharing) > 1 else "")
    return [
        Finding(
            kind="duplicate_data",
            ranks=ranks,
            title=f"{who[0].upper()}{who[1:]} train on the same batch, so the work of "
            f"{wasted} of {len(ranks)} ranks is wasted",
            evidence="They average their gradients, yet in both inspected steps their models were given "
            "inputs with the same hash. A fix leaves the step as long as it is, and trains on more data.",
            advice=(advice.SPLIT_THE_DATA if first.has_loader else advice.SEED_BY_RANK).for_job(job),
            sites=tuple(LineTime(site, 0) for site in first.data_lines[:_MOST_LINES]),
        )
    ]


def _data_parallel_peers(job: Job) -> set[frozenset[int]]:
    """Ranks that split a model or a sequence between them rightly share a batch."""
    kinds = layout(job).keys()
    if (collective_costs(job)["kind"] == "all_to_all").any() and "EP" not in kinds:
        return set()
    if replicas := {frozenset(one.replicas) for one in inspected(job).values() if one.replicas}:
        return set() if "TP" in kinds and replicas == {frozenset(job.ranks)} else replicas
    if kinds and kinds <= _DATA_PARALLEL and not _may_split_the_model(job):
        return {frozenset(job.ranks)}
    known = groups(job)
    named = zip(known["dimension"], known["members"], strict=True)
    return {frozenset(members) for name, members in named if _DATA_DIMENSION.match(name)}


def _may_split_the_model(job: Job) -> bool:
    """Plain `DP` is a guess from reductions after the forward pass, which split layers make too."""
    rows = collective_costs(job)
    sends_activations = (rows["phase"] == Phase.FORWARD) & ~(rows["size_bytes"] < SCALAR_BYTES)
    return "DP" in layout(job) and ("dtensor" in job.features or bool(sends_activations.any()))
