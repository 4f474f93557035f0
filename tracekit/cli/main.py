"""The `tracekit` command. Command modules import what is heavy inside their functions."""

import io
import os
import sys
from typing import Annotated, NoReturn

import typer

from tracekit import __version__
from tracekit.cli import (
    analyze,
    bench,
    capture,
    collect,
    crosscheck,
    dashboard,
    diff,
    export,
    mcp,
    status,
    tune,
    whatif,
)
from tracekit.errors import TracekitError
from tracekit.read import reader_in_use
from tracekit.text import printable

app = typer.Typer(
    add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False, rich_markup_mode=None
)
app.command(context_settings=collect.CONTEXT_SETTINGS)(collect.collect)
app.command()(capture.capture)
app.command()(status.status)
app.command()(analyze.analyze)
app.command()(whatif.whatif)
app.command()(diff.diff)
app.command()(bench.bench)
app.command(context_settings=collect.CONTEXT_SETTINGS)(tune.tune)
app.command()(crosscheck.crosscheck)
app.command()(dashboard.dashboard)
app.command()(export.export)
app.command()(mcp.mcp)


def _show_version(wanted: bool) -> None:
    if wanted:
        typer.echo(f"tracekit {__version__} ({reader_in_use()} reader)")
        raise typer.Exit


@app.callback()
def _root(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, is_eager=True, help="Show the version.")
    ] = False,
) -> None:
    """Why is my training step slow, which rank is to blame, and what would I gain by fixing it?"""


def main() -> None:
    for name in ("stdout", "stderr"):
        if getattr(sys, name) is None:  # closed by the caller
            setattr(sys, name, open(os.devnull, "w"))  # noqa: SIM115
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # The locale may lack a name's characters.
    try:
        app(prog_name="tracekit")
    except SystemExit as ended:
        # A closed pipe ends in status 1 by default, which here means that a gate failed.
        sys.exit(141 if isinstance(ended.__context__, BrokenPipeError) else ended.code)
    except TracekitError as error:
        _fail("\n".join(printable(line) for line in str(error).split("\n")))
    except MemoryError:
        _fail("Out of memory. Read fewer files at once (--jobs 1), or fewer files.")
    except OSError as error:  # the output could not be written
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        where = printable(str(error.filename or "The output"))
        _fail(f"{where}: {error.strerror or error}. Free some space, or choose another place.")


def _fail(message: str) -> NoReturn:
    try:
        print(f"error: {message}", file=sys.stderr)
    except OSError:  # The status must still not read as a failed gate.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stderr.fileno())
    sys.exit(2)
