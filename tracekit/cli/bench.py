"""`tracekit bench`."""

import signal
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from string import ascii_uppercase
from typing import Any

import click

from tracekit.cli import options
from tracekit.errors import TracekitError

# The fields of `Settings` that `tune` takes too.
launch_options = options.all_of(
    click.option(
        "--steps", type=int, metavar="N", help="Steps per launch.  [default: chosen by the first launch]"
    ),
    click.option(
        "--warmup", type=int, metavar="N", help="Steps that are not timed.  [default: at least a third]"
    ),
    click.option("--step-on", default="auto", show_default=True, help="What ends a step, as for collect."),
    click.option(
        "--writable",
        type=options.PATH,
        multiple=True,
        help="Let trials change this file or folder, such as a cache. Repeatable.",
    ),
    click.option(
        "--hang-after",
        "hang_after_s",
        type=float,
        metavar="SECONDS",
        help="End a launch in which no step ends for this long.",
    ),
)


def budget(default: str) -> Callable[[options.Command], options.Command]:
    return click.option(
        "--budget",
        "budget_s",
        type=float,
        metavar="SECONDS",
        help=f"Stop after this long.  [default: {default}]",
    )


@click.command(epilog="Give two or more jobs, each in quotes.")
@click.argument("commands", nargs=-1, required=True, metavar="'COMMAND'...")
@budget("300, but at least 6 rounds")
@launch_options
@options.flag("--allow-numerics", "Accept the rounding of TF32, autocast or torch.compile.")
@click.option(
    "--fail-if",
    multiple=True,
    metavar="GATE",
    help="Exit 1 if training differs, or this grew past a limit, as in 'step>5%' or 'peak_memory>10%'. "
    "Repeatable.",
)
@options.flag("--allow-noise", "Pass a gate whose change is within the launches' noise.")
@options.as_json
@options.markdown
def bench(
    commands: Sequence[str],
    fail_if: Sequence[str],
    allow_noise: bool,
    as_json: bool,
    markdown: bool,
    **given: Any,
) -> None:
    """Measure whether a change makes steps faster, and leaves training the same."""
    options.check_one_form(as_json, markdown)
    from tracekit.bench import gates, report
    from tracekit.bench.plan import Settings, Variant
    from tracekit.bench.results import Result
    from tracekit.bench.rounds import compare
    from tracekit.collect.command import exit_like
    from tracekit.collect.tell import tell
    from tracekit.report.json_values import dumps

    _check_commands(commands)
    limits = [gates.bench_gate(text) for text in fail_if]
    settings = Settings(**given)

    def is_clear(result: Result, baseline: Result) -> bool:
        if not limits:
            return result.is_clear
        decided = all(gates.is_decided(gate, result, baseline) for gate in limits)
        return decided and not result.sameness.needs_launches

    measured = compare(list(map(Variant, ascii_uppercase, commands)), settings, tell, is_clear)
    baseline, *others = measured.results
    judgements = [gates.judge(gate, result, baseline, allow_noise) for gate in limits for result in others]
    if as_json:
        click.echo(dumps(report.bench_json(measured, judgements)))
    elif markdown:
        click.echo(report.bench_markdown(measured, judgements))
    else:
        click.echo(report.bench_text(measured, judgements, options.width(), as_typed=sys.stdout.isatty()))
    not_passed = [judgement for judgement in judgements if judgement.failed is not False]
    for judgement in not_passed if as_json or markdown else []:
        click.echo(report.judgement_line(judgement), err=True)
    if measured.interrupted:
        exit_like(-signal.SIGINT)
    if not_passed:
        raise SystemExit(1 if any(judgement.failed for judgement in not_passed) else 2)


def _check_commands(commands: Sequence[str]) -> None:
    is_unquoted = any(Path(word).name.rstrip("0123456789.") in ("python", "torchrun") for word in commands)
    if not 2 <= len(commands) <= len(ascii_uppercase) or is_unquoted:
        raise TracekitError(
            f"Give 2 to {len(ascii_uppercase)} commands, each in quotes, as in: "
            "tracekit bench 'python train.py' 'python train.py --workers 4'"
        )
