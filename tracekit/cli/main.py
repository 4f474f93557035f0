"""The `tracekit` command. Command modules import what is heavy inside their functions."""

import io
import os
import sys
from typing import NoReturn

import click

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

_CLOSED_PIPE = 141  # as a shell reports SIGPIPE


class _InOrderOfUse(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(self.commands)


app = _InOrderOfUse(
    help="Why is my training step slow, which rank is to blame, and what would I gain by fixing it?",
    commands=[
        collect.collect,
        capture.capture,
        status.status,
        analyze.analyze,
        whatif.whatif,
        diff.diff,
        bench.bench,
        tune.tune,
        crosscheck.crosscheck,
        dashboard.dashboard,
        export.export,
        mcp.mcp,
    ],
)


for _command in app.commands.values():  # click would cut a long first sentence off.
    _command.short_help = (_command.help or "").partition(". ")[0].removesuffix(".") + "."


def _show_version(context: click.Context, _: click.Parameter, wanted: bool) -> None:
    if wanted:
        click.echo(f"tracekit {__version__} ({reader_in_use()} reader)")
        context.exit()


app.params.append(
    click.Option(
        ["--version"], is_flag=True, expose_value=False, callback=_show_version, help="Show the version."
    )
)


def main() -> None:
    for name in ("stdout", "stderr"):
        if getattr(sys, name) is None:  # closed by the caller
            setattr(sys, name, open(os.devnull, "w"))  # noqa: SIM115
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # The locale may lack a name's characters.
    try:
        # click's own `main` ends Ctrl-C and a closed pipe in status 1, which here means that a gate failed.
        with app.make_context("tracekit", sys.argv[1:]) as context:
            app.invoke(context)
    except click.exceptions.Exit as ended:
        sys.exit(ended.exit_code)
    except click.ClickException as error:
        error.show()
        sys.exit(error.exit_code)
    except TracekitError as error:
        _fail("\n".join(printable(line) for line in str(error).split("\n")))
    except MemoryError:
        _fail("Out of memory. Read fewer files at once (--jobs 1), or fewer files.")
    except OSError as error:  # the output could not be written
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        if isinstance(error, BrokenPipeError):
            sys.exit(_CLOSED_PIPE)
        where = printable(str(error.filename or "The output"))
        _fail(f"{where}: {error.strerror or error}. Free some space, or choose another place.")
    sys.exit(0)


def _fail(message: str) -> NoReturn:
    try:
        print(f"error: {message}", file=sys.stderr)
    except OSError:  # The status must still not read as a failed gate.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stderr.fileno())
    sys.exit(2)
