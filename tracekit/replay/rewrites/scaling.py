"""`--data-parallel` and `--bandwidth`: the same collectives over more ranks, or over another link."""

import math
from dataclasses import replace

import numpy as np
import pandas as pd

from tracekit.job.comm.stages import peer_groups
from tracekit.job.counted_steps import job_steps
from tracekit.job.job import Job
from tracekit.job.peers.peers import own_times, peer_codes
from tracekit.model.columns import Array
from tracekit.model.terms import Cause, Mode, Phase
from tracekit.replay.cost_model import Costs
from tracekit.replay.rewrites.configuration import Configuration, DoesNotApply, Outlook
from tracekit.replay.rewrites.data_parallel import DataParallel, data_parallel, gather_rows
from tracekit.replay.rewrites.draft import Draft
from tracekit.replay.rewrites.repeats import bytes_per_pass
from tracekit.text import duration, plural, size

# The ends of the range. Neither can be read from one trace, so they are wide by choice.
_LATENCY_DOUBT = 2  # a new link's or a larger group's latency may be this many times more or less
_BANDWIDTH_LOST_PER_DOUBLING = 0.04  # of the bus bandwidth, with each doubling of the group
_GIVEN_BANDWIDTH_DOUBT = 0.1  # a job seldom reaches what nccl-tests does, as its kernels compete
_CPU_RANKS_PER_NODE = 8  # no device limits them, so a CPU job is taken to fill a node as a GPU job would
_DEVIATIONS = np.linspace(-8, 8, 801)  # no rank of a million lies further from its mean


def rescale(draft: Draft, wanted: Configuration) -> None:
    job, found = draft.job, data_parallel(draft.job)
    _check(draft, found, wanted)
    rows = found.growing if len(found.growing) else np.arange(len(draft.rows))
    growth = wanted.data_parallel / found.degree if wanted.data_parallel else 1.0
    recorded = draft.costs.take(rows)
    recorded.members = np.where(recorded.members > 0, recorded.members, max(found.degree, 2))
    new = _new_costs(recorded, growth, wanted.bandwidth, draft.outlook)
    draft.set_transfers(rows, _repriced(draft.transfer_ns[rows], recorded, new))
    draft.costs = draft.costs.take(
        np.arange(len(draft.rows))
    )  # a copy, since the job keeps the recorded ones
    for name, column in new.arrays().items():
        getattr(draft.costs, name)[rows] = column
    draft.notes.assumptions.append(_link_sentence(recorded, wanted, all_collectives=not len(found.growing)))
    if not wanted.data_parallel:
        return
    draft.notes.batch_ratio = growth
    where = ", and a core of its own" if job.mode == Mode.CPU else ""
    draft.notes.assumptions.append(f"Each of the {wanted.data_parallel:,} replicas has today's batch{where}.")
    if growth != 1:
        _wait_for_the_slowest(draft, growth)
        if found.shards_optimizer:
            _shard_further(draft, found.degree, wanted.data_parallel)


def _check(draft: Draft, found: DataParallel, wanted: Configuration) -> None:
    job, replicas = draft.job, wanted.data_parallel
    if not len(draft.rows) or (replicas and not len(found.growing)):
        raise DoesNotApply(
            f"{'--data-parallel' if replicas else '--bandwidth'} scales the collectives that reduce "
            "gradients, and the traces have none. Record the job on at least two data-parallel ranks."
        )
    if replicas and not found.degree:
        raise DoesNotApply(
            "--data-parallel needs the size of the data-parallel group, which these traces do not give. "
            "Record all ranks with `tracekit collect`."
        )
    if replicas and replicas % found.shard_size:
        raise DoesNotApply(
            f"This job shards each replica over {found.shard_size} ranks (HSDP), so --data-parallel must "
            f"be a multiple of {found.shard_size}."
        )
    rows = found.growing if len(found.growing) else np.arange(len(draft.rows))
    transfer_ns, has_size = draft.transfer_ns[rows], ~np.isnan(draft.costs.bytes[rows])
    if wanted.bandwidth and transfer_ns[has_size].sum() <= transfer_ns[~has_size].sum():
        raise DoesNotApply(
            "--bandwidth needs the sizes of the collectives, which these traces do not give. Record with "
            "`tracekit collect`, or use --comm-speedup."
        )
    if replicas and replicas > found.degree and not wanted.bandwidth:
        ranks = (job.world_size or len(job.ranks)) * replicas // found.degree
        if not _stays_on_known_links(job, draft.rows.iloc[found.growing], ranks):
            raise DoesNotApply(
                f"--data-parallel {replicas} takes {ranks:,} ranks, so its collectives would cross between "
                "nodes, and the traces show no such link. Give its bus bandwidth with --bandwidth GB_PER_S: "
                "the `busbw` that all_reduce_perf of nccl-tests reports for large sizes on two or more nodes."
            )


def _stays_on_known_links(job: Job, rows: pd.DataFrame, ranks: int) -> bool:
    """Whether so many ranks fit on one node, or the recorded groups already cross between nodes."""
    infos = [file.summary.info for file in job.files]
    host = pd.Series([info.host for info in infos])
    gpus_listed = max(len(info.devices) for info in infos)
    ranks_on_a_host = pd.Series(job.rank)[host != ""].groupby(host).nunique().to_numpy().max(initial=0)
    room = _CPU_RANKS_PER_NODE if job.mode == Mode.CPU else gpus_listed
    if ranks <= max(room, ranks_on_a_host):
        return True
    hosts_in_group = pd.Series(host.to_numpy()[rows["file"]]).groupby(rows["group_id"].to_numpy()).nunique()
    # A process that sees one GPU may have had the node's others hidden from it.
    larger_than_a_node = gpus_listed > 1 and rows["group_size"].max() > gpus_listed
    return bool(hosts_in_group.max() > 1 or larger_than_a_node)


def _new_costs(recorded: Costs, growth: float, bandwidth: float | None, outlook: Outlook) -> Costs:
    members = np.maximum(np.rint(recorded.members * growth), 1).astype(np.int64)
    new = replace(recorded, members=members)
    doubt = outlook.pick(-1, 0, 1)
    if growth != 1:
        doublings = abs(math.log2(growth))
        new.hop_ns = recorded.hop_ns * _LATENCY_DOUBT ** (doubt * min(doublings / 2, 1))
        new.ns_per_byte = recorded.ns_per_byte * (1 + _BANDWIDTH_LOST_PER_DOUBLING) ** (doubt * doublings)
    if bandwidth:  # 1 GB/s is one byte per nanosecond
        new.ns_per_byte = np.full(len(new), (1 + outlook.pick(0, 0, _GIVEN_BANDWIDTH_DOUBT)) / bandwidth)
    return new


def _repriced(transfer_ns: Array, recorded: Costs, new: Costs) -> Array:
    """What the model leaves of each recorded time is noise. That is kept, and shrinks but does not grow."""
    modelled_ns = np.maximum(recorded.time_ns, 1)
    noise_ns = transfer_ns - modelled_ns
    with_size = new.time_ns + noise_ns * np.minimum(new.time_ns / modelled_ns, 1)
    # Without a size, all beyond the latency is taken to be bytes.
    share_ratio = (1 - 1 / new.members) / (1 - 1 / np.maximum(recorded.members, 2))
    latency_ns = np.minimum(recorded.latency_ns, transfer_ns)
    latency_ratio = new.latency_ns / np.maximum(recorded.latency_ns, 1)
    without_size = latency_ns * latency_ratio + (transfer_ns - latency_ns) * share_ratio
    return np.asarray(np.where(np.isnan(with_size), without_size, np.maximum(with_size, 0)))


def _link_sentence(recorded: Costs, wanted: Configuration, *, all_collectives: bool) -> str:
    which = "All collectives" if all_collectives else "Data-parallel collectives"
    hop = f"a latency of {duration(float(np.median(recorded.hop_ns)) / 1000)} per hop"
    ns_per_byte = pd.Series(recorded.ns_per_byte).median()
    fitted = f"{1 / ns_per_byte:.3g} GB/s" if ns_per_byte > 0 else ""
    if wanted.bandwidth:
        instead = f" in place of the {fitted} fitted to this run" if fitted else ""
        return f"{which} get a bus bandwidth of {wanted.bandwidth:g} GB/s{instead}, and {hop}."
    return f"{which} keep the bus bandwidth of this run{f' ({fitted})' if fitted else ''}, and {hop}."


def _wait_for_the_slowest(draft: Draft, growth: float) -> None:
    """The slowest of more ranks is slower. Each recorded rank stands for `growth` that vary as it does."""
    job, steps = draft.job, job_steps(draft.job)
    counted = steps["counted"].to_numpy()
    own_ns = pd.Series(own_times(job).sum(axis=1), dtype=float)[counted]
    stage, file = peer_groups(job)[steps["file"]][counted], steps["file"][counted]
    # What all peers share in a step makes nobody wait, and a rank's own mean does not vary.
    beside_peers = own_ns - own_ns.groupby(peer_codes(job)[counted]).transform("mean")
    noise_ns = beside_peers - beside_peers.groupby(file).transform("mean")

    factor = np.ones(len(steps) + 1)  # for each step index, and for -1
    added_ns = []
    for code in np.unique(stage):
        own = stage == code
        rank_means = beside_peers[own].groupby(file[own]).mean().to_numpy()
        step_count = own.sum() / len(rank_means)
        freedom = (len(rank_means) - 1) * (step_count - 1)
        if freedom <= 0:
            continue
        deviation_ns = math.sqrt((noise_ns[own] ** 2).sum() / freedom)
        extra_ns = _slowest(rank_means, deviation_ns, growth) - _slowest(rank_means, deviation_ns, 1)
        added_ns.append(extra_ns)
        of_stage = np.flatnonzero(peer_groups(job)[steps["file"]] == code)
        factor[of_stage] = 1 + draft.outlook.pick(0.5, 1, 2) * extra_ns / max(own_ns[own].mean(), 1)
    if not added_ns:
        draft.notes.assumptions.append(
            "More ranks wait no longer for their slowest: that takes two ranks and two steps to estimate."
        )
        return
    label = draft.parts.label
    is_own_work = np.isin(draft.labels.cause, (Cause.COMPUTE, Cause.HOST_DISPATCH, Cause.DATA_LOADING))
    draft.scale(np.where(is_own_work, factor[draft.labels.step], 1)[label])
    wait = duration(abs(float(np.mean(added_ns))) / 1000)
    draft.notes.assumptions.append(
        f"The ranks vary from step to step as the recorded ones do, so the slowest is {wait} "
        f"{'later' if growth > 1 else 'earlier'}. No new rank is faulty."
    )


def _slowest(means: Array, deviation: float, growth: float) -> float:
    """The expected largest of normal variables: `growth` of them around each of `means`."""
    deviation = max(deviation, 1.0)
    times = means.max() + deviation * _DEVIATIONS
    normal = np.array([0.5 * math.erfc(-x / math.sqrt(2)) for x in _DEVIATIONS])
    done = np.interp((times - means[:, None]) / deviation, _DEVIATIONS, normal)  # by rank and time
    all_done = np.exp(growth * np.log(done).sum(axis=0))
    return float(times[-1] - all_done.sum() * (times[1] - times[0]))


def _shard_further(draft: Draft, shards: int, new_shards: int) -> None:
    labels = draft.labels
    updates = (labels.cause == Cause.COMPUTE) & (labels.phase == Phase.OPTIMIZER) & (labels.step >= 0)
    ideal = shards / new_shards
    factor = draft.outlook.pick(min(ideal, 1), ideal, max(ideal, 1))
    draft.scale(np.where(updates, factor, 1)[draft.parts.label])
    draft.notes.assumptions.append("The optimizer's compute is in proportion to the size of a rank's shard.")
    shards_model = len(gather_rows(draft.job)) > 0 or draft.job.noted("layout").get("zero_stage") == 3
    draft.notes.demand = replace(
        draft.notes.demand, state_scale=ideal, model_scale=ideal if shards_model else 1
    )
    model_bytes = bytes_per_pass(draft, gather_rows(draft.job))
    if model_bytes > 0:
        draft.notes.memory.append(
            f"With {plural(new_shards, 'shard')}, a rank holds {size(model_bytes / new_shards)} of "
            f"parameters in place of {size(model_bytes / shards)}; its gradients and optimizer state change "
            "in the same ratio."
        )
