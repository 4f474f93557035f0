"""`tracekit crosscheck`."""

import typer

from tracekit.cli import options


@options.reads_traces("steps", "step_marker", "dask")
def crosscheck(
    paths: options.Paths,
    as_json: options.Json = False,
    *,
    reading: options.Reading,
) -> None:
    """Print tracekit's figures beside HolisticTraceAnalysis's, and why they differ."""
    reading.prepare(paths)
    from tracekit.crosscheck import check
    from tracekit.hta_bridge import require_hta
    from tracekit.report import json_values
    from tracekit.report.crosscheck import crosscheck_json, crosscheck_text

    require_hta()
    results = check.crosscheck(reading.open(paths))
    typer.echo(
        json_values.dumps(crosscheck_json(results)) if as_json else crosscheck_text(results, options.width())
    )
