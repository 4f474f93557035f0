"""`tracekit diff`."""

from collections.abc import Sequence

import click

from tracekit.cli import options
from tracekit.errors import TracekitError


@click.command(
    epilog="BEFORE and AFTER are each traces (a file, a folder or a quoted glob), or a report from "
    "`analyze --json`. `-` reads a pipe."
)
@click.argument("before")
@click.argument("after")
@click.option(
    "--fail-if",
    multiple=True,
    metavar="GATE",
    help="Exit 1 if this grew past a limit, as in 'step>5%', 'comm_wait>2ms' or 'launches>100'. Repeatable.",
)
@options.flag("--allow-noise", "Pass a gate whose change is within step-to-step noise.")
@options.as_json
@options.markdown
@click.option("--show", metavar="TABLE", help="Print one table in full, such as `kernels`.")
@options.reads_traces()
def diff(
    before: str,
    after: str,
    fail_if: Sequence[str],
    allow_noise: bool,
    as_json: bool,
    markdown: bool,
    show: str | None,
    reading: options.Reading,
) -> None:
    """Explain the change in step time between two runs."""
    options.check_one_form(as_json, markdown)
    from tracekit.diff.breakdown import breakdown
    from tracekit.diff.comparison import Compared
    from tracekit.diff.gate_text import parse_gate
    from tracekit.diff.gates import judge
    from tracekit.diff.saved import saved_breakdown
    from tracekit.report import diff as report
    from tracekit.report import json_values, plain_text
    from tracekit.report.markdown_text import table_markdown

    gates = [parse_gate(text) for text in fail_if]
    saved = [saved_breakdown(path) for path in (before, after)]
    choices = (reading.window, reading.ranks, reading.steps, reading.step_marker, reading.rules)
    if all(saved) and any(choice is not None for choice in choices):
        raise TracekitError(
            "Both sides are saved reports, whose window, ranks, steps and rules are fixed. "
            "Give those options to `tracekit analyze --json`, or compare the traces."
        )
    comparison = Compared(
        *(
            found or breakdown(reading.open([path], f"warning ({side})"))
            for side, path, found in zip(("before", "after"), (before, after), saved, strict=True)
        )
    )
    judgements = [judge(gate, comparison, allow_noise) for gate in gates]
    if show:
        frame = comparison.table(show)
        if as_json:
            click.echo(json_values.dumps(json_values.records(frame)))
        else:
            click.echo(table_markdown(frame) if markdown else plain_text.table_text(frame))
    elif as_json:
        click.echo(json_values.dumps(report.diff_json(comparison, judgements)))
    elif markdown:
        click.echo(report.diff_markdown(comparison, judgements))
    else:
        click.echo(report.diff_text(comparison, judgements, options.width()))
    if failed := [judgement for judgement in judgements if judgement.failed]:
        for judgement in failed if show or as_json or markdown else []:
            click.echo(plain_text.wrap(report.judgement_line(judgement), options.width()), err=True)
        raise SystemExit(1)
