"""The options that every command which reads traces shares, and the reading itself."""

import shutil
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from tracekit.errors import TracekitError
from tracekit.text import numbers as numbers

if TYPE_CHECKING:
    from tracekit.run import Run

Paths = Annotated[list[str], typer.Argument(metavar="PATH...", help="Trace files, folders or globs.")]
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


def check_unicode_paths(run: "Run", form: str) -> None:
    """For output that names the traces, in a form that cannot hold stray bytes."""
    for file in run._job.files:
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


def open_run(
    paths: Sequence[str],
    window: int | None = None,
    ranks: str | None = None,
    steps: str | None = None,
    step_marker: str | None = None,
    rules: Path | None = None,
    no_cache: bool = False,
    jobs: int | None = None,
    dask: str | None = None,
    label: str = "warning",
) -> "Run":
    """Loads the run, with a progress bar on a terminal, and prints its warnings."""
    chosen_ranks, chosen_steps = numbers("--ranks", ranks), numbers("--steps", steps)
    from tracekit.report.plain_text import wrap
    from tracekit.run import load

    with _progress_bar() as progress:
        run = load(
            paths,
            window=window,
            ranks=chosen_ranks,
            steps=chosen_steps,
            step_marker=step_marker,
            rules=rules,
            cache=not no_cache,
            jobs=jobs,
            dask=dask,
            progress=progress,
        )
    for message in run.warnings()["message"]:
        typer.echo(wrap(message, width(), f"{label}: ", "  "), err=True)
    return run
