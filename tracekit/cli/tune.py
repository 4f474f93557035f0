"""`tracekit tune`."""

import signal
from collections.abc import Sequence
from typing import Any

import click

from tracekit.cli import bench, options


@click.command(context_settings=options.TAKES_A_JOB, epilog="COMMAND is the job, as you run it.")
@options.job
@bench.budget("about 300 for each setting")
@click.option(
    "--max-trials",
    type=options.POSITIVE,
    default=8,
    show_default=True,
    metavar="N",
    help="The most settings to try.",
)
@options.flag("--allow-numerics", "Also try TF32, autocast and torch.compile.")
@bench.launch_options
@options.as_json
def tune(command: Sequence[str], max_trials: int, as_json: bool, **given: Any) -> None:
    """Try the settings that findings name on the unmodified job, and list the edits that prove a gain."""
    from tracekit.bench.plan import Settings
    from tracekit.collect.command import exit_like
    from tracekit.collect.tell import tell
    from tracekit.report.json_values import dumps
    from tracekit.tune import report, search

    tuning = search.tune(list(command), Settings(**given), tell, max_trials)
    click.echo(dumps(report.tune_json(tuning)) if as_json else report.tune_text(tuning, options.width()))
    if tuning.interrupted:
        exit_like(-signal.SIGINT)
