"""Reading the breakdown back from a report that `tracekit analyze --json` wrote."""

import json
import os
import shutil
import tempfile
from contextlib import suppress
from pathlib import Path
from typing import Any, BinaryIO

import msgspec

from tracekit.diff.breakdown import Breakdown
from tracekit.errors import TracekitError
from tracekit.model.terms import Cause
from tracekit.read.discover import is_stream
from tracekit.read.formats import named_errors
from tracekit.read.limits import Refused
from tracekit.read.unpack import Unpacker

_HEAD_BYTES = 65536  # a trace shows its first event well within this
_LARGEST_BYTES = 2**29  # far more than the report of thousands of ranks takes
_AGAIN = "Write it again with `tracekit analyze PATH --json`, or give the traces."


def saved_breakdown(path: str | os.PathLike[str]) -> Breakdown | None:
    """None for whatever is not a report, and so may be traces."""
    try:
        report = _piped_report(str(path)) if is_stream(str(path)) else _stored_report(path)
    except (OSError, Refused):  # Reading it as traces will say what is wrong.
        return None
    return None if report is None else _breakdown_in(report, path)


def _stored_report(path: str | os.PathLike[str]) -> dict[str, Any] | None:
    file = Path(os.path.expanduser(path))
    if not file.is_file():
        return None
    with file.open("rb") as stream:
        return _report_in(stream, path)


def _piped_report(name: str) -> dict[str, Any] | None:
    """A pipe can be read only once. If it holds no report, a copy takes its place, to be read as traces."""
    descriptor = int(number) if (number := os.path.basename(name)).isdigit() else 0
    if os.isatty(descriptor):
        return None
    with named_errors(name), open(descriptor, "rb", closefd=False) as pipe, tempfile.TemporaryFile() as copy:
        shutil.copyfileobj(pipe, copy)
        copy.flush()
        report = None
        with suppress(Refused):
            report = _report_in(copy, name if descriptor else "Standard input")
        if report is None:
            os.lseek(copy.fileno(), 0, os.SEEK_SET)
            os.dup2(copy.fileno(), descriptor)
        return report


def _report_in(file: BinaryIO, name: str | os.PathLike[str]) -> dict[str, Any] | None:
    text = bytearray()
    for chunk in Unpacker(file).text():
        text += chunk
        head = text[:_HEAD_BYTES]
        holds_events = b'"traceEvents"' in head or b'"ph"' in head
        if holds_events or not head.lstrip().startswith(b"{") or len(text) > _LARGEST_BYTES:
            return None
    try:
        report = json.loads(text)
    except (ValueError, RecursionError) as error:
        if b'"tracekit_version"' not in text[:_HEAD_BYTES]:
            return None
        raise TracekitError(f"{name} is a report, but not valid JSON ({error}). {_AGAIN}") from None
    return report if "schema_version" in report else None


def _breakdown_in(report: dict[str, Any], path: str | os.PathLike[str]) -> Breakdown:
    if report["schema_version"] != 1:
        raise TracekitError(f"{path} has a schema_version that this release cannot read. {_AGAIN}")
    if "breakdown" not in report:
        raise TracekitError(f"{path} has no `breakdown`, which a comparison needs. {_AGAIN}")
    try:
        found = msgspec.convert(report["breakdown"], Breakdown)
    except msgspec.ValidationError as error:
        raise TracekitError(f"{path}: its `breakdown` is damaged ({error}). {_AGAIN}") from None
    labels = {(part.kind, part.name, part.detail) for part in found.parts}
    needed = {("step", "step", ""), ("step", "exposed_comm", ""), *(("cause", c, "") for c in Cause.words())}
    if len(labels) < len(found.parts) or not needed <= labels:
        raise TracekitError(f"{path}: its `breakdown` is damaged (parts are missing or repeated). {_AGAIN}")
    return found
