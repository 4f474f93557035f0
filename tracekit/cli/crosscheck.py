"""`tracekit crosscheck`."""

import typer

from tracekit.cli import options


def crosscheck(
    paths: options.Paths,
    as_json: options.Json = False,
    window: options.Window = None,
    ranks: options.Ranks = None,
    rules: options.Rules = None,
    no_cache: options.NoCache = False,
    jobs: options.Jobs = None,
) -> None:
    """Print our figures beside HolisticTraceAnalysis's, and why they differ."""
    from tracekit.crosscheck import check
    from tracekit.hta_bridge import require_hta
    from tracekit.report import json_values
    from tracekit.report.crosscheck import crosscheck_json, crosscheck_text

    require_hta()
    results = check.crosscheck(
        options.open_run(paths, window, ranks, rules=rules, no_cache=no_cache, jobs=jobs)
    )
    typer.echo(
        json_values.dumps(crosscheck_json(results)) if as_json else crosscheck_text(results, options.width())
    )
