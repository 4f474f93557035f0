"""The list of a run's tables. Each is a method of `Loaded`."""

from collections.abc import Callable, Mapping
from difflib import get_close_matches
from functools import wraps
from typing import Any, Concatenate, ParamSpec

import pandas as pd

from tracekit.errors import TracekitError
from tracekit.findings.finding import (
    FINDINGS,
)
from tracekit.job.account import dispatch as _dispatch
from tracekit.job.account import ledger as _ledger
from tracekit.job.account import syncs as _syncs
from tracekit.job.comm import groups as _groups
from tracekit.job.hang import tables as _hang_tables
from tracekit.job.history import changes as _changes
from tracekit.job.history import cycles as _cycles
from tracekit.job.history import device_health as _device_health
from tracekit.job.history import series as _series
from tracekit.job.history import wall_time as _wall_time
from tracekit.job.layout import pipeline as _pipeline
from tracekit.job.memory import history as _memory_history
from tracekit.job.peers import blame as _blame
from tracekit.job.soundness import can_replay, sound_part
from tracekit.loaded import findings as _findings
from tracekit.loaded.lines import line_costs_of
from tracekit.loaded.memory import levels_of, memory_of
from tracekit.loaded.selection import Selection
from tracekit.model.table import Table
from tracekit.replay import critical_path as _critical_path
from tracekit.replay import whatif as _whatif
from tracekit.replay.options import Change, takes_options
from tracekit.replay.standard import standard_changes
from tracekit.tables.code import annotations as _annotations
from tracekit.tables.code import flame as _flame
from tracekit.tables.code import lines as _lines
from tracekit.tables.code import modules as _modules
from tracekit.tables.code import operators as _operators
from tracekit.tables.code import source_lines as _source_lines
from tracekit.tables.comm import clocks as _clocks
from tracekit.tables.comm import communication as _communication
from tracekit.tables.device import copies as _copies
from tracekit.tables.device import flops as _flops
from tracekit.tables.device import kernels as _kernels
from tracekit.tables.device import occupancy as _occupancy
from tracekit.tables.device import sequences as _sequences
from tracekit.tables.device import tensor_memory as _memory
from tracekit.tables.device import utilisation as _utilisation
from tracekit.tables.host import host as _host
from tracekit.tables.host import launches as _launches
from tracekit.tables.host import queue_depth as _queue_depth
from tracekit.tables.step import device_time as _device_time
from tracekit.tables.step import ranks as _ranks
from tracekit.tables.step import steps as _steps
from tracekit.tables.step import streams as _streams
from tracekit.tables.timeline import timeline as _timeline
from tracekit.tables.timeline.time_range import time_range

Arguments = ParamSpec("Arguments")
Method = Callable[Concatenate["Loaded", Arguments], pd.DataFrame]

TABLES: dict[str, Table] = {}


def _table(table: Table) -> Callable[[Method[Arguments]], Method[Arguments]]:
    """Lists a method as a table, confines it to the chosen ranks, and gives the caller a copy to keep."""
    TABLES[table.name] = table

    def decorate(method: Method[Arguments]) -> Method[Arguments]:
        @wraps(method)
        def confined(
            run: "Loaded", /, *arguments: Arguments.args, **options: Arguments.kwargs
        ) -> pd.DataFrame:
            return run._shown(method(run, *arguments, **options)).copy()

        confined.__doc__ = method.__doc__ or table.description
        return confined

    return decorate


class Loaded(Selection):
    """A job with its tables and findings."""

    def table(self, name: str) -> pd.DataFrame:
        """A table by its name, which is that of its method."""
        result: pd.DataFrame = getattr(self, table_named(name).name)()
        return result

    @_table(FINDINGS)
    def findings(self) -> pd.DataFrame:
        return _findings.findings(self)

    @_table(_findings.WARNINGS)
    def warnings(self) -> pd.DataFrame:
        return _findings.warnings(self)

    @_table(_series.STEP_HISTORY)
    def step_history(self) -> pd.DataFrame:
        return _series.step_history(self._watched.series)

    @_table(_changes.STEP_CHANGES)
    def step_changes(self) -> pd.DataFrame:
        return _changes.step_changes(self._watched.series, self._watched.changes)

    @_table(_wall_time.WALL_TIME)
    def wall_time(self) -> pd.DataFrame:
        return _wall_time.wall_time(self._watched.wall_time)

    @_table(_memory_history.MEMORY_HISTORY)
    def memory_history(self) -> pd.DataFrame:
        return _memory_history.memory_history(self._watched.memory.by_rank)

    @_table(_wall_time.START_UP)
    def start_up(self) -> pd.DataFrame:
        return _wall_time.start_up(self._watched.wall_time)

    @_table(_cycles.CYCLE)
    def cycle(self) -> pd.DataFrame:
        return _cycles.cycle_table(self._watched.history.cycle)

    @_table(_device_health.DEVICE_HEALTH)
    def device_health(self) -> pd.DataFrame:
        return _device_health.device_health(self._watched.gpu_readings)

    @_table(_hang_tables.HANG_RANKS)
    def hang_ranks(self) -> pd.DataFrame:
        return _hang_tables.hang_ranks(self._watched.standstill)

    @_table(_hang_tables.HANG_STACKS)
    def hang_stacks(self) -> pd.DataFrame:
        return _hang_tables.hang_stacks(self._watched.standstill)

    @_table(_ranks.RANKS)
    def ranks(self) -> pd.DataFrame:
        return _ranks.ranks(self._job)

    @_table(_whatif.WHATIF)
    @takes_options()
    def whatif(self, /, **options: Any) -> pd.DataFrame:
        """One row for the changes given, which combine; with none, a row for each standard change.

        Each argument is the option of `tracekit whatif` that has its name.
        """
        change = Change.of(options)
        changes = [change] if change.arguments() else standard_changes(self._replay, change.on_ranks)
        return _whatif.whatif(self._replay, changes)

    @_table(_critical_path.CRITICAL_PATH)
    def critical_path(self) -> pd.DataFrame:
        return _critical_path.critical_path(self._replay, self._replay.run())

    @_table(_critical_path.CRITICAL_SEGMENTS)
    def critical_segments(self) -> pd.DataFrame:
        return _critical_path.critical_segments(self._replay, self._replay.run())

    @_table(_device_time.DEVICE_TIME)
    def device_time(self) -> pd.DataFrame:
        return _device_time.device_time(self._job)

    @_table(_clocks.CLOCKS)
    def clocks(self) -> pd.DataFrame:
        return _clocks.clocks(self._job)

    @_table(_steps.STEPS)
    def steps(self) -> pd.DataFrame:
        return _steps.steps(self._job)

    @_table(_ledger.LEDGER)
    def ledger(self) -> pd.DataFrame:
        return _ledger.ledger(self._job)

    @_table(_ledger.PHASES)
    def phases(self) -> pd.DataFrame:
        return _ledger.phases(self._job)

    @_table(_kernels.KERNELS)
    def kernels(self) -> pd.DataFrame:
        return _kernels.kernels(self._job)

    @_table(_kernels.KERNELS_BY_RANK)
    def kernels_by_rank(self) -> pd.DataFrame:
        return _kernels.kernels_by_rank(self._job)

    @_table(_launches.LAUNCHES)
    def launches(self) -> pd.DataFrame:
        return _launches.launches(self._job)

    @_table(_streams.STREAMS)
    def streams(self) -> pd.DataFrame:
        return _streams.streams(self._job)

    @_table(_streams.STREAM_OVERLAP)
    def stream_overlap(self) -> pd.DataFrame:
        return _streams.stream_overlap(self._job)

    @_table(_host.HOST)
    def host(self) -> pd.DataFrame:
        return _host.host(self._job)

    @_table(_dispatch.DISPATCH)
    def dispatch(self) -> pd.DataFrame:
        return _dispatch.dispatch(self._job)

    @_table(_dispatch.HOST_SITES)
    def host_sites(self) -> pd.DataFrame:
        return _dispatch.host_sites(self._job)

    @_table(_dispatch.OPERATOR_DISPATCH)
    def operator_dispatch(self) -> pd.DataFrame:
        return _dispatch.operator_dispatch(self._job)

    @_table(_syncs.SYNCS)
    def syncs(self) -> pd.DataFrame:
        return _syncs.syncs(self._job)

    @_table(_communication.COLLECTIVES)
    def collectives(self) -> pd.DataFrame:
        return _communication.collectives(self._job)

    @_table(_communication.COMMUNICATION)
    def communication(self) -> pd.DataFrame:
        return _communication.communication(self._job)

    @_table(_communication.OVERLAP)
    def overlap(self) -> pd.DataFrame:
        return _communication.overlap(self._job)

    @_table(_groups.GROUPS)
    def groups(self) -> pd.DataFrame:
        return _groups.groups(self._job)

    @_table(_blame.WAIT_MATRIX)
    def wait_matrix(self) -> pd.DataFrame:
        return _blame.wait_matrix(self._job)

    @_table(_blame.BLAME)
    def blame(self) -> pd.DataFrame:
        return _blame.blame(sound_part(self._job))

    @_table(_pipeline.PIPELINE)
    def pipeline(self) -> pd.DataFrame:
        return _pipeline.pipeline_on(self._job, self._job.shown_ranks)

    @_table(_pipeline.MICROBATCHES)
    def microbatches(self) -> pd.DataFrame:
        return _pipeline.microbatches(self._job)

    @_table(_timeline.TIMELINE)
    def timeline(
        self, *, start_us: float | None = None, end_us: float | None = None, bins: int = 500
    ) -> pd.DataFrame:
        return _timeline.timeline(
            self._job, self._sources.each, time_range(self._job, start_us, end_us, bins)
        )

    @_table(_queue_depth.QUEUE_DEPTH)
    def queue_depth(
        self, *, start_us: float | None = None, end_us: float | None = None, bins: int = 500
    ) -> pd.DataFrame:
        return _queue_depth.queue_depth(
            self._job, self._sources.each, time_range(self._job, start_us, end_us, bins)
        )

    @_table(_flame.FLAME)
    def flame(self) -> pd.DataFrame:
        return _flame.flame(self._job, self._sources.each)

    @_table(_operators.OPERATORS)
    def operators(self) -> pd.DataFrame:
        return _operators.operators(self._job, self._sources.each)

    @_table(_annotations.ANNOTATIONS)
    def annotations(self) -> pd.DataFrame:
        return _annotations.annotations(self._job, self._sources.each)

    @_table(_modules.MODULES)
    def modules(self) -> pd.DataFrame:
        return _modules.modules(self._job)

    @_table(_lines.LINES)
    def lines(self) -> pd.DataFrame:
        return _lines.LINES.frame(line_costs_of(self))

    @_table(_source_lines.SOURCE_LINES)
    def source_lines(self) -> pd.DataFrame:
        return _source_lines.source_lines(self._job)

    @_table(_flops.FLOPS)
    def flops(self, peaks: Mapping[str, float] | None = None) -> pd.DataFrame:
        return _flops.flops(self._job, peaks)

    @_table(_utilisation.UTILISATION)
    def utilisation(self, peaks: Mapping[str, float] | None = None) -> pd.DataFrame:
        return _utilisation.utilisation(self._job, self._sources.each, peaks)

    @_table(_occupancy.OCCUPANCY)
    def occupancy(self) -> pd.DataFrame:
        return _occupancy.occupancy(self._job, self._sources.each)

    @_table(_copies.COPIES)
    def copies(self) -> pd.DataFrame:
        return _copies.copies(self._job)

    @_table(_sequences.SEQUENCES)
    def sequences(self) -> pd.DataFrame:
        return _sequences.sequences(self._job, self._sources.each)

    @_table(_memory.MEMORY)
    def memory(self) -> pd.DataFrame:
        return _memory.memory(levels_of(self))

    @_table(_memory.MEMORY_PEAKS)
    def memory_peaks(self) -> pd.DataFrame:
        return _memory.memory_peaks(memory_of(self))

    @_table(_memory.MEMORY_AT_PEAK)
    def memory_at_peak(self) -> pd.DataFrame:
        return _memory.memory_at_peak(memory_of(self))


def whole_critical_path(run: Loaded) -> pd.DataFrame:
    """The table `critical_segments` over all ranks, chosen or not; empty where there can be no replay."""
    job = run._job
    if not can_replay(job):
        return _critical_path.CRITICAL_SEGMENTS.frame()
    return job.remembered("segments", run.select(ranks=job.ranks).critical_segments)


def table_named(name: str) -> Table:
    if name not in TABLES:
        guess = "".join(f" Did you mean `{one}`?" for one in get_close_matches(name, TABLES, 1))
        raise TracekitError(f"There is no table `{name}`.{guess} Choose among {', '.join(sorted(TABLES))}.")
    return TABLES[name]
