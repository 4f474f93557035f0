"""The `tracekit` command. Command modules import what is heavy inside their functions."""

import io
import os
import sys
from importlib import import_module
from typing import NoReturn

import click

from tracekit import __version__
from tracekit.errors import TracekitError
from tracekit.read import reader_in_use
from tracekit.text import printable

_CLOSED_PIPE = 141  # as a shell reports SIGPIPE


# In the order of their use. `NAME` is the function of that name in `tracekit/cli/NAME.py`.
COMMANDS = (
    *("collect", "capture", "status", "analyze", "whatif", "diff"),
    *("bench", "tune", "crosscheck", "dashboard", "export", "mcp"),
)


class _Commands(click.Group):
    """Imports only the command that is run."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name in COMMANDS:
            return command_named(cmd_name)
        self.commands = {name: command_named(name) for name in COMMANDS}  # for click to suggest one
        return None


def command_named(name: str) -> click.Command:
    command: click.Command = getattr(import_module(f"tracekit.cli.{name}"), name)
    command.short_help = (command.help or "").partition(". ")[0].removesuffix(".") + "."  # not cut off
    return command


def _show_version(context: click.Context, _: click.Parameter, wanted: bool) -> None:
    if wanted:
        click.echo(f"tracekit {__version__} ({reader_in_use()} reader)")
        context.exit()


@click.group(cls=_Commands)
@click.option("--version", is_flag=True, expose_value=False, callback=_show_version, help="Show the version.")
def app() -> None:
    """Why is my training step slow, which rank is to blame, and what would I gain by fixing it?"""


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
