"""`tracekit capture`."""

import shlex
from pathlib import Path

import click

from tracekit.cli import options
from tracekit.collect.tell import tell


@click.command(epilog="FOLDER is the output folder of a running `collect`.")
@click.argument("folder", type=options.PATH)
@click.option(
    "--active", type=options.POSITIVE, metavar="N", help="Steps to record.  [default: as `collect` does]"
)
@click.option(
    "--timeout", type=click.FloatRange(min=0), metavar="SECONDS", help="Stop waiting after this long."
)
def capture(folder: Path, active: int | None, timeout: float | None) -> None:
    """Record a window of a running job now, and give its verdict."""
    from tracekit.api import load
    from tracekit.collect.capture import capture as capture_window
    from tracekit.loaded import job_of
    from tracekit.report.plain_text import wrap
    from tracekit.report.terminal import verdict_text
    from tracekit.report.whole_run import change_from_baseline

    captured = capture_window(folder, active, timeout, tell)
    run = load(captured.job_folder)
    paths = {str(path) for path in captured.files.values()}
    windows = [file.window for file in job_of(run).files if file.summary.info.path in paths]
    if not windows:  # The folder holds a newer run too.
        run, windows = load(sorted(paths)), [1]
    click.echo(verdict_text(run.select(window=windows[0]), options.width()))
    if windows[0] > 1:
        click.echo(wrap(change_from_baseline(run, baseline=1, windows=windows[:1]), options.width()))
    tell(f"next: tracekit analyze {shlex.quote(str(captured.job_folder))} --window {windows[0]}")
