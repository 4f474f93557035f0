"""Reads the memory snapshots of one job."""

import os
import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from tracekit.errors import TracekitError
from tracekit.execution import pickles
from tracekit.model.trace import TraceWarning
from tracekit.read.memory_snapshot import read_snapshot, snapshots_at, unpacked_bytes
from tracekit.summary.allocations import DeviceMemory, device_memory
from tracekit.text import printable, rank_list

_RANK = re.compile(r".*rank[-_=]?(\d{1,6})(?!\d)", re.IGNORECASE)
_LAST_NUMBER = re.compile(r"(?<!\d)(\d{1,6})\D*\Z")
_WARNINGS_PER_CODE = 3


@dataclass(frozen=True)
class MemorySnapshots:
    place: str = ""
    by_rank: dict[int, list[DeviceMemory]] = field(default_factory=dict)
    warnings: list[TraceWarning] = field(default_factory=list)

    def __bool__(self) -> bool:
        return bool(self.by_rank)

    @property
    def version(self) -> str:
        """For the keys of cached reports."""
        figures = {rank: [(one.peak, one.ran_out) for one in own] for rank, own in self.by_rank.items()}
        return repr((figures, self.warnings))


def memory_snapshots(given: Sequence[str | os.PathLike[str]]) -> MemorySnapshots:
    """Empty if the paths hold none. Raises if they hold some, of which none can be read."""
    found = {os.fspath(text): snapshots_at(os.fspath(text)) for text in given}
    paths = list({path.resolve(): path for paths in found.values() for path in paths}.values())
    if not paths:
        return MemorySnapshots()
    errors = []
    files: dict[int, dict[Path, list[DeviceMemory]]] = defaultdict(dict)
    for path, rank, result in zip(paths, _ranks(paths), _read_apart(paths), strict=True):
        if isinstance(result, TracekitError):
            errors.append(str(result))
        else:
            files[rank][path] = result
    if not files:
        raise TracekitError("\n".join(errors[:_WARNINGS_PER_CODE]))
    errors += [f"{text} is left out, as it holds no memory snapshot." for text in found if not found[text]]

    by_rank, repeated = {}, []
    for rank, own in sorted(files.items()):
        path, by_rank[rank] = max(own.items(), key=lambda item: max(map(_severity, item[1])))
        if len(own) > 1:
            repeated.append(
                f"{len(own)} snapshots count as rank {rank}, and only the fullest is shown: {path}. If they "
                "are of different ranks, put `rank0`, `rank1` and so on in their names."
            )
    missing = set(range(max(by_rank))) - by_rank.keys()
    bare = [rank for rank, devices in by_rank.items() if not any(one.has_history for one in devices)]
    no_history = f"No history was recorded on {rank_list(bare)}, so `peak_bytes` is only the final use."
    messages = {
        "no_history": [no_history] if bare else [],
        "unreadable_file": errors,
        "duplicate_rank": repeated,
        "missing_ranks": [f"No memory snapshot of {rank_list(missing)}, which may have used more."]
        if missing and len(paths) > 1
        else [],
    }
    warnings = [
        TraceWarning(code, printable(text))
        for code, texts in messages.items()
        for text in texts[:_WARNINGS_PER_CODE]
    ]
    return MemorySnapshots(printable(next(iter(found))), by_rank, warnings)


def snapshots_beside(given: Sequence[str | os.PathLike[str]]) -> MemorySnapshots:
    """Those among traces or logs, which stand without them."""
    places = [text for text in given if snapshots_at(os.fspath(text))]
    try:
        return memory_snapshots(places)
    except TracekitError as error:
        return MemorySnapshots(warnings=[TraceWarning("unreadable_file", printable(str(error)))])


def _severity(memory: DeviceMemory) -> tuple[bool, int]:
    return memory.ran_out is not None, memory.peak.used_bytes


def _ranks(paths: Sequence[Path]) -> list[int]:
    """A snapshot does not state its rank. A bare number may be a step or a date, unless they count from 0."""
    named = [_RANK.match(f"{path.parent.name}/{path.name}") for path in paths]
    numbered = [_LAST_NUMBER.search(path.name.partition(".")[0]) for path in paths]
    numbers = [int(found[1]) for found in numbered if found]
    if not any(named) and sorted(numbers) == list(range(len(paths))):
        return numbers
    return [int(found[1]) if found else 0 for found in named]


def _read_apart(paths: Sequence[Path]) -> list[list[DeviceMemory] | TracekitError]:
    """One at a time, since each takes several times its size in memory."""
    results: list[list[DeviceMemory] | TracekitError] = []
    try:
        for path in paths:
            try:
                results.append(pickles.read_apart("memory snapshot", _summaries, path, unpacked_bytes))
            except TracekitError as error:
                results.append(error)
    finally:
        pickles.end_reader()  # It may keep gigabytes that it has freed.
    return results


def _summaries(path: Path) -> list[DeviceMemory]:
    return [device_memory(events) for events in read_snapshot(path, in_own_process=True)]
