"""Publishes a rank's inspected steps beside the trace of each window before them."""

from pathlib import Path

from tracekit.read.collected.staging import FileEntry
from tracekit.read.dataflow.convert import converted
from tracekit.read.dataflow.file import dataflow_path, write_dataflow
from tracekit.read.discover import DATAFLOW_SUFFIX
from tracekit_collectors.protocol.dataflow import ALLOCATIONS_SUFFIX, NOTES_SUFFIX, OPERATORS_SUFFIX


def pack_dataflow(staging: Path, stem: str) -> Path:
    """The execution trace holds the job's numbers and strings, so it is deleted whatever happens."""
    operators, packed = staging / (stem + OPERATORS_SUFFIX), staging / (stem + DATAFLOW_SUFFIX)
    allocations = staging / (stem + ALLOCATIONS_SUFFIX)
    try:
        if operators.exists():
            write_dataflow(packed, converted(operators, staging / (stem + NOTES_SUFFIX), allocations))
    finally:
        allocations.unlink(missing_ok=True)
        operators.unlink(missing_ok=True)
    return packed


def publish_dataflow(packed: Path, home: Path, traces: list[FileEntry]) -> None:
    """Also adds the file to each trace's entry for the manifest. A script's own window has other steps."""
    content = packed.read_bytes()
    for trace in (trace for trace in traces if "adopted" not in trace):
        target = dataflow_path(home / trace["path"])
        if not (target.exists() and target.read_bytes() == content):  # An earlier attempt may have got here.
            with target.open("xb") as file:
                file.write(content)
        trace["dataflow"] = {"path": target.relative_to(home).as_posix(), "bytes": len(content)}
