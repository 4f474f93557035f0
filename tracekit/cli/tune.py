"""`tracekit tune`."""

import signal
from typing import Annotated

import typer

from tracekit.cli import bench, options


def tune(
    command: Annotated[list[str], typer.Argument(metavar="-- COMMAND...", help="The job, as you run it.")],
    budget: Annotated[
        float | None,
        typer.Option(metavar="SECONDS", help="Stop after this long.  [default: about 300 for each setting]"),
    ] = None,
    max_trials: Annotated[int, typer.Option(min=1, metavar="N", help="The most settings to try.")] = 8,
    allow_numerics: Annotated[
        bool, typer.Option("--allow-numerics", help="Also try TF32, autocast and torch.compile.")
    ] = False,
    steps: bench.Steps = None,
    warmup: bench.Warmup = None,
    step_on: Annotated[str, typer.Option(help="What ends a step, as for collect.")] = "auto",
    writable: bench.Writable = None,
    hang_after: bench.HangAfter = None,
    as_json: options.Json = False,
) -> None:
    """Try the settings that findings name on the unmodified job, and list the edits that prove a gain."""
    from tracekit.bench.plan import Settings
    from tracekit.collect.command import exit_like
    from tracekit.collect.tell import tell
    from tracekit.report.json_values import dumps
    from tracekit.tune import report, search

    settings = Settings(
        budget,
        allow_numerics,
        steps=steps,
        warmup=warmup,
        step_on=step_on,
        writable=writable or (),
        hang_after_s=hang_after,
    )
    tuning = search.tune(command, settings, tell, max_trials)
    typer.echo(dumps(report.tune_json(tuning)) if as_json else report.tune_text(tuning, options.width()))
    if tuning.interrupted:
        exit_like(-signal.SIGINT)
