"""`tracekit analyze`."""

import shutil
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from tracekit.cli import options
from tracekit.errors import TracekitError

if TYPE_CHECKING:
    from tracekit.loaded import Loaded

_ROWS_ON_A_TERMINAL = 40


@click.command(epilog=options.PATHS_HELP)
@options.paths
@options.as_json
@options.flag("--brief", "Print only the verdict, findings and warnings, as JSON under 8 KB.")
@options.markdown
@click.option(
    "--html", type=options.PATH, metavar="FILE", help="Also write the report, with charts, as one HTML file."
)
@click.option("--show", metavar="TABLE", help="Print one table; `--show tables` lists them.")
@click.option(
    "--peaks",
    metavar="LIST",
    help="The GPU's peak TFLOP/s and GB/s, if tracekit lacks them, as in bf16=989,memory=3350.",
)
@click.option(
    "--samples-per-step", type=float, metavar="N", help="The global batch size, to report samples per second."
)
@click.option(
    "--tokens-per-step",
    type=float,
    metavar="N",
    help="The tokens of one step on all ranks, to report tokens per second.",
)
@options.reads_traces()
def analyze(
    paths: Sequence[str],
    as_json: bool,
    brief: bool,
    markdown: bool,
    html: Path | None,
    show: str | None,
    peaks: str | None,
    samples_per_step: float | None,
    tokens_per_step: float | None,
    reading: options.Reading,
) -> None:
    """Say why the step is slow, who is to blame, and what to do."""
    if brief and (show or markdown):
        raise TracekitError("--brief prints a short JSON report. Leave out --show and --markdown.")
    as_json |= brief
    options.check_one_form(as_json, markdown)
    reading.prepare(paths)
    from tracekit.loaded import TABLES, has_traces, table_named
    from tracekit.report import json_report, json_values, plain_text, terminal
    from tracekit.report.brief import brief as brief_report
    from tracekit.report.markdown import report_markdown
    from tracekit.report.overview import check_chosen
    from tracekit.report.throughput import Given
    from tracekit.tables.device.gpu_peaks import parse_peaks

    show = show and show.replace("-", "_")
    if show == "tables":
        for name in sorted(TABLES):
            click.echo(plain_text.wrap(TABLES[name].description, options.width(), f"{name:20}"))
        return
    if show is not None:
        table_named(show)
    if peaks is not None and show not in (None, "flops", "utilisation"):
        raise TracekitError("--peaks goes with the report, `--show flops` or `--show utilisation`.")
    table_options = {} if peaks is None else {"peaks": parse_peaks(peaks)}
    given = Given(samples_per_step, tokens_per_step, **table_options)
    if given.sizes and show and not html:
        raise TracekitError("--samples-per-step and --tokens-per-step go with the report, not with --show.")
    run = reading.open(paths)
    if has_traces(run) and reading.ranks and (html or not show):
        check_chosen(run)
    if as_json and has_traces(run):
        options.check_unicode_paths(run, "JSON")
    if html:
        from tracekit.report.html import write_html

        write_html(run, html, given)
        click.echo(plain_text.wrap(f"Wrote {html}.", options.width()), err=True)
    if show:
        _show(run, show, table_options, as_json, markdown)
    elif brief:
        click.echo(json_values.dumps(brief_report(run)))
    elif as_json:
        click.echo(json_values.dumps(json_report.report(run, given)))
    else:
        click.echo(
            report_markdown(run, given)
            if markdown
            else terminal.report_text(run, paths, options.width(), given)
        )


def _show(run: "Loaded", name: str, table_options: dict[str, Any], as_json: bool, markdown: bool) -> None:
    from tracekit.report import json_values, plain_text, terminal
    from tracekit.report.empty_tables import why_empty
    from tracekit.report.markdown_text import table_markdown

    frame = getattr(run, name)(**table_options)
    if not len(frame):
        why = f"The table `{name}` is empty. {why_empty(run, name)}"
        click.echo(plain_text.wrap(why, options.width()), err=True)
    elif name == "flops" and frame["roof_share"].isna().all():
        click.echo("This device's peaks are not all known. Give them with --peaks.", err=True)
    if as_json:
        click.echo(json_values.dumps(json_values.records(frame)))
    elif not len(frame):
        return
    elif markdown:
        click.echo(table_markdown(frame))
    elif name == "findings":
        click.echo(terminal.findings_text(run, options.width()))
    elif sys.stdout.isatty():
        first = frame.head(_ROWS_ON_A_TERMINAL).drop(columns="full_name", errors="ignore")
        click.echo(plain_text.table_text(first, shutil.get_terminal_size().columns))
        if len(frame) > len(first):
            click.echo(
                f"{len(first)} of {len(frame):,} rows; pipe the output, or add --json, for all.", err=True
            )
    else:
        click.echo(plain_text.table_text(frame.drop(columns="full_name", errors="ignore")))
