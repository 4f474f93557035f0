"""`Run`, the public face: it schedules the work, and hands out the tables."""

import os
from collections.abc import Callable, Iterable, Mapping
from copy import copy
from dataclasses import replace
from functools import wraps
from pathlib import Path
from typing import Any, Concatenate, ParamSpec, TypeVar

import pandas as pd

from tracekit.analysis.code import annotations as _annotations
from tracekit.analysis.code import flame as _flame
from tracekit.analysis.code import modules as _modules
from tracekit.analysis.code import operators as _operators
from tracekit.analysis.code import source_lines as _source_lines
from tracekit.analysis.device import copies as _copies
from tracekit.analysis.device import flops as _flops
from tracekit.analysis.device import kernels as _kernels
from tracekit.analysis.device import memory as _memory
from tracekit.analysis.device import occupancy as _occupancy
from tracekit.analysis.device import sequences as _sequences
from tracekit.analysis.device import utilisation as _utilisation
from tracekit.analysis.distributed import blame as _blame
from tracekit.analysis.distributed import clocks as _clocks
from tracekit.analysis.distributed import communication as _communication
from tracekit.analysis.distributed import groups as _groups
from tracekit.analysis.distributed import pipeline as _pipeline
from tracekit.analysis.distributed.layout import layout_text
from tracekit.analysis.distributed.one_offs import with_unusual_steps_flagged
from tracekit.analysis.hang import tables as _hang_tables
from tracekit.analysis.hang.roots import Standstill
from tracekit.analysis.history import changes as _changes
from tracekit.analysis.history import series as _series
from tracekit.analysis.host import dispatch as _dispatch
from tracekit.analysis.host import host as _host
from tracekit.analysis.host import launches as _launches
from tracekit.analysis.host import queue_depth as _queue_depth
from tracekit.analysis.host import syncs as _syncs
from tracekit.analysis.job import ranks as _ranks
from tracekit.analysis.job import windows as _windows
from tracekit.analysis.job.counted_steps import only_warm_up, typical_step_ns
from tracekit.analysis.job.job import Each, File, Job
from tracekit.analysis.job.quality import quality_warnings
from tracekit.analysis.job.soundness import can_replay, sound_choice, sound_part
from tracekit.analysis.step import device_time as _device_time
from tracekit.analysis.step import ledger as _ledger
from tracekit.analysis.step import steps as _steps
from tracekit.analysis.step import streams as _streams
from tracekit.analysis.timeline import timeline as _timeline
from tracekit.analysis.timeline.time_range import time_range
from tracekit.errors import TracekitError
from tracekit.execution.cache.cache import Cache
from tracekit.execution.recipe import Recipe
from tracekit.execution.sources import Progress, Sources
from tracekit.execution.watched import Watched, watched, watched_without_traces
from tracekit.findings import registry
from tracekit.findings.detectors import hang as _hang
from tracekit.hta_bridge import trace_analysis
from tracekit.model.activity import Activity
from tracekit.model.table import Table
from tracekit.model.trace import TraceWarning
from tracekit.model.vocabulary.rules import Rules
from tracekit.read.rule_file import read_rules
from tracekit.replay import critical_path as _critical_path
from tracekit.replay import whatif as _whatif
from tracekit.replay.graph import join
from tracekit.replay.options import Change, takes_options
from tracekit.replay.simulate import Replay
from tracekit.replay.standard import standard_changes
from tracekit.text import ranges

PathLike = str | os.PathLike[str]
Result = TypeVar("Result")
Arguments = ParamSpec("Arguments")
Method = Callable[Concatenate["Run", Arguments], pd.DataFrame]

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
        def confined(run: "Run", /, *arguments: Arguments.args, **options: Arguments.kwargs) -> pd.DataFrame:
            return run._shown(method(run, *arguments, **options)).copy()

        confined.__doc__ = method.__doc__ or table.description
        return confined

    return decorate


def load(
    paths: PathLike | Iterable[PathLike],
    *,
    window: int | None = None,
    ranks: Iterable[int] | None = None,
    steps: Iterable[int] | None = None,
    step_marker: str | None = None,
    rules: PathLike | None = None,
    cache: bool = True,
    jobs: int | None = None,
    dask: str | None = None,
    progress: Progress | None = None,
) -> "Run":
    """Reads trace files, folders or globs. `progress` is called with the files done and their total."""
    given = [paths] if isinstance(paths, str | os.PathLike) else list(paths)
    recipe = Recipe(
        Cache(cache), read_rules(Path(rules)) if rules else Rules(), step_marker, keep_graph=not cache
    )
    sources = Sources(recipe, jobs, dask, progress)
    try:
        job, warnings = sources.job(given)
    except TracekitError as no_traces:
        run = Run(None, sources, [], watched_without_traces([*given, *sources.unpacked], no_traces))
    else:
        traces = [path for path in map(sources.path_of, job.files) if path not in sources.unpublished]
        run = Run(job, sources, warnings, watched([*given, *sources.unpacked], traces))
        run._settle_counted_steps()
    return run.select(window=window, ranks=ranks, steps=steps)


class Run:
    """The traces of one training run. Get one from `tracekit.load`; its methods return DataFrames.

    A run may have no trace, but only a step log or flight-recorder dumps. It then has its findings, its
    warnings, and the tables on the step history and on hangs; the others raise `TracekitError`.
    """

    def __init__(
        self, job: Job | None, sources: Sources, warnings: list[TraceWarning], watched: Watched | None = None
    ) -> None:
        self._traced, self._sources, self._warnings = job, sources, warnings
        self._watched = Watched() if watched is None else watched
        self._hang = self._watched.hang
        self._difference: _windows.Difference | None = None
        self._chosen_ranks = None if job is None else job.chosen_ranks

    @property
    def _job(self) -> Job:
        if self._traced is None:
            raise TracekitError(
                f"{self._watched.place} holds no trace, which this needs. `tracekit analyze` tells what is "
                "there; to record steps, use `tracekit collect` or `tracekit capture`."
            )
        return self._traced

    def _settle_counted_steps(self) -> None:
        self._difference = _windows.difference(self._job)
        if self._difference is not None:
            self._traced = replace(self._job, counted_windows=self._difference.slow, memo={})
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
        self,
        *,
        window: int | None = None,
        ranks: Iterable[int] | None = None,
        steps: Iterable[int] | None = None,
    ) -> "Run":
        """A part of the run. Ranks that are left out are not shown, but still count as peers.

        The findings of a window or of some steps are on those steps, even if the job hung later.
        """
        if window is None and ranks is None and steps is None:
            return self
        part = copy(self)
        if window is not None or steps is not None:
            part._hang = part._difference = None
        elif self._traced is None:
            part._chosen_ranks = frozenset(ranks or ())
            return part
        part._traced = with_unusual_steps_flagged(self._job.select(window, ranks, steps))
        part._chosen_ranks = part._traced.chosen_ranks
        return part

    def _repr_html_(self) -> str:
        """What a notebook shows."""
        from tracekit.report.notebook import run_html

        return run_html(self)

    @property
    def verdict(self) -> str:
        """The sentences that `tracekit analyze` opens with."""
        from tracekit.report.whole_run import verdict

        return verdict(self)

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

    @_table(registry.FINDINGS)
    def findings(self) -> pd.DataFrame:
        def find() -> pd.DataFrame:
            job = sound_part(self._job)
            return registry.FINDINGS.frame() if only_warm_up(job) else registry.findings(job, self._replay_of)

        if self._hang is not None or self._traced is None:
            return registry.FINDINGS.frame([_hang.finding(self._hang)] if self._hang else None)
        return self._job.remembered("findings", lambda: cached(self, "findings", find))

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
        return _modules.modules(self._job, self._sources.each)

    @_table(_source_lines.SOURCE_LINES)
    def source_lines(self) -> pd.DataFrame:
        return _source_lines.source_lines(self._job, self._sources.each)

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
        return _memory.memory(self._job, self._sources.each)

    @_table(_memory.MEMORY_PEAKS)
    def memory_peaks(self) -> pd.DataFrame:
        return _memory.memory_peaks(self._job, self._sources.each)

    @_table(_memory.MEMORY_AT_PEAK)
    def memory_at_peak(self) -> pd.DataFrame:
        return _memory.memory_at_peak(self._job, self._sources.each)


# What the package's other layers need of a run. None of this is public.


def job_of(run: Run) -> Job:
    return run._job


def has_traces(run: Run) -> bool:
    return run._traced is not None


def watched_of(run: Run) -> Watched:
    return run._watched


def with_fresh_log(run: Run) -> Run:
    """The same traces, with the step log and the state of a running job as they are now."""
    fresh = copy(run)
    fresh._watched = Watched(run._watched.place)
    fresh._hang = fresh._watched.hang
    return fresh


def hang_of(run: Run) -> Standstill | None:
    return run._hang


def without_hang(run: Run) -> Run:
    """The same run, with the findings of its traces."""
    traced = copy(run)
    traced._hang = None
    return traced


def difference_of(run: Run) -> _windows.Difference | None:
    """How the windows differ; None if they agree, or if the user has chosen among them."""
    return run._difference


def each_of(run: Run) -> Each:
    return run._sources.each


def activity_of(run: Run, file: File) -> Activity:
    """One file's events, read again."""
    return run._sources.activity(file)


def path_of(run: Run, file: File) -> Path:
    """Where a file's bytes lie, for another program to open."""
    return run._sources.path_of(file)


def cached(run: Run, what: str, build: Callable[[], Result]) -> Result:
    """`build()` through the cache, for a costly result that depends on this part of the run alone."""
    job = run._job
    chosen = [sorted(numbers or ()) for numbers in (job.chosen_steps, job.chosen_ranks)]
    what += repr((job.counted_windows, run._hang is not None, run._watched.version))
    key = repr((what, job.world_size, job.rank.tolist(), job.window.tolist(), chosen, run._warnings))
    return run._sources.cached(job.files, key, build)


def whole_critical_path(run: Run) -> pd.DataFrame:
    """The table `critical_segments` over all ranks, chosen or not; empty where there can be no replay."""
    job = run._job
    if not can_replay(job):
        return _critical_path.CRITICAL_SEGMENTS.frame()
    return job.remembered("segments", run.select(ranks=job.ranks).critical_segments)


def table_named(name: str) -> Table:
    if name not in TABLES:
        raise TracekitError(f"There is no table `{name}`. Choose among {', '.join(sorted(TABLES))}.")
    return TABLES[name]
