"""A job with its tables and findings. It schedules the work behind each."""

import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from copy import copy
from dataclasses import replace
from functools import wraps
from pathlib import Path
from typing import Any, Concatenate, ParamSpec, TypeVar

import pandas as pd

from tracekit.errors import TracekitError
from tracekit.execution.memory_snapshots import MemorySnapshots
from tracekit.execution.sources import Sources
from tracekit.execution.watched import Watched
from tracekit.findings import registry
from tracekit.findings.finding import (
    ENDING_KINDS,
    FINDINGS,
    PERIODIC_SPIKE,
    WALL_TIME_PARTS,
    Finding,
    findings_table,
)
from tracekit.findings.rules import crash as _crash
from tracekit.findings.rules import hang as _hang
from tracekit.findings.rules import out_of_memory as _out_of_memory
from tracekit.findings.rules.between_steps import with_findings_on_job
from tracekit.findings.rules.periodic_spike import with_findings_on_spike
from tracekit.hta_bridge import trace_analysis
from tracekit.job import windows as _windows
from tracekit.job.account import dispatch as _dispatch
from tracekit.job.account import ledger as _ledger
from tracekit.job.account import syncs as _syncs
from tracekit.job.comm import groups as _groups
from tracekit.job.counted_steps import only_warm_up, typical_step_ns
from tracekit.job.hang import tables as _hang_tables
from tracekit.job.hang.roots import Standstill
from tracekit.job.history import changes as _changes
from tracekit.job.history import series as _series
from tracekit.job.history import wall_time as _wall_time
from tracekit.job.job import Each, File, Job
from tracekit.job.layout import pipeline as _pipeline
from tracekit.job.layout.layout import layout_text
from tracekit.job.peers import blame as _blame
from tracekit.job.peers.one_offs import with_unusual_steps_flagged
from tracekit.job.quality import quality_warnings
from tracekit.job.soundness import can_replay, sound_choice, sound_part
from tracekit.model.activity import Activity
from tracekit.model.table import Table
from tracekit.model.trace import TraceWarning
from tracekit.replay import critical_path as _critical_path
from tracekit.replay import whatif as _whatif
from tracekit.replay.graph import join
from tracekit.replay.options import Change, takes_options
from tracekit.replay.simulate import Replay
from tracekit.replay.standard import standard_changes
from tracekit.tables.code import annotations as _annotations
from tracekit.tables.code import flame as _flame
from tracekit.tables.code import modules as _modules
from tracekit.tables.code import operators as _operators
from tracekit.tables.code import source_lines as _source_lines
from tracekit.tables.comm import clocks as _clocks
from tracekit.tables.comm import communication as _communication
from tracekit.tables.device import allocations as _allocations
from tracekit.tables.device import copies as _copies
from tracekit.tables.device import flops as _flops
from tracekit.tables.device import kernels as _kernels
from tracekit.tables.device import memory as _memory
from tracekit.tables.device import occupancy as _occupancy
from tracekit.tables.device import sequences as _sequences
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
from tracekit.text import ranges

PathLike = str | os.PathLike[str]
Result = TypeVar("Result")
Part = TypeVar("Part", bound="Loaded")
Arguments = ParamSpec("Arguments")
Method = Callable[Concatenate["Loaded", Arguments], pd.DataFrame]

TABLES: dict[str, Table] = {}
WARNINGS = Table(
    "warnings",
    "What in the input limits the answers.",
    {
        "code": "A fixed word, such as `missing_ranks`.",
        "message": "The finding, its consequence and its remedy.",
    },
    "Nothing is wrong with the input.",
)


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


class Loaded:
    """A job with its tables and findings, and the step log and hang evidence that lay beside its traces."""

    def __init__(
        self,
        job: Job | None,
        sources: Sources,
        warnings: list[TraceWarning],
        watched: Watched | None = None,
        snapshots: MemorySnapshots | None = None,
    ) -> None:
        self._traced, self._sources, self._warnings = job, sources, warnings
        self._watched = Watched() if watched is None else watched
        self._snapshots = snapshots or MemorySnapshots()
        self._hang = self._watched.hang
        self._is_whole_job = True  # until a window or some steps are chosen
        self._difference: _windows.Difference | None = None
        self._chosen_ranks = None if job is None else job.chosen_ranks

    @property
    def _job(self) -> Job:
        if self._traced is None:
            raise TracekitError(
                f"{self._snapshots.place or self._watched.place} holds no trace, which this needs. "
                "`tracekit analyze` tells what is there; to record steps, use `tracekit collect` or "
                "`tracekit capture`."
            )
        return self._traced

    def _settle_counted_steps(self) -> None:
        self._difference = _windows.difference(self._job, self._watched.is_spike)
        if self._difference is not None:
            counted = self._difference.counted
            spikes = self._difference.slow if self._difference.usual else ()
            self._traced = replace(self._job, counted_windows=counted, spike_windows=spikes, memo={})
        self._traced = with_unusual_steps_flagged(self._job)

    def _shown(self, frame: pd.DataFrame) -> pd.DataFrame:
        """The rows of the chosen ranks."""
        if self._chosen_ranks is None or "rank" not in frame:
            return frame
        return frame[frame["rank"].isin(self._chosen_ranks)].reset_index(drop=True)

    def __repr__(self) -> str:
        if self._traced is None:
            return "<tracekit.Run: no trace>"
        return f"<tracekit.Run: ranks {ranges(self._job.ranks)}; windows {ranges(self._job.window.tolist())}>"

    def select(
        self: Part,
        *,
        window: int | None = None,
        ranks: Iterable[int] | None = None,
        steps: Iterable[int] | None = None,
    ) -> Part:
        """A part of the run. Ranks that are left out are not shown, but still count as peers.

        The findings of a window or of some steps are on those steps, even if the job hung later.
        """
        if window is None and ranks is None and steps is None:
            return self
        part = copy(self)
        if window is not None or steps is not None:
            part._hang = part._difference = None
            part._is_whole_job = False
        elif self._traced is None:
            part._chosen_ranks = frozenset(ranks or ())
            return part
        part._traced = with_unusual_steps_flagged(self._job.select(window, ranks, steps))
        part._chosen_ranks = part._traced.chosen_ranks
        return part

    @property
    def typical_step_us(self) -> float:
        """The median counted step; over the ranks, the median of theirs."""
        job = sound_choice(self._job)
        by_rank = typical_step_ns(job).reset_index(name="ns")
        return float(job.shown(by_rank)["ns"].median()) / 1000

    @property
    def layout(self) -> str:
        """The kinds of parallelism found, such as `FSDP (4) + TP (2)`; empty if none is recognised."""
        return layout_text(self._job)

    def table(self, name: str) -> pd.DataFrame:
        """A table by its name, which is that of its method."""
        result: pd.DataFrame = getattr(self, table_named(name).name)()
        return result

    def to_hta(self, include_last_profiler_step: bool = False) -> Any:
        """HolisticTraceAnalysis's `TraceAnalysis` of the chosen ranks' files. Needs the `hta` extra."""
        return trace_analysis(self._job, self._sources.path_of, include_last_profiler_step)

    @property
    def _replay(self) -> Replay:
        return self._replay_of(sound_part(self._job))

    def _replay_of(self, job: Job) -> Replay:
        """`job` is the sound part of this run, or its representatives."""
        if not can_replay(self._job):
            raise TracekitError(
                f"{job.files[0].summary.info.path}: device events are missing from the steps of this run, "
                "so it cannot be replayed. Record it again with CUDA activity, over fewer steps."
            )
        return job.remembered("replay", lambda: Replay(job, join(job, self._sources.graphs(job.files))))

    @_table(FINDINGS)
    def findings(self) -> pd.DataFrame:
        if self._snapshots:
            return findings_table(_out_of_memory.findings(self._snapshots.by_rank))
        crash = [_crash.finding(self._watched.crash)] if self._watched.crash else []
        if self._hang is not None:
            return findings_table([*crash, _hang.finding(self._hang)])
        wall = wall_time_of(self)
        if self._traced is None:
            return findings_table([*crash, *with_findings_on_job((), wall)])

        def find() -> pd.DataFrame:
            job = sound_part(self._job)
            of_steps = () if only_warm_up(job) else registry.findings(job, self._replay_of)
            return findings_table([*crash, *with_findings_on_job(self._with_spike(of_steps), wall)])

        return self._job.remembered(f"findings {crash} {wall}", lambda: cached(self, "findings", find))

    def _with_spike(self, of_usual_step: Sequence[Finding]) -> Sequence[Finding]:
        """Adds the findings on a recorded periodic spike. An evaluation has one from the wall time."""
        step = self._difference.spike_step if self._difference else None
        series = self._watched.series
        if step is None or series is None:
            return of_usual_step
        spike = next(
            (change for change in self._watched.changes if change.period and change.holds(step)), None
        )
        if spike is None or (spike.evaluates and spike.part != "checkpoint"):
            return of_usual_step
        slow = copy(self)
        slow._traced = replace(self._job, counted_windows=self._job.spike_windows, spike_windows=(), memo={})
        of_spike = registry.findings(sound_part(slow._job), slow._replay_of)
        return with_findings_on_spike(of_usual_step, of_spike, spike, series.last_step)

    @_table(WARNINGS)
    def warnings(self) -> pd.DataFrame:
        found = cached(self, "warnings", lambda: quality_warnings(self._job)) if self._traced else []
        differing = [self._difference.warning] if self._difference and self._hang is None else []
        warnings = [*found, *self._warnings, *differing, *self._watched.warnings]
        return WARNINGS.frame([vars(warning) for warning in warnings])

    @_table(_series.STEP_HISTORY)
    def step_history(self) -> pd.DataFrame:
        return _series.step_history(self._watched.series)

    @_table(_changes.STEP_CHANGES)
    def step_changes(self) -> pd.DataFrame:
        return _changes.step_changes(self._watched.series, self._watched.changes)

    @_table(_wall_time.WALL_TIME)
    def wall_time(self) -> pd.DataFrame:
        return _wall_time.wall_time(self._watched.wall_time)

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
        return _pipeline.pipeline(self._job)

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
        if self._snapshots:
            return _allocations.memory(self._snapshots.by_rank)
        return _memory.memory(self._job, self._sources.each)

    @_table(_memory.MEMORY_PEAKS)
    def memory_peaks(self) -> pd.DataFrame:
        if self._snapshots:
            return _allocations.memory_peaks(self._snapshots.by_rank)
        return _memory.memory_peaks(self._job, self._sources.each)

    @_table(_memory.MEMORY_AT_PEAK)
    def memory_at_peak(self) -> pd.DataFrame:
        if self._snapshots:
            return _allocations.memory_at_peak(self._snapshots.by_rank)
        return _memory.memory_at_peak(self._job, self._sources.each)


# What the package's other layers need of a run. None of this is public.


def job_of(run: Loaded) -> Job:
    return run._job


def has_traces(run: Loaded) -> bool:
    return run._traced is not None


def watched_of(run: Loaded) -> Watched:
    return run._watched


def snapshots_of(run: Loaded) -> MemorySnapshots:
    return run._snapshots


def with_fresh_log(run: Loaded) -> Loaded:
    """The same traces, with the step log and the state of a running job as they are now."""
    fresh = copy(run)
    fresh._watched = Watched(run._watched.place)
    fresh._hang = fresh._watched.hang
    return fresh


def hang_of(run: Loaded) -> Standstill | None:
    return run._hang


def wall_time_of(run: Loaded) -> _wall_time.WallTime | None:
    """For a report on the whole of a job that was more than a trial, and does not hang."""
    wall = run._watched.wall_time
    return wall if wall and wall.is_worth_telling and run._is_whole_job and run._hang is None else None


def without_hang(run: Loaded) -> Loaded:
    """The same run, with the findings of its traces."""
    traced = copy(run)
    traced._hang = None
    return traced


def step_findings_of(run: Loaded) -> pd.DataFrame:
    """The findings, less those on how the job ended, on work between its steps and on spikes."""
    findings = run.findings()
    return findings[~findings["kind"].isin([*ENDING_KINDS, *WALL_TIME_PARTS, PERIODIC_SPIKE])]


def hotspots_of(run: Loaded) -> pd.DataFrame:
    """The findings table with every naming rule switched off."""
    return findings_table(registry.findings(sound_part(run._job), run._replay_of, rules=()))


def difference_of(run: Loaded) -> _windows.Difference | None:
    """How the windows differ; None if they agree, or if the user has chosen among them."""
    return run._difference


def each_of(run: Loaded) -> Each:
    return run._sources.each


def activity_of(run: Loaded, file: File) -> Activity:
    """One file's events, read again."""
    return run._sources.activity(file)


def path_of(run: Loaded, file: File) -> Path:
    """Where a file's bytes lie, for another program to open."""
    return run._sources.path_of(file)


def cached(run: Loaded, what: str, build: Callable[[], Result]) -> Result:
    """`build()` through the cache, for a costly result that depends on this part of the run alone."""
    job = run._job
    chosen = [sorted(numbers or ()) for numbers in (job.chosen_steps, job.chosen_ranks)]
    what += repr((job.counted_windows, run._hang is not None, run._is_whole_job, run._watched.version))
    key = repr((what, job.world_size, job.rank.tolist(), job.window.tolist(), chosen, run._warnings))
    return run._sources.cached(job.files, key, build)


def whole_critical_path(run: Loaded) -> pd.DataFrame:
    """The table `critical_segments` over all ranks, chosen or not; empty where there can be no replay."""
    job = run._job
    if not can_replay(job):
        return _critical_path.CRITICAL_SEGMENTS.frame()
    return job.remembered("segments", run.select(ranks=job.ranks).critical_segments)


def table_named(name: str) -> Table:
    if name not in TABLES:
        raise TracekitError(f"There is no table `{name}`. Choose among {', '.join(sorted(TABLES))}.")
    return TABLES[name]
