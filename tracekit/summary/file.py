"""All that is kept of one file."""

from dataclasses import dataclass

from tracekit.model.activity import Activity
from tracekit.model.arrays import group
from tracekit.model.columns import Array
from tracekit.model.terms import Mode
from tracekit.model.trace import ProcessGroup, TraceInfo
from tracekit.summary.allocations import DeviceMemory
from tracekit.summary.avoidable.all_kinds import avoidable_work
from tracekit.summary.avoidable.collectives import RedundantRows
from tracekit.summary.avoidable.recomputation import recomputing
from tracekit.summary.avoidable.rows import AvoidableRows
from tracekit.summary.cells import Account, CellNames, Cells, ExposedRows
from tracekit.summary.collectives import CollectiveRows, collective_rows
from tracekit.summary.copies import CopyRows, copy_rows
from tracekit.summary.debug_aids import DebugRows, debug_rows
from tracekit.summary.device import KernelKeys, KernelRuns, device_split, kernel_runs, stream_times
from tracekit.summary.features import features
from tracekit.summary.late_launches import LateLaunches, late_launches
from tracekit.summary.memory.inspected import inspected_memory
from tracekit.summary.memory.traced import step_peak_bytes
from tracekit.summary.microbatches import MicrobatchRows, microbatch_rows
from tracekit.summary.needless.rows import Needless, needless
from tracekit.summary.products import ProductRows, product_rows
from tracekit.summary.profiler_cost import ProfilerCost
from tracekit.summary.step_rows import StepRows, step_rows
from tracekit.summary.syncs import SyncRows, sync_rows


@dataclass
class Summary:
    info: TraceInfo
    mode: Mode
    step_source: str
    steps: StepRows
    device_ns: dict[str, int]
    devices: int
    cells: Cells
    cell_names: CellNames
    exposed: ExposedRows
    syncs: SyncRows
    late_launches: LateLaunches
    debug_aids: DebugRows
    profiler_cost: ProfilerCost
    kernel_keys: KernelKeys
    kernel_runs: KernelRuns
    streams: list[dict[str, int]]
    stream_pairs: list[dict[str, int]]
    collectives: CollectiveRows
    groups: dict[str, ProcessGroup]
    microbatches: MicrobatchRows
    collective_cell: Array  # of each of `collectives`; -1 outside the steps
    collective_ns: Array  # of each, its part of that cell's time
    copies: CopyRows
    products: ProductRows
    avoidable: AvoidableRows
    redundant: RedundantRows
    memory: list[DeviceMemory]  # of the inspected steps
    step_peak_bytes: dict[int, int]
    features: frozenset[str]
    needless: Needless | None  # None without inspected steps


def summarise(activity: Activity, account: Account) -> Summary:
    collectives, groups = collective_rows(activity)
    segments, keys, key = account.segments, account.kernel_keys, account.work_key
    streams, stream_pairs = stream_times(activity)
    recomputed = recomputing(activity)
    avoidable, redundant = avoidable_work(activity, account, collectives, recomputed)
    return Summary(
        info=activity.trace.info,
        mode=activity.mode,
        step_source=activity.step_source,
        steps=step_rows(activity, segments),
        device_ns=device_split(activity),
        devices=len(group(activity.trace.device.device)[1]),
        cells=account.cells,
        cell_names=account.names,
        exposed=account.exposed,
        syncs=sync_rows(activity, segments),
        late_launches=late_launches(activity, segments, key),
        debug_aids=debug_rows(activity),
        profiler_cost=account.profiler_cost,
        kernel_keys=keys,
        kernel_runs=kernel_runs(activity, key),
        streams=streams,
        stream_pairs=stream_pairs,
        collectives=collectives,
        groups=groups,
        microbatches=microbatch_rows(activity, collectives),
        collective_cell=account.work_cell[collectives.work],
        collective_ns=account.exposed_ns[collectives.work],
        copies=copy_rows(activity),
        products=product_rows(activity, account, recomputed),
        avoidable=avoidable,
        redundant=redundant,
        memory=inspected_memory(activity.dataflow) if activity.dataflow else [],
        step_peak_bytes=step_peak_bytes(activity),
        features=features(activity),
        needless=needless(activity, account, activity.timed_calls) if activity.timed_calls else None,
    )
