"""Tells whether a run on disk has changed since it was read, without reading its traces."""

import os
from collections.abc import Hashable, Iterable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from tracekit.errors import TracekitError
from tracekit.execution.watched import Watched, latest_job
from tracekit.read.collected.staging_paths import staging_paths
from tracekit.read.discover import discover
from tracekit.read.flight_recorder import dumps_in
from tracekit.read.memory_snapshot import snapshots_at


def version_on_disk(paths: Sequence[str], rule_file: str | None) -> Hashable:
    """Changes with the traces, the dumps and the rules, and when a job starts, hangs, recovers or ends.

    It does not change with each step of a running job, whose log is read anew without its traces.
    """
    folders = [Path(path) for path in paths if os.path.isdir(path)]
    jobs = [Watched(job) for job in map(latest_job, folders) if job]
    dumps = [dump for folder in folders for dump in dumps_in(folder)]
    recorded = list(_trace_files(paths)) or _snapshot_files(paths)
    files = [*recorded, *dumps, *([Path(rule_file)] if rule_file else [])]
    unpublished = frozenset(staging for folder in folders for staging in staging_paths(folder))
    return frozenset(_stamps(files)), tuple(map(_job_state, jobs)), unpublished


def _trace_files(paths: Sequence[str]) -> Iterator[Path]:
    for path in paths:
        with suppress(TracekitError):  # There are none yet, or the page will say what is wrong.
            yield from discover([path])


def _snapshot_files(paths: Sequence[str]) -> list[Path]:
    with suppress(TracekitError):
        return [file for path in paths for file in snapshots_at(path)]
    return []


def _job_state(job: Watched) -> Hashable:
    processes = tuple((rank.heartbeat.pid, rank.is_late()) for rank in job.ranks.values())
    logs = [file for rank in job.ranks.values() for file in rank.folder.glob("*")] if job.is_over else []
    return job.place, job.is_over, job.hang is not None, processes, frozenset(_stamps(logs))


def _stamps(files: Iterable[Path]) -> Iterator[Hashable]:
    for file in files:
        with suppress(OSError):  # `collect` may be moving it right now.
            status = file.stat()
            yield file, status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns
