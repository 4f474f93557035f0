"""The options that every command which reads traces shares, and the reading itself."""

import shutil
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import wraps
from inspect import Signature, signature
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from tracekit.errors import TracekitError
from tracekit.text import numbers_or_all

if TYPE_CHECKING:
    from tracekit.loaded import Loaded

Paths = Annotated[
    list[str],
    typer.Argument(metavar="PATH...", help="Trace files, folders, globs or archives; - for standard input."),
]
Window = Annotated[int | None, typer.Option(metavar="N", help="Only this profiling window, counted from 1.")]
Ranks = Annotated[str | None, typer.Option(metavar="LIST", help="Show only these ranks, such as 0,4-7.")]
Steps = Annotated[str | None, typer.Option(metavar="LIST", help="Only these steps, such as 11-13.")]
StepMarker = Annotated[
    str | None, typer.Option(metavar="TEXT", help="End a step with each span whose name holds this.")
]
Rules = Annotated[Path | None, typer.Option(metavar="FILE", help="More classification rules, in TOML.")]
NoCache = Annotated[bool, typer.Option("--no-cache", help="Neither read nor write the cache.")]
Jobs = Annotated[
    int | None, typer.Option(min=1, metavar="N", help="Files read at once. Default: as CPU and memory allow.")
]
Dask = Annotated[str | None, typer.Option(metavar="ADDRESS", help="Read the files on this Dask cluster.")]
Json = Annotated[bool, typer.Option("--json", help="Print JSON.")]
Markdown = Annotated[bool, typer.Option("--markdown", help="Print Markdown.")]


def width() -> int:
    """Of running text."""
    return max(min(shutil.get_terminal_size().columns, 100), 40) if sys.stdout.isatty() else 80


def check_unicode_paths(run: "Loaded", form: str) -> None:
    """For output that names the traces, in a form that cannot hold stray bytes."""
    from tracekit.loaded import job_of

    for file in job_of(run).files:
        try:
            file.summary.info.path.encode()
        except UnicodeEncodeError:
            raise TracekitError(
                f"{form} cannot hold the path {file.summary.info.path}, which is not UTF-8. Rename it."
            ) from None


@contextmanager
def _progress_bar() -> Iterator[Callable[[int, int], None] | None]:
    if not sys.stderr.isatty():
        yield None
        return
    from rich.console import Console
    from rich.progress import BarColumn, MofNCompleteColumn, Progress, TimeElapsedColumn

    columns = ("Reading traces", BarColumn(), MofNCompleteColumn(), TimeElapsedColumn())
    with Progress(*columns, console=Console(stderr=True), transient=True) as bar:
        task = bar.add_task("", total=None)
        yield lambda done, total: bar.update(task, completed=done, total=total)


@dataclass(frozen=True)
class Reading:
    """The options that say which part of a run to read, and how."""

    window: Window = None
    ranks: Ranks = None
    steps: Steps = None
    step_marker: StepMarker = None
    rules: Rules = None
    no_cache: NoCache = False
    jobs: Jobs = None
    dask: Dask = None

    def for_load(self) -> dict[str, Any]:
        """As keywords of `tracekit.load`, less those not given."""
        keywords = {
            "window": self.window,
            "ranks": numbers_or_all("--ranks", self.ranks),
            "steps": numbers_or_all("--steps", self.steps),
            "step_marker": self.step_marker,
            "rules": self.rules and str(self.rules),
            "cache": not self.no_cache,
            "jobs": self.jobs,
            "dask": self.dask,
        }
        return {name: value for name, value in keywords.items() if value is not None}

    def prepare(self, paths: Sequence[str]) -> None:
        """Starts the workers. Call it before anything imports pandas, so that they start meanwhile."""
        from tracekit.execution.workers.early import start_workers
        from tracekit.execution.workers.tuning import keep_freed_memory

        keep_freed_memory()
        if self.dask is None:
            start_workers(paths, self.jobs, read_ahead=not (self.no_cache or self.rules or self.step_marker))

    def open(self, paths: Sequence[str], label: str = "warning") -> "Loaded":
        """Loads the run, with a progress bar on a terminal, and prints its warnings."""
        keywords = self.for_load()
        self.prepare(paths)
        import pandas as pd

        from tracekit.api import load
        from tracekit.report.plain_text import wrap

        # Column names are strings too, and looking one up costs several times as much in Arrow's storage.
        pd.set_option("mode.string_storage", "python")
        with _progress_bar() as progress:
            run = load(paths, progress=progress, **keywords)
        for message in run.warnings()["message"]:
            typer.echo(wrap(message, width(), f"{label}: ", "  "), err=True)
        return run


def reads_traces(*left_out: str) -> Callable[[Callable[..., None]], Callable[..., None]]:
    """Puts the fields of `Reading`, less those named, in place of a command's parameter `reading`."""
    fields = signature(Reading).parameters.values()
    shared = [field for field in fields if field.name not in left_out]

    def decorate(command: Callable[..., None]) -> Callable[..., None]:
        @wraps(command)
        def with_options(**given: Any) -> None:
            reading = Reading(**{field.name: given.pop(field.name) for field in shared})
            from tracekit.execution.workers.early import end_workers

            try:
                command(**given, reading=reading)
            finally:
                end_workers()

        own = [one for one in signature(command).parameters.values() if one.name != "reading"]
        with_options.__annotations__ = {one.name: one.annotation for one in own + shared}
        vars(with_options)["__signature__"] = Signature(own + shared)
        return with_options

    return decorate


def check_one_form(as_json: bool, markdown: bool) -> None:
    if as_json and markdown:
        raise TracekitError("--json and --markdown both print the result. Choose one.")
