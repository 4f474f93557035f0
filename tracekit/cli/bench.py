"""`tracekit bench`."""

import signal
import sys
from pathlib import Path
from string import ascii_uppercase
from typing import Annotated

import typer

from tracekit.cli import options
from tracekit.errors import TracekitError

Budget = Annotated[
    float | None,
    typer.Option(metavar="SECONDS", help="Stop after this long.  [default: 300, but at least 6 rounds]"),
]
Steps = Annotated[
    int | None, typer.Option(metavar="N", help="Steps per launch.  [default: chosen by the first launch]")
]
Warmup = Annotated[
    int | None, typer.Option(metavar="N", help="Steps that are not timed.  [default: at least a third]")
]
AllowNumerics = Annotated[
    bool, typer.Option("--allow-numerics", help="Accept the rounding of TF32, autocast or torch.compile.")
]
Writable = Annotated[
    list[Path] | None,
    typer.Option(metavar="PATH", help="Let trials change this file or folder, such as a cache. Repeatable."),
]
HangAfter = Annotated[
    float | None, typer.Option(metavar="SECONDS", help="End a launch in which no step ends for this long.")
]


def bench(
    commands: Annotated[
        list[str], typer.Argument(metavar="'COMMAND'...", help="Two or more jobs, each in quotes.")
    ],
    budget: Budget = None,
    steps: Steps = None,
    warmup: Warmup = None,
    step_on: Annotated[str, typer.Option(help="What ends a step, as for collect.")] = "auto",
    allow_numerics: AllowNumerics = False,
    writable: Writable = None,
    hang_after: HangAfter = None,
    fail_if: Annotated[
        list[str] | None,
        typer.Option(
            metavar="GATE",
            help="Exit 1 if training differs, or this grew past a limit, as in 'step>5%' or "
            "'peak_memory>10%'. Repeatable.",
        ),
    ] = None,
    allow_noise: Annotated[
        bool, typer.Option("--allow-noise", help="Pass a gate whose change is within the launches' noise.")
    ] = False,
    as_json: options.Json = False,
    markdown: options.Markdown = False,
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
    limits = [gates.bench_gate(text) for text in fail_if or []]
    settings = Settings(
        budget,
        allow_numerics,
        steps=steps,
        warmup=warmup,
        step_on=step_on,
        writable=writable or (),
        hang_after_s=hang_after,
    )

    def is_clear(result: Result, baseline: Result) -> bool:
        if not limits:
            return result.is_clear
        decided = all(gates.is_decided(gate, result, baseline) for gate in limits)
        return decided and not result.sameness.needs_launches

    measured = compare(list(map(Variant, ascii_uppercase, commands)), settings, tell, is_clear)
    baseline, *others = measured.results
    judgements = [gates.judge(gate, result, baseline, allow_noise) for gate in limits for result in others]
    if as_json:
        typer.echo(dumps(report.bench_json(measured, judgements)))
    elif markdown:
        typer.echo(report.bench_markdown(measured, judgements))
    else:
        typer.echo(report.bench_text(measured, judgements, options.width(), as_typed=sys.stdout.isatty()))
    not_passed = [judgement for judgement in judgements if judgement.failed is not False]
    for judgement in not_passed if as_json or markdown else []:
        typer.echo(report.judgement_line(judgement), err=True)
    if measured.interrupted:
        exit_like(-signal.SIGINT)
    if not_passed:
        raise typer.Exit(1 if any(judgement.failed for judgement in not_passed) else 2)


def _check_commands(commands: list[str]) -> None:
    is_unquoted = any(Path(word).name.rstrip("0123456789.") in ("python", "torchrun") for word in commands)
    if not 2 <= len(commands) <= len(ascii_uppercase) or is_unquoted:
        raise TracekitError(
            f"Give 2 to {len(ascii_uppercase)} commands, each in quotes, as in: "
            "tracekit bench 'python train.py' 'python train.py --workers 4'"
        )
