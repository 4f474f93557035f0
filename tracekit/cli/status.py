"""`tracekit status`."""

from pathlib import Path

import click

from tracekit.cli import options
from tracekit.read.collected.staging_paths import has_staging, staging_paths
from tracekit.text import printable


@click.command(epilog="FOLDER is the output folder of `collect`.")
@click.argument("folder", type=options.PATH)
@options.as_json
def status(folder: Path, as_json: bool) -> None:
    """Show each rank's step, rate and state, while the job runs or afterwards."""
    from tracekit.execution.watched import Watched, watched_job
    from tracekit.report import json_values
    from tracekit.report.status import status_report, status_text

    if has_staging(str(folder)):
        from tracekit.read.collected.recover import recover

        recover(folder, staging_paths(folder), lambda message: click.echo(printable(message), err=True))
    watched = Watched(watched_job(folder))
    click.echo(
        json_values.dumps(status_report(watched)) if as_json else status_text(watched, options.width())
    )
