"""What a collective costs: a latency and a bandwidth for each group, fitted to the run's own collectives.

    time = hops * latency + bytes on the wire / bandwidth

The bytes on the wire are those of nccl-tests, so the bandwidth is a bus bandwidth, which does not depend on
the number of members.
"""

from typing import NamedTuple

import numpy as np
import pandas as pd

from tracekit.job.comm.collective_costs import bus_factor, collective_costs
from tracekit.job.job import Job, once
from tracekit.model.arrays import codes_of
from tracekit.model.columns import Array, Columns
from tracekit.model.terms import Mode


class _Link(NamedTuple):
    hop_ns: float
    ns_per_byte: float


# What is assumed where a group's collectives are all of one size, and so cannot tell latency from bytes.
# NCCL's tuner reckons with 1 to 14 us per hop, by protocol and link. Between two local ranks, a tiny gloo
# all-reduce takes 0.3 ms, and a large one reaches about 1 GB/s.
_USUAL_GPU_LINK = _Link(hop_ns=3_000, ns_per_byte=1 / 100)
_USUAL_GLOO_LINK = _Link(hop_ns=150_000, ns_per_byte=1)
_SMALL_BYTES = (
    64 * 1024
)  # on the usual links, the bytes of such a message take a tenth to a fifth of its time
_FITTED_LATENCY_DOUBT = 2  # a fitted latency may be this many times too low
_GUESSED_LATENCY_DOUBT = 10  # and the usual one this many, as over Ethernet without RDMA
_SIZES_APART = 2  # sizes closer than this ratio differ in time by less than the noise


class Costs(Columns):
    """For each row of `waits(job)`: the collective, and what was fitted for its group."""

    kind: Array  # as it goes over the wire
    members: Array  # 0 where unknown
    bytes: Array  # of the whole buffer; NaN where unknown
    alone_ns: Array  # its transfer time, had it had the link to itself
    hop_ns: Array
    most_hop_ns: Array  # what the latency could be, for all that the run's collectives show
    ns_per_byte: Array  # NaN where no size is known
    by_tree: Array  # whether the backend may run it over a tree, as NCCL does all-reduce

    @property
    def hops(self) -> Array:
        """How many times in a row data passes from one member to the next."""
        members = np.maximum(self.members, 1)
        # A tree is climbed and descended, and each of its levels costs about two hops of a ring.
        ring, tree = members - 1, 2 * np.ceil(np.log2(members))
        one_way = np.where(self.by_tree, np.minimum(ring, tree), ring)
        return np.where(self.kind == "all_reduce", 2 * one_way, one_way)

    @property
    def wire_bytes(self) -> Array:
        return np.asarray(self.bytes * bus_factor(self.kind, np.maximum(self.members, 1)))

    @property
    def latency_ns(self) -> Array:
        return np.asarray(self.hops * self.hop_ns)

    @property
    def time_ns(self) -> Array:
        return np.asarray(self.latency_ns + self.wire_bytes * self.ns_per_byte)


@once
def costs(job: Job) -> Costs:
    rows, on_cpu = collective_costs(job), job.mode == Mode.CPU
    kind = rows["kind"].to_numpy()
    if on_cpu:  # gloo runs a reduce-scatter as an all-reduce
        kind = np.where(kind == "reduce_scatter", "all_reduce", kind)
    direct = rows["direct"].to_numpy()
    link = codes_of(np.where(direct, -2, rows["group_id"]))  # all sends and receives count as one link
    result = Costs(
        kind=kind,
        members=rows["group_size"].to_numpy(),
        bytes=rows["size_bytes"].to_numpy(),
        alone_ns=_shared_out(rows) if on_cpu else rows["transfer_ns"].to_numpy(float),
        hop_ns=np.zeros(len(rows)),
        most_hop_ns=np.zeros(len(rows)),
        ns_per_byte=np.zeros(len(rows)),
        by_tree=(kind == "all_reduce") & (not on_cpu),
    )
    usual = _USUAL_GLOO_LINK if on_cpu else _USUAL_GPU_LINK
    samples = pd.DataFrame({"hops": result.hops, "bytes": result.wire_bytes, "ns": result.alone_ns})
    usable = (rows["step_index"] >= 0).to_numpy() & (result.hops > 0) & (result.alone_ns > 0)
    for positions in samples.groupby(link).indices.values():
        own = np.asarray(positions)
        typical = samples.take(own[usable[own]]).groupby(["hops", "bytes"], as_index=False).median()
        fit = _fit(typical, usual)
        result.hop_ns[own], result.most_hop_ns[own] = fit.hop_ns, fit.most_hop_ns
        result.ns_per_byte[own] = fit.ns_per_byte
    return result


class _Fit(NamedTuple):
    hop_ns: float
    most_hop_ns: float
    ns_per_byte: float


def _fit(typical: pd.DataFrame, usual: _Link) -> _Fit:
    """The time per hop and per byte that best give the typical time of each size of collective."""
    if not len(typical):
        return _Fit(usual.hop_ns, _GUESSED_LATENCY_DOUBT * usual.hop_ns, ns_per_byte=np.nan)
    hops, size, time = (typical[name].to_numpy(float) for name in ("hops", "bytes", "ns"))
    if size.max() > _SMALL_BYTES and size.max() >= _SIZES_APART * size.min():
        # Dividing by the time makes the errors relative, so that small collectives set the latency.
        terms = np.column_stack([hops, size]) / time[:, None]
        hop_ns, ns_per_byte = np.linalg.lstsq(terms, np.ones(len(time)), rcond=None)[0]
        if hop_ns > 0 and ns_per_byte > 0:
            return _Fit(hop_ns, _FITTED_LATENCY_DOUBT * hop_ns, ns_per_byte)
    # Small collectives show the latency and large ones the bandwidth. The other is taken to be the usual one.
    if size.max() <= _SMALL_BYTES:
        hop_ns = float(np.median(np.maximum(time - size * usual.ns_per_byte, 0) / hops))
        return _Fit(hop_ns, hop_ns, usual.ns_per_byte)
    quickest_hop_ns = (time / hops).min()
    hop_ns = min(usual.hop_ns, quickest_hop_ns / 2)
    most_hop_ns = min(_GUESSED_LATENCY_DOUBT * usual.hop_ns, quickest_hop_ns)
    return _Fit(hop_ns, most_hop_ns, ns_per_byte=(time - hops * hop_ns).sum() / size.sum())


def _shared_out(rows: pd.DataFrame) -> Array:
    """Each transfer's share of its time. gloo runs two collectives of a group at once, over one link."""
    end, transfer = rows["end"].to_numpy(), rows["transfer_ns"].to_numpy()
    link = codes_of(rows["file"].to_numpy(), rows["group_id"].to_numpy())
    # The starts and ends of each link in order of time. Between two links, nothing runs.
    times, change = np.concatenate([end - transfer, end]), np.repeat([1, -1], len(rows))
    in_order = np.lexsort((times, np.tile(link, 2)))
    running = np.cumsum(change[in_order])[:-1]
    share = np.where(running > 0, np.diff(times[in_order]) / np.maximum(running, 1), 0)
    served = np.zeros(len(times))  # what one transfer that ran throughout would have had by each time
    served[in_order[1:]] = np.cumsum(share)
    own_ns = pd.Series(served[len(rows) :] - served[: len(rows)])
    # Members end in different orders. Each would wait for the other's longer share, so they take the mean.
    shared = (own_ns < transfer - 1).groupby(rows["instance"]).transform("any") & rows["matched"]
    own_ns = own_ns.mask(shared, own_ns.groupby(rows["instance"]).transform("mean"))
    return np.where(rows["direct"], transfer, own_ns)
