"""All that is kept of one file."""

from dataclasses import dataclass

import numpy as np

from tracekit.analysis.summary.collectives import CollectiveRows, collective_rows
from tracekit.analysis.summary.device import (
    KernelKeys,
    KernelRuns,
    device_split,
    kernel_keys,
    kernel_runs,
    stream_times,
)
from tracekit.analysis.summary.features import features
from tracekit.analysis.summary.host import HostRows, SyncRows, host_rows, sync_rows
from tracekit.analysis.summary.microbatches import MicrobatchRows, microbatch_rows
from tracekit.analysis.summary.moments import Moments, moments
from tracekit.analysis.summary.steps import StepRows, step_rows
from tracekit.model.activity import Activity
from tracekit.model.arrays import group, sum_by
from tracekit.model.columns import Array, Columns
from tracekit.model.intervals import Intervals
from tracekit.model.terms import Cause, Mode
from tracekit.model.trace import ProcessGroup, TraceInfo


@dataclass
class LedgerRows(Columns):
    step: Array
    phase: Array
    cause: Array
    time_ns: Array


@dataclass
class ExposedRows(Intervals):
    """Exposed communication, to be told apart into transfer, wait and bubble once the peers are known."""

    step: Array
    phase: Array


@dataclass
class Summary:
    info: TraceInfo
    mode: Mode
    step_source: str
    steps: StepRows
    device_ns: dict[str, int]
    devices: int
    ledger: LedgerRows  # without exposed communication
    exposed: ExposedRows
    host: HostRows
    syncs: SyncRows
    kernel_keys: KernelKeys
    kernel_runs: KernelRuns
    streams: list[dict[str, int]]
    stream_pairs: list[dict[str, int]]
    collectives: CollectiveRows
    groups: dict[str, ProcessGroup]
    microbatches: MicrobatchRows
    features: frozenset[str]


def summarise(activity: Activity, site_names: Array, site: Array) -> Summary:
    pieces = moments(activity)
    collectives, groups = collective_rows(activity)
    keys, key = kernel_keys(activity)
    ledger, exposed = _ledger(pieces)
    return Summary(
        activity.trace.info,
        activity.mode,
        activity.step_source,
        step_rows(activity, pieces),
        device_split(activity),
        len(group(activity.trace.device.device)[1]),
        ledger,
        exposed,
        host_rows(activity, pieces, site_names, site),
        sync_rows(activity, pieces),
        keys,
        kernel_runs(activity, key),
        *stream_times(activity),
        collectives,
        groups,
        microbatch_rows(activity, collectives),
        features(activity),
    )


def _ledger(pieces: Moments) -> tuple[LedgerRows, ExposedRows]:
    communicates = pieces.cause == Cause.COMM_TRANSFER
    own = np.flatnonzero((pieces.step >= 0) & ~communicates)
    step, phase, cause = pieces.step[own], pieces.phase[own], pieces.cause[own]
    codes, first = group(step, phase, cause)
    time = sum_by(codes, pieces.end[own] - pieces.start[own], len(first))

    comm = pieces.take(np.flatnonzero((pieces.step >= 0) & communicates))
    breaks = (comm.start[1:] != comm.end[:-1]) | (np.diff(comm.step) != 0) | (np.diff(comm.phase) != 0)
    opens, closes = np.append(True, breaks)[: len(comm)], np.append(breaks, True)[: len(comm)]
    exposed = ExposedRows(comm.start[opens], comm.end[closes], comm.step[opens], comm.phase[opens])
    return LedgerRows(step[first], phase[first], cause[first], time), exposed
