"""What was read, which part of it is chosen, and how the package's other layers reach it."""

import os
from collections.abc import Callable, Iterable
from copy import copy
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeVar

import pandas as pd

from tracekit.errors import TracekitError
from tracekit.execution.memory_snapshots import MemorySnapshots
from tracekit.execution.sources import Sources
from tracekit.execution.watched import Watched
from tracekit.hta_bridge import trace_analysis
from tracekit.job import windows as _windows
from tracekit.job.counted_steps import typical_step_ns
from tracekit.job.hang.roots import Standstill
from tracekit.job.history import wall_time as _wall_time
from tracekit.job.job import Each, File, Job
from tracekit.job.layout.layout import layout_text
from tracekit.job.peers.one_offs import with_unusual_steps_flagged
from tracekit.job.soundness import can_replay, sound_choice, sound_part
from tracekit.model.activity import Activity
from tracekit.model.trace import TraceWarning
from tracekit.replay.graph import join
from tracekit.replay.simulate import Replay
from tracekit.text import ranges

PathLike = str | os.PathLike[str]
Result = TypeVar("Result")
Part = TypeVar("Part", bound="Selection")


class Selection:
    """The chosen part of a job, with the step log, hang evidence and snapshots that lay beside its traces."""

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
        snapshots = MemorySnapshots() if snapshots is None else snapshots
        # Snapshots stand for the whole run only where there is nothing else.
        is_alone = job is None and not self._watched
        self._snapshots = snapshots if is_alone else MemorySnapshots()
        self._beside = MemorySnapshots() if is_alone else snapshots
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


def job_of(run: Selection) -> Job:
    return run._job


def has_traces(run: Selection) -> bool:
    return run._traced is not None


def watched_of(run: Selection) -> Watched:
    return run._watched


def snapshots_beside_of(run: Selection) -> MemorySnapshots:
    """Those that lay among the traces or logs."""
    return run._beside


def snapshots_of(run: Selection) -> MemorySnapshots:
    return run._snapshots


def with_fresh_log(run: Part) -> Part:
    """The same traces, with the step log and the state of a running job as they are now."""
    fresh = copy(run)
    fresh._watched = Watched(run._watched.place)
    fresh._hang = fresh._watched.hang
    return fresh


def hang_of(run: Selection) -> Standstill | None:
    return run._hang


def wall_time_of(run: Selection) -> _wall_time.WallTime | None:
    """For a report on the whole of a job that was more than a trial, and does not hang."""
    wall = run._watched.wall_time
    return wall if wall and wall.is_worth_telling and run._is_whole_job and run._hang is None else None


def without_hang(run: Part) -> Part:
    """The same run, with the findings of its traces."""
    traced = copy(run)
    traced._hang = None
    return traced


def difference_of(run: Selection) -> _windows.Difference | None:
    """How the windows differ; None if they agree, or if the user has chosen among them."""
    return run._difference


def each_of(run: Selection) -> Each:
    return run._sources.each


def activity_of(run: Selection, file: File) -> Activity:
    """One file's events, read again."""
    return run._sources.activity(file)


def path_of(run: Selection, file: File) -> Path:
    """Where a file's bytes lie, for another program to open."""
    return run._sources.path_of(file)


def cached(run: Selection, what: str, build: Callable[[], Result]) -> Result:
    """`build()` through the cache, for a costly result that depends on this part of the run alone."""
    job = run._job
    chosen = [sorted(numbers or ()) for numbers in (job.chosen_steps, job.chosen_ranks)]
    what += repr((job.counted_windows, run._hang is not None, run._is_whole_job, run._watched.version))
    what += run._beside.version
    key = repr((what, job.world_size, job.rank.tolist(), job.window.tolist(), chosen, run._warnings))
    return run._sources.cached(job.files, key, build)
