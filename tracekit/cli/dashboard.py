"""`tracekit dashboard`."""

import glob
import json
import os
from collections.abc import Sequence
from pathlib import Path

import click

from tracekit.cli import options
from tracekit.errors import TracekitError
from tracekit.text import printable

_USUAL_FOLDER = "profilers"  # where `collect` writes by default


@click.command(
    epilog="PATH is a trace file, a folder or a glob, or the saved JSON of bench or tune. "
    "Default: those under this folder."
)
@click.argument("paths", nargs=-1, metavar="[PATH]...")
@click.option(
    "--port", type=click.IntRange(1, 65535), metavar="N", help="Default: the first free one from 8501."
)
@options.reads_traces("window", "ranks", "steps")
def dashboard(paths: Sequence[str], port: int | None, reading: options.Reading) -> None:
    """Explore runs in a browser. It is served on loopback only, and needs the token in the printed URL."""
    from tracekit.cli.server import listen, serve
    from tracekit.read.rule_file import read_rules

    if reading.rules:
        read_rules(reading.rules)  # to fail here, and not on every page
    settings = {"runs": offered_runs(list(paths)), "loading": reading.for_load()}
    serve(listen(port), json.dumps(settings))


def offered_runs(paths: list[str]) -> list[list[str]]:
    """The paths of each run, and then of each saved result of `bench` or `tune`. The first is opened."""
    from tracekit.read.discover import find_runs
    from tracekit.read.measurements import is_measurement

    measured = [path for path in paths or sorted(glob.glob("*.json")) if is_measurement(path)]
    rest = [path for path in paths if path not in measured]
    if not paths and (found := find_runs(".")):
        runs = [[str(run)] for run in found]
    else:
        runs = _runs_at(rest or [_USUAL_FOLDER]) if rest or not measured else []
    return [*runs, *([path] for path in measured)]


def _runs_at(paths: list[str]) -> list[list[str]]:
    from tracekit.execution.watched import watched_without_traces
    from tracekit.read.awaited import awaits_job
    from tracekit.read.collected.staging_paths import has_staging
    from tracekit.read.discover import discover
    from tracekit.read.memory_snapshot import snapshots_at

    try:
        discover(paths)
    except TracekitError as no_traces:
        # Reading will publish what a killed `collect` has left.
        if not (awaits_job(paths) or any(map(has_staging, paths)) or any(map(snapshots_at, paths))):
            watched_without_traces(paths, no_traces)  # A step log or a hang's dumps will do; else it raises.
        if awaits_job(paths) and (missing := [path for path in paths if not os.path.isdir(path)]):
            names = printable(", ".join(missing))
            click.echo(f"There is no folder {names} yet. The pages will wait for a job to make it.", err=True)
            return [[run] for run in _each_run(paths)]
    if not all(map(os.path.isdir, paths)):
        return [paths, *([path] for path in paths if len(paths) == 2)]
    apart = _each_run(paths)
    if len(apart) == 1:
        return [paths]
    return [*([run] for run in apart), *([paths] if len(paths) > 1 else [])]


def _each_run(folders: list[str]) -> list[str]:
    from tracekit.read.discover import find_runs

    return list(dict.fromkeys(str(run) for path in folders for run in find_runs(path) or [Path(path)]))
