"""`tracekit crosscheck`."""

from collections.abc import Sequence

import click

from tracekit.cli import options


@click.command(epilog=options.PATHS_HELP)
@options.paths
@options.as_json
@options.reads_traces("steps", "step_marker", "dask")
def crosscheck(paths: Sequence[str], as_json: bool, reading: options.Reading) -> None:
    """Print tracekit's figures beside HolisticTraceAnalysis's, and why they differ."""
    reading.prepare(paths)
    from tracekit.crosscheck import check
    from tracekit.hta_bridge import require_hta
    from tracekit.report import json_values
    from tracekit.report.crosscheck import crosscheck_json, crosscheck_text

    require_hta()
    results = check.crosscheck(reading.open(paths))
    click.echo(
        json_values.dumps(crosscheck_json(results)) if as_json else crosscheck_text(results, options.width())
    )
