"""The public face: `load`, `compare`, and the objects that they return."""

import os
from collections.abc import Iterable
from pathlib import Path

from tracekit.diff.breakdown import Breakdown, breakdown
from tracekit.diff.comparison import Compared
from tracekit.diff.saved import saved_breakdown
from tracekit.errors import TracekitError
from tracekit.execution.cache.cache import Cache
from tracekit.execution.memory_snapshots import memory_snapshots, snapshots_beside
from tracekit.execution.recipe import Recipe
from tracekit.execution.sources import Progress, Sources
from tracekit.execution.watched import watched, watched_without_traces
from tracekit.loaded import Loaded, PathLike
from tracekit.model.vocabulary.rules import Rules
from tracekit.read.rule_file import read_rules
from tracekit.report import whole_run


class Run(Loaded):
    """The traces of one training run. Get one from `tracekit.load`; its methods return DataFrames.

    A run may have no trace, but only a step log or flight-recorder dumps. It then has its findings, its
    warnings, and the tables on the step history and on hangs; the others raise `TracekitError`. A run of
    memory snapshots has the tables on memory.
    """

    @property
    def verdict(self) -> str:
        """The sentences that `tracekit analyze` opens with."""
        return whole_run.verdict(self)

    def _repr_html_(self) -> str:
        """What a notebook shows."""
        from tracekit.report.notebook import run_html  # It needs plotly, which is slow to import.

        return run_html(self)


class Comparison(Compared):
    """Two runs side by side. Get one from `tracekit.compare`.

    `verdict` tells the change in a few sentences, `notes` lists what makes the runs hard to compare, and
    `before` and `after` say what each side holds.
    """

    def _repr_html_(self) -> str:
        """What a notebook shows."""
        from tracekit.report.notebook import comparison_html

        return comparison_html(self)


Side = Loaded | PathLike | Iterable[PathLike]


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
) -> Run:
    """Reads trace files, folders or globs. `progress` is called with the files done and their total."""
    given = [paths] if isinstance(paths, str | os.PathLike) else list(paths)
    recipe = Recipe(
        Cache(cache), read_rules(Path(rules)) if rules else Rules(), step_marker, keep_graph=not cache
    )
    sources = Sources(recipe, jobs, dask, progress)
    try:
        job, warnings = sources.job(given)
    except TracekitError as no_traces:
        run = _without_traces(given, sources, no_traces)
    else:
        traces = [path for path in map(sources.path_of, job.files) if path not in sources.unpublished]
        run = Run(
            job, sources, warnings, watched([*given, *sources.unpacked], traces), snapshots_beside(given)
        )
        run._settle_counted_steps()
    return run.select(window=window, ranks=ranks, steps=steps)


def _without_traces(given: list[PathLike], sources: Sources, no_traces: TracekitError) -> Run:
    try:
        logs = watched_without_traces([*given, *sources.unpacked], no_traces)
    except TracekitError:
        if not (snapshots := memory_snapshots(given)):
            raise
        return Run(None, sources, snapshots.warnings, snapshots=snapshots)
    return Run(None, sources, [], logs, snapshots_beside(given))


def compare(before: Side, after: Side) -> Comparison:
    """Explains the change in step time. Each side is a `Run`, trace paths, or a saved JSON report."""
    return Comparison(_breakdown_of(before), _breakdown_of(after))


def _breakdown_of(side: Side) -> Breakdown:
    if isinstance(side, Loaded):
        return breakdown(side)
    paths = [side] if isinstance(side, str | os.PathLike) else list(side)
    return (saved_breakdown(paths[0]) if len(paths) == 1 else None) or breakdown(load(paths))
