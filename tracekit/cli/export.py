"""`tracekit export`."""

import os
from enum import Enum
from pathlib import Path
from typing import Annotated

import typer

from tracekit.cli import options
from tracekit.errors import TracekitError
from tracekit.text import plural, printable


class Format(str, Enum):
    perfetto = "perfetto"
    csv = "csv"
    parquet = "parquet"


@options.reads_traces()
def export(
    paths: options.Paths,
    output: Annotated[
        Path | None,
        typer.Option(
            "--output",
            "-o",
            metavar="PATH",
            help="The trace, gzipped if it ends in .gz (default: run.perfetto.gz); "
            "or the folder for tables (default: tables).",
        ),
    ] = None,
    kind: Annotated[
        Format | None, typer.Option("--format", help="Default: perfetto; csv if --table is given.")
    ] = None,
    table: Annotated[
        list[str] | None, typer.Option(metavar="NAME", help="Only this table. Repeatable.")
    ] = None,
    *,
    reading: options.Reading,
) -> None:
    """Write one aligned trace for Perfetto, or the tables as CSV or Parquet."""
    reading.prepare(paths)
    from tracekit.loaded import TABLES, table_named
    from tracekit.report.output import check_replaceable
    from tracekit.report.perfetto import is_export, write_perfetto
    from tracekit.report.table_files import write_tables

    names = [table_named(name.replace("-", "_")).name for name in table or TABLES]
    kind = kind or (Format.csv if table else Format.perfetto)
    if table and kind == Format.perfetto:
        raise TracekitError("--table does not go with a Perfetto trace. Give --format csv or parquet.")
    output = output or Path("run.perfetto.gz" if kind == Format.perfetto else "tables")
    if kind == Format.perfetto:
        check_replaceable(output, is_export)
        _check_apart(output, paths)
    run = reading.open(paths)

    if kind == Format.perfetto:
        events = plural(write_perfetto(run, output), "event")
        typer.echo(printable(f"Wrote {events} to {output}. Open it at https://ui.perfetto.dev."))
        return
    if kind == Format.parquet:
        options.check_unicode_paths(run, "Parquet")
    written, missing = write_tables(run, output, kind.value, names)
    if not written:
        raise TracekitError(next(iter(missing.values())))
    for name, reason in missing.items():
        typer.echo(printable(f"warning: no table `{name}`. {reason}"), err=True)
    typer.echo(printable(f"Wrote {plural(len(written), 'table')} to {output}."))


def _check_apart(output: Path, paths: list[str]) -> None:
    from tracekit.read.discover import is_candidate

    above = Path(os.path.realpath(output)).parents  # `resolve` raises on a symlink loop
    inputs = [Path(os.path.realpath(os.path.expanduser(path))) for path in paths]
    if is_candidate(output.name) and any(path in above for path in inputs):
        raise TracekitError(
            f"{output} would be taken for one of the run's traces from now on. Put it in another folder, "
            f"or name it {output.name.partition('.')[0]}.perfetto."
        )
