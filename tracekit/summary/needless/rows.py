"""One file's needless work, as shares of its cells."""

from dataclasses import dataclass, field

import numpy as np

from tracekit.model.activity import Activity
from tracekit.model.arrays import group, is_among, pick, strings, sum_by
from tracekit.model.columns import Array, Columns
from tracekit.model.dataflow import Dataflow
from tracekit.model.segments import REFILL_OWNERS
from tracekit.model.sites import Site
from tracekit.model.terms import Cause
from tracekit.model.timed_calls import TimedCalls
from tracekit.summary.cells import Account
from tracekit.summary.needless.generation import uncached_generation
from tracekit.summary.needless.liveness import Liveness
from tracekit.summary.needless.padding import Padding, padded_work
from tracekit.summary.needless.repeated import repeated
from tracekit.summary.needless.unread_rows import unread_rows
from tracekit.summary.needless.unused import unused
from tracekit.summary.needless.waste import Waste, Wastes, Why

_SHORTEST_WORK_NS = 3000  # A kernel, or an operator on the CPU, takes about this long however small it is.


@dataclass(frozen=True)
class Origin:
    why: Why
    lines: tuple[Site, ...]  # that cause the work, the likeliest first
    detail: str


class NeedlessRows(Columns):
    cell: Array
    origin: Array  # of Origins
    share: Array  # of the cell's time. A cell's shares add up to at most 1.


@dataclass
class Needless:
    rows: NeedlessRows
    paddings: list[Padding] = field(default_factory=list)
    hashes: list[str] = field(default_factory=list)
    replicas: list[int] = field(default_factory=list)
    has_loader: bool = False
    data_lines: tuple[Site, ...] = ()  # those that build a DataLoader or, without one, set a seed
    switches: dict[str, Site] = field(default_factory=dict)  # the setup lines that are alone of their kind


def wastes(flow: Dataflow) -> tuple[list[Wastes], list[Padding]]:
    """The verdicts in layers. Each layer has only the part of an operator that those before it leave."""
    live = Liveness(flow)
    to_longest, to_none, paddings = padded_work(flow)
    left = np.ones(len(flow.operators))
    layers = []
    verdicts = [unused(flow, live), uncached_generation(flow), repeated(flow, live), unread_rows(flow, live)]
    for found in verdicts if _trains(flow) else [uncached_generation(flow)]:
        layers.append(_of_the_rest(found, left))
        left[list(found)] -= [waste.share for waste in layers[-1].values()]
    return [*layers, _of_the_rest(to_longest, left), _of_the_rest(to_none, left)], paddings


def _trains(flow: Dataflow) -> bool:
    """A loop that updates nothing is a benchmark, whose whole point is work that nothing reads."""
    parameters = {*flow.parameters, *flow.trained}
    return any(not parameters.isdisjoint(flow.storages(operator.writes)) for operator in flow.operators)


def _of_the_rest(found: Wastes, left: Array) -> Wastes:
    return {index: waste._replace(share=waste.share * float(left[index])) for index, waste in found.items()}


def needless(activity: Activity, account: Account, timed: TimedCalls) -> Needless:
    flow = timed.flow
    layers, paddings = wastes(flow)
    rows = NeedlessRows.concat([_rows(activity, account, flow, timed, layer) for layer in layers])
    switches = {kind: flow.site(lines[0]) for kind, lines in flow.setup_lines.items() if len(lines) == 1}
    return Needless(rows, paddings, flow.hashes, flow.replicas, flow.has_loader, _data_lines(flow), switches)


def _data_lines(flow: Dataflow) -> tuple[Site, ...]:
    """Of several lines that are found by their text, any may be the one. The line that ran leads then."""
    by_text = flow.setup_lines.get("loader" if flow.has_loader else "seed", [])
    ran = flow.setup_lines.get("takes_batches", [])
    if len(by_text) == 1 or not ran:
        return tuple(map(flow.site, dict.fromkeys([*by_text, *ran])))
    taker = flow.site(ran[0])
    built = {flow.site(line) for line in by_text} - {taker}
    return (taker, *sorted(built, key=lambda site: (site.file != taker.file, abs(site.line - taker.line))))


def _rows(
    activity: Activity, account: Account, flow: Dataflow, timed: TimedCalls, layer: Wastes
) -> NeedlessRows:
    origins: dict[Waste, int] = {}
    share, origin = np.zeros(len(flow.operators)), np.full(len(flow.operators), -1)
    share[list(layer)] = [waste.share for waste in layer.values()]
    origin[list(layer)] = [
        origins.setdefault(waste._replace(share=1), len(origins)) for waste in layer.values()
    ]

    work, segments, cells = activity.work, account.segments, account.cells
    launcher = timed.operator_at(work.launch)
    work_share, work_ns = pick(share, launcher, 0.0), work.end - work.start
    work_ns = np.where(work_share < 1, np.maximum(work_ns - _SHORTEST_WORK_NS, 0), work_ns) * work_share

    # The host is spared an operator that goes whole, and the Python between two of them.
    before, after = timed.operators_around(segments.start)
    spared = (pick(share, before, 0.0) == 1) & (pick(share, after, 0.0) == 1) & segments.host_time
    spared &= (segments.host_cause == Cause.HOST_DISPATCH) & is_among(segments.owner, REFILL_OWNERS)
    host_cell = account.cell_of_entry[account.host_entry]

    cell = np.concatenate([account.work_cell, host_cell])
    source = np.concatenate([pick(origin, launcher), pick(origin, after)])
    ns = np.concatenate([work_ns.astype(np.int64), segments.length * spared])
    whole_ns = np.concatenate([pick(cells.work_ns, account.work_cell, 0), pick(cells.host_ns, host_cell, 0)])
    kept = np.flatnonzero((ns > 0) & (whole_ns > 0))
    code, first = group(cell[kept], source[kept])
    described = [Origin(one.why, tuple(map(flow.site, one.lines)), one.detail) for one in origins]
    return NeedlessRows(
        cell=cell[kept][first],
        origin=strings(described)[source[kept][first]],
        share=np.minimum(sum_by(code, ns[kept], len(first)) / whole_ns[kept][first], 1),
    )
