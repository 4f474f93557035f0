"""What happens in every Python process of the job: next to nothing, until it imports torch."""

from __future__ import annotations

import os
import sys

from tracekit_collectors.protocol.launch import (
    OPTIONS_VARIABLE,
    SAW_PYTHON,
    SAW_TORCH,
    STAGING_VARIABLE,
    UNKNOWN_TORCH,
)
from tracekit_collectors.runtime.imports import when_imported


def attach() -> None:
    staging, options = os.environ.get(STAGING_VARIABLE), os.environ.get(OPTIONS_VARIABLE)
    if not staging or not options or not os.path.isdir(staging):
        return  # `collect` has ended, or is on a host that shares no folder with this one.

    def on_torch(_torch: object) -> None:
        _leave_mark(staging, SAW_TORCH)
        try:
            from tracekit_collectors.runtime import signals

            signals.install()
        except Exception as error:  # as on Python 3.8
            _give_up(staging, error)
        else:
            signals.uninterrupted(_start, options, staging)

    _leave_mark(staging, SAW_PYTHON)
    when_imported("torch", on_torch)


def _start(options: str, staging: str) -> None:
    try:
        from tracekit_collectors import hooks
        from tracekit_collectors.protocol.options import Options

        hooks.start(Options.from_json(options), staging)
    except Exception as error:
        _give_up(staging, error)


def _give_up(staging: str, error: Exception) -> None:
    _leave_mark(staging, UNKNOWN_TORCH)
    sys.stderr.write(f"tracekit: warning: this torch cannot be profiled; the job goes on: {error!r}\n")


def _leave_mark(staging: str, name: str) -> None:
    """Tells the parent how far we got, for when it has to explain an empty result."""
    try:
        os.close(os.open(os.path.join(staging, name), os.O_CREAT | os.O_WRONLY, 0o666))
    except OSError:
        return
