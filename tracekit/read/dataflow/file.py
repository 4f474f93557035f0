"""The file beside a trace that holds its rank's inspected steps: compressed JSON."""

import gzip
import re
import zlib
from pathlib import Path

import msgspec

from tracekit.errors import TracekitError
from tracekit.model.dataflow import FORMAT, VERSION, Dataflow
from tracekit.read.discover import DATAFLOW_SUFFIX

_TRACE_SUFFIX = re.compile(r"\.json(\.gz)?\Z")
_MOST_BYTES = 256 << 20  # once unpacked. The largest that `collect` writes has a fifth of this.


class _Header(msgspec.Struct):
    format: str
    version: int


def dataflow_path(trace: Path) -> Path:
    return trace.with_name(_TRACE_SUFFIX.sub("", trace.name) + DATAFLOW_SUFFIX)


def write_dataflow(path: Path, dataflow: Dataflow) -> None:
    path.write_bytes(gzip.compress(msgspec.json.encode(dataflow), compresslevel=3, mtime=0))


def read_dataflow(trace: Path) -> Dataflow | None:
    """None if the trace has no such file."""
    path = dataflow_path(trace)
    if not path.is_file():
        return None
    try:
        with gzip.open(path) as file:
            text = file.read(_MOST_BYTES)
        header = msgspec.json.decode(text, type=_Header)
        if header.format == FORMAT and header.version > VERSION:
            raise TracekitError(
                f"{path.name} was written by a later version of tracekit. Upgrade to read it."
            )
        dataflow = msgspec.json.decode(text, type=Dataflow)
    except (OSError, EOFError, zlib.error, msgspec.DecodeError) as error:
        raise TracekitError(f"{path.name} is damaged ({error}). Copy it again, or collect again.") from None
    if not dataflow.is_consistent():
        raise TracekitError(f"{path.name} is damaged (an index is out of range). Collect again.")
    return dataflow
