"""`tracekit export`."""

import os
from collections.abc import Sequence
from pathlib import Path

import click

from tracekit.cli import options
from tracekit.errors import TracekitError
from tracekit.text import plural, printable


@click.command(epilog=options.PATHS_HELP)
@options.paths
@click.option(
    "--output",
    "-o",
    type=options.PATH,
    help="The trace, gzipped if it ends in .gz (default: run.perfetto.gz); "
    "or the folder for tables (default: tables).",
)
@click.option(
    "--format",
    "kind",
    type=click.Choice(["perfetto", "csv", "parquet"]),
    help="Default: perfetto; csv if --table is given.",
)
@click.option("--table", multiple=True, metavar="NAME", help="Only this table. Repeatable.")
@options.reads_traces()
def export(
    paths: Sequence[str],
    output: Path | None,
    kind: str | None,
    table: Sequence[str],
    reading: options.Reading,
) -> None:
    """Write one aligned trace for Perfetto, or the tables as CSV or Parquet."""
    reading.prepare(paths)
    from tracekit.loaded import TABLES, table_named
    from tracekit.report.output import check_replaceable
    from tracekit.report.perfetto import is_export, write_perfetto
    from tracekit.report.table_files import write_tables

    names = [table_named(name.replace("-", "_")).name for name in table or TABLES]
    kind = kind or ("csv" if table else "perfetto")
    if table and kind == "perfetto":
        raise TracekitError("--table does not go with a Perfetto trace. Give --format csv or parquet.")
    output = output or Path("run.perfetto.gz" if kind == "perfetto" else "tables")
    if kind == "perfetto":
        check_replaceable(output, is_export)
        _check_apart(output, paths)
    run = reading.open(paths)

    if kind == "perfetto":
        events = plural(write_perfetto(run, output), "event")
        click.echo(printable(f"Wrote {events} to {output}. Open it at https://ui.perfetto.dev."))
        return
    if kind == "parquet":
        options.check_unicode_paths(run, "Parquet")
    written, missing = write_tables(run, output, kind, names)
    if not written:
        raise TracekitError(next(iter(missing.values())))
    for name, reason in missing.items():
        click.echo(printable(f"warning: no table `{name}`. {reason}"), err=True)
    click.echo(printable(f"Wrote {plural(len(written), 'table')} to {output}."))


def _check_apart(output: Path, paths: Sequence[str]) -> None:
    from tracekit.read.discover import is_candidate

    above = Path(os.path.realpath(output)).parents  # `resolve` raises on a symlink loop
    inputs = [Path(os.path.realpath(os.path.expanduser(path))) for path in paths]
    if is_candidate(output.name) and any(path in above for path in inputs):
        raise TracekitError(
            f"{output} would be taken for one of the run's traces from now on. Put it in another folder, "
            f"or name it {output.name.partition('.')[0]}.perfetto."
        )
