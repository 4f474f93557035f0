"""Work on a run's files: in parallel, and through the cache."""

import os
import weakref
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

from tracekit.errors import TracekitError
from tracekit.execution.recipe import GRAPHS, Recipe, with_dataflow
from tracekit.execution.sharing import Sharing
from tracekit.execution.workers import map_files
from tracekit.job.comm.representatives import MOST_RANKS_REPLAYED
from tracekit.job.job import File, Job
from tracekit.job.leftovers import without_leftovers
from tracekit.job.quality import abridged
from tracekit.job.renumbering import renumbered
from tracekit.model.activity import Activity
from tracekit.model.trace import Trace, TraceWarning
from tracekit.read.files import TraceFile
from tracekit.read.inputs import Inputs
from tracekit.read.limits import NotATrace
from tracekit.read.runs.arrange import arrange
from tracekit.replay.rank_graph import RankGraph
from tracekit.summary.file import Summary

Result = TypeVar("Result")
Progress = Callable[[int, int], None]

_MANY_FILES = 64  # With fewer, sharing what their summaries have in common would save under 5 MB.


class Sources:
    def __init__(self, recipe: Recipe, jobs: int | None, dask: str | None, progress: Progress | None) -> None:
        self.recipe = replace(recipe, keep_graph=recipe.keep_graph and not dask)
        self.unpacked: list[Path] = []  # a temporary folder with the contents of each archive that was given
        self.unpublished: set[Path] = set()  # temporary copies of the traces in a staging folder
        self._map = partial(map_files, jobs=jobs, dask=dask, progress=progress)
        self._sharing = Sharing()
        self._files: dict[str, TraceFile] = {}  # by name
        self._graphs: dict[str, list[RankGraph]] = {}  # by the file's name, until replay takes them
        # The last file whose events were asked for, if it holds several ranks: the next is likely among them.
        self._shared_file: tuple[str, list[Trace]] = ("", [])

    def job(self, given: Sequence[str | os.PathLike[str]]) -> tuple[Job, list[TraceWarning]]:
        """The run that the paths hold, and what is amiss with its set of files."""
        inputs = Inputs(given, self._scratch, on_unpacked=self.unpacked.append)
        self.unpublished = {file.path for file in inputs.unpublished}
        summaries: dict[int, Summary] = {}  # by the identity of their `info`, which `arrange` hands back
        errors: list[tuple[TraceFile, TracekitError]] = []
        on_result = self._share if len(inputs.files) >= _MANY_FILES else None
        # The findings of a very large job need the graphs of only a few ranks.
        read = partial(self.recipe.summaries, with_graphs=len(inputs.files) <= MOST_RANKS_REPLAYED)
        results = self._map(read, inputs.files, on_result=on_result)
        for file, result in zip(inputs.files, results, strict=True):
            if isinstance(result, TracekitError):
                errors.append((file, result))
                continue
            own, graphs = result
            summaries |= {id(summary.info): summary for summary in own}
            self._files[file.name] = file
            if graphs:
                self._graphs[file.name] = graphs

        # Other JSON in a folder is passed over, unless there is nothing else.
        errors.sort(key=lambda pair: isinstance(pair[1], NotATrace))
        reported = [
            error for file, error in errors if file.named or not summaries or not isinstance(error, NotATrace)
        ]
        failures = abridged([TraceWarning("unreadable_file", str(error)) for error in reported])
        if not summaries:
            raise TracekitError(
                "\n".join([*(failure.message for failure in failures), *inputs.passed_over()])
            )
        arranged = arrange([summary.info for summary in summaries.values()])
        files, warnings = [], inputs.warnings + failures + arranged.warnings
        for number, by_rank in enumerate(arranged.windows, 1):
            window = [File(rank, number, summaries[id(info)]) for rank, info in by_rank.items()]
            window, leftovers = without_leftovers(window)
            files += renumbered(window)
            warnings += leftovers
        return Job(files, arranged.world_size), warnings

    def graphs(self, files: Sequence[File]) -> Iterator[RankGraph]:
        """Those in the cache are loaded one at a time. Any others are built first, in parallel."""
        sources = self._distinct(files)
        key = self.recipe.key(GRAPHS)
        missing = [
            one
            for one in sources
            if one.name not in self._graphs and not self.recipe.cache.holds(with_dataflow(one), key)
        ]
        if missing:
            self._graphs |= self._by_name(self.recipe.graphs, missing)
        ranks_to_come = Counter(file.summary.info.path for file in files)
        for file in files:
            name = file.summary.info.path
            if name not in self._graphs:
                self._graphs[name] = self.recipe.graphs(self._files[name])
            graph = _own(self._graphs[name], file)
            ranks_to_come[name] -= 1
            if not ranks_to_come[name]:
                del self._graphs[name]
            steps, collectives = len(graph.boundaries) - 1, len(graph.collectives)
            if steps != len(file.summary.steps) or collectives != len(file.summary.collectives):
                raise _changed(name)
            if len(files) >= _MANY_FILES:
                self._sharing.shared(graph.vocabulary)
            yield graph

    def activity(self, file: File) -> Activity:
        name = file.summary.info.path
        last_name, traces = self._shared_file
        if name != last_name:
            traces = self.recipe.cache.traces(self._files[name])
            self._shared_file = (name, traces) if len(traces) > 1 else ("", [])
        activity = self.recipe.activity(_own(traces, file), self._files[name])
        if len(activity.steps) != len(file.summary.steps):
            raise _changed(name)
        return activity

    def each(self, files: Sequence[File], function: Callable[..., Result], *arguments: Any) -> list[Result]:
        """`function(activity, *arguments)` for each file: for questions that the summaries cannot answer.

        The result is cached, so `function` stands at a module's top level and the arguments have a full repr.
        """
        results = self._by_name(partial(self.recipe.apply, function, arguments), self._distinct(files))
        return [_own(results[file.summary.info.path], file) for file in files]

    def cached(self, files: Sequence[File], what: str, build: Callable[[], Result]) -> Result:
        """`build()` through the cache. It must depend only on these files and on `what`."""
        return self.recipe.cache.derived(self._distinct(files), self.recipe.key(what), build)

    def path_of(self, file: File) -> Path:
        """Where its bytes lie, for another program to open."""
        return self._files[file.summary.info.path].path

    def _share(self, result: tuple[list[Summary], list[RankGraph]]) -> None:
        for summary in result[0]:
            self._sharing.shared(summary)

    def _distinct(self, files: Sequence[File]) -> list[TraceFile]:
        return [self._files[name] for name in dict.fromkeys(file.summary.info.path for file in files)]

    def _by_name(self, function: Callable[[TraceFile], Result], files: list[TraceFile]) -> dict[str, Result]:
        results = {}
        for file, result in zip(files, self._map(function, files), strict=True):
            if isinstance(result, TracekitError):
                raise result
            results[file.name] = result
        return results

    def _scratch(self) -> Path:
        """A folder that lasts as long as this object, since later questions go back to the files."""
        folder = self.recipe.cache.scratch()
        weakref.finalize(self, folder.cleanup)
        return Path(folder.name)


def _own(of_all_ranks: list[Result], file: File) -> Result:
    info = file.summary.info
    if len(of_all_ranks) != info.traces_in_file:
        raise _changed(info.path)
    return of_all_ranks[info.index_in_file]


def _changed(name: str) -> TracekitError:
    return TracekitError(f"{name} has changed since it was read. Load it again once it is complete.")
