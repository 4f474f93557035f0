"""The options that every command which reads traces shares, and the reading itself."""

import shutil
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import reduce, wraps
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from tracekit.errors import TracekitError
from tracekit.text import numbers_or_all

if TYPE_CHECKING:
    from tracekit.loaded import Loaded

Command = Callable[..., None]
PATH = click.Path(path_type=Path)
POSITIVE = click.IntRange(min=1)
PATHS_HELP = "PATH is a trace file, a folder, a glob or an archive; - for standard input."
# Everything from the job's first word on is the job's, with or without `--`.
TAKES_A_JOB = {"allow_interspersed_args": False}


def flag(name: str, meaning: str) -> Callable[[Command], Command]:
    return click.option(name, is_flag=True, help=meaning)


paths = click.argument("paths", nargs=-1, required=True, metavar="PATH...")
job = click.argument("command", nargs=-1, required=True, metavar="-- COMMAND...")
as_json = click.option("--json", "as_json", is_flag=True, help="Print JSON.")
markdown = flag("--markdown", "Print Markdown.")
_READING = {
    "window": click.option(
        "--window", type=int, metavar="N", help="Only this profiling window, counted from 1."
    ),
    "ranks": click.option("--ranks", metavar="LIST", help="Show only these ranks, such as 0,4-7."),
    "steps": click.option("--steps", metavar="LIST", help="Only these steps, such as 11-13."),
    "step_marker": click.option("--step-marker", help="End a step with each span whose name holds this."),
    "rules": click.option("--rules", type=PATH, metavar="FILE", help="More classification rules, in TOML."),
    "no_cache": flag("--no-cache", "Neither read nor write the cache."),
    "jobs": click.option(
        "--jobs", type=POSITIVE, metavar="N", help="Files read at once. Default: as CPU and memory allow."
    ),
    "dask": click.option("--dask", metavar="ADDRESS", help="Read the files on this Dask cluster."),
}


def all_of(*options: Callable[[Command], Command]) -> Callable[[Command], Command]:
    """Several options as one decorator. The help lists them in this order."""
    return lambda command: reduce(lambda inner, option: option(inner), reversed(options), command)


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

    window: int | None = None
    ranks: str | None = None
    steps: str | None = None
    step_marker: str | None = None
    rules: Path | None = None
    no_cache: bool = False
    jobs: int | None = None
    dask: str | None = None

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
            click.echo(wrap(message, width(), f"{label}: ", "  "), err=True)
        return run


def reads_traces(*left_out: str) -> Callable[[Command], Command]:
    """Adds the options of `Reading`, less those named, and hands them to the command as `reading`."""
    names = [name for name in _READING if name not in left_out]

    def decorate(command: Command) -> Command:
        @all_of(*(_READING[name] for name in names))
        @wraps(command)
        def with_options(**given: Any) -> None:
            reading = Reading(**{name: given.pop(name) for name in names})
            from tracekit.execution.workers.early import end_workers

            try:
                command(**given, reading=reading)
            finally:
                end_workers()

        return with_options

    return decorate


def check_one_form(as_json: bool, markdown: bool) -> None:
    if as_json and markdown:
        raise TracekitError("--json and --markdown both print the result. Choose one.")
