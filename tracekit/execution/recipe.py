"""What a worker makes of one file. It imports no pandas, which would double a worker's start."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, TypeVar

from tracekit.errors import TracekitError
from tracekit.execution.cache.cache import Cache
from tracekit.model.activity import Activity
from tracekit.model.dataflow import Dataflow
from tracekit.model.trace import Trace, TraceWarning
from tracekit.model.vocabulary.rules import Rules
from tracekit.read.dataflow.file import dataflow_path, read_dataflow
from tracekit.read.files import TraceFile
from tracekit.replay.rank_graph import RankGraph, rank_graph
from tracekit.summary.cells import account
from tracekit.summary.collectives import collective_rows
from tracekit.summary.file import Summary, summarise

Result = TypeVar("Result")

GRAPHS = "graphs"


@dataclass(frozen=True)
class Recipe:
    """How to get from a file to its models, one for each rank in it. This is what travels to the workers."""

    cache: Cache
    rules: Rules
    step_marker: str | None
    keep_graph: bool  # hand the graphs back with the summaries, since no cache will hold them

    def activity(self, trace: Trace, file: TraceFile) -> Activity:
        return Activity(trace, self.rules, self.step_marker, _inspected(trace, file))

    def activities(self, file: TraceFile, *, is_first_pass: bool = False) -> Iterator[Activity]:
        return (self.activity(trace, file) for trace in self.cache.traces(file, is_first_pass=is_first_pass))

    def key(self, what: str) -> str:
        return repr((what, self.rules, self.step_marker))

    def summaries(self, file: TraceFile, with_graphs: bool = True) -> tuple[list[Summary], list[RankGraph]]:
        """The graphs are made on the way, while the events are at hand."""
        graphs: list[RankGraph] = []
        files = with_dataflow(file)

        def build() -> list[Summary]:
            summaries = []
            for activity in self.activities(file, is_first_pass=True):
                own = account(activity)
                summaries.append(summarise(activity, own))
                if with_graphs:
                    graphs.append(rank_graph(activity, own, summaries[-1].collectives))
            if with_graphs:
                self.cache.derived(files, self.key(GRAPHS), lambda: graphs)
            return summaries

        return self.cache.derived(files, self.key("summaries"), build), graphs if self.keep_graph else []

    def graphs(self, file: TraceFile) -> list[RankGraph]:
        def graph(activity: Activity) -> RankGraph:
            return rank_graph(activity, account(activity), collective_rows(activity)[0])

        return self.cache.derived(
            with_dataflow(file), self.key(GRAPHS), lambda: list(map(graph, self.activities(file)))
        )

    def apply(
        self, function: Callable[..., Result], arguments: tuple[Any, ...], file: TraceFile
    ) -> list[Result]:
        key = self.key(f"{function.__module__}.{function.__qualname__}{arguments!r}")
        return self.cache.derived(
            with_dataflow(file), key, lambda: [function(one, *arguments) for one in self.activities(file)]
        )


def with_dataflow(file: TraceFile) -> list[TraceFile]:
    """All that is read for one trace."""
    beside = dataflow_path(file.path)
    return [file, TraceFile.at(beside)] if beside.is_file() and not file.identity else [file]


def _inspected(trace: Trace, file: TraceFile) -> Dataflow | None:
    try:
        return read_dataflow(file.path)
    except TracekitError as error:
        trace.info.warnings.append(TraceWarning("unreadable_file", str(error)))
        return None
