"""The `tracekit` command, in this process or as one of its own."""

import io
import sys
from contextlib import redirect_stderr, redirect_stdout
from typing import NamedTuple
from unittest.mock import patch

import pytest

from tracekit.cli.main import main

TRACEKIT = [sys.executable, "-m", "tracekit"]


class Outcome(NamedTuple):
    status: int
    out: str
    err: str


def cli(*arguments):
    """Runs the command in this process, which saves a second of imports."""
    with (
        patch.object(sys, "argv", ["tracekit", *map(str, arguments)]),
        redirect_stdout(io.StringIO()) as out,
        redirect_stderr(io.StringIO()) as err,
        pytest.raises(SystemExit) as ended,
    ):
        main()
    return Outcome(ended.value.code, out.getvalue(), err.getvalue())


def output_of(*arguments):
    """What the command prints. It must succeed."""
    status, out, err = cli(*arguments)
    assert status == 0, err
    return out
