"""The output folder: where each job and file goes, and how an earlier run makes room.

Several collectors, one per node, may share the folder. Each change is made under a lock, and nothing is ever
overwritten, deleted or moved unless one of our manifests lists it.
"""

import os
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import SoftFileLock, Timeout

from tracekit.read.collected.manifest_file import Outline, fold_journal, read_manifest, read_outline
from tracekit.read.dataflow.file import dataflow_path
from tracekit.read.discover import EARLIER, MANIFEST
from tracekit.read.live import LIVE, REQUESTS
from tracekit_collectors.protocol.live import STATE

# The longest hold, which rewrites the manifest of 16,384 ranks, takes about a second.
STALE_LOCK_SECONDS = 30.0


@contextmanager
def locked(output: Path) -> Iterator[None]:
    """The lock is a file's existence, because network file systems often lack flock.

    Their clocks differ too, so a lock is stale if it has not changed hands while we waited, whatever its age.
    """
    output.mkdir(parents=True, exist_ok=True)
    path = output / ".tracekit.lock"
    lock = SoftFileLock(path, timeout=STALE_LOCK_SECONDS)
    while not lock.is_locked:
        holder = _created_at(path)
        try:
            lock.acquire()
        except Timeout:
            if _created_at(path) == holder:
                path.unlink(missing_ok=True)
    try:
        yield
    finally:
        lock.release()


def job_folder(root: Path, job: int) -> Path:
    """The first job has the folder itself, unless somebody else's manifest.json is there."""
    if job == 1 and (not os.path.lexists(root / MANIFEST) or read_outline(root) is not None):
        return root
    return root / f"job_{job}"


def jobs_in(root: Path) -> dict[Path, Outline]:
    """The folder of each job of the run in `root`."""
    found = {folder: read_outline(folder) for folder in (root, *sorted(root.glob("job_[0-9]*")))}
    return {folder: outline for folder, outline in found.items() if outline is not None}


def roots_in(output: Path) -> Iterator[Path]:
    """The folders that can hold a run: the output folder, then those of earlier runs, the latest first."""
    yield output
    yield from sorted(output.glob(f"{EARLIER}/*"), reverse=True)


def folder_for_earlier_run(output: Path, started: str) -> Path:
    """earlier/<date>/, with a number added if that is taken."""
    date_and_time = started[: len("2026-03-01T14:22:33")]
    name = re.sub(r"[^0-9T-]", "", date_and_time).replace("T", "_") or "undated"
    target, count = output / EARLIER / name, 1
    while os.path.lexists(target):
        count += 1
        target = target.with_name(f"{name}_{count}")
    return target


def move_aside(output: Path) -> Path | None:
    """Moves the run that is there to earlier/<date>/, and leaves all other files where they are."""
    jobs = jobs_in(output)
    if not jobs:
        return None
    target = folder_for_earlier_run(output, next(iter(jobs.values())).started)
    for folder in reversed(jobs):
        _move_job(folder, target / folder.relative_to(output))
        if folder != output:
            _remove_if_empty(folder)
    return target


def free_path(folder: Path, iteration: int, rank: int) -> Path:
    """The path for a rank's trace, or one beside it if the script has a file of that name."""
    target, count = folder / f"iteration_{iteration}" / f"rank{rank}_trace.json.gz", 1
    target.parent.mkdir(parents=True, exist_ok=True)
    while os.path.lexists(target):
        count += 1
        target = target.with_name(f"rank{rank}_trace.{count}.json.gz")
    return target


def _move_job(folder: Path, new_folder: Path) -> None:
    fold_journal(folder)
    manifest = read_manifest(folder)
    if manifest is None:
        return
    new_folder.mkdir(parents=True, exist_ok=True)
    for file in (file for rank in manifest["ranks"].values() for file in rank["files"]):
        old, new = folder / file["path"], new_folder / file["path"]
        if old.is_file() and old.stat().st_size == file["bytes"]:  # Otherwise it is no longer ours.
            new.parent.mkdir(exist_ok=True)
            old.rename(new)
            if "dataflow" in file and dataflow_path(old).is_file():
                dataflow_path(old).rename(dataflow_path(new))
            _remove_if_empty(old.parent)
    _move_live_files(folder, new_folder, manifest["ranks"])
    (folder / MANIFEST).rename(new_folder / MANIFEST)


def _move_live_files(folder: Path, new_folder: Path, ranks: Iterable[str]) -> None:
    """A rank that still runs holds its folder open, and so goes on writing to it in the new place."""
    ours = [f"rank{int(rank)}" for rank in ranks if (folder / LIVE / f"rank{int(rank)}" / STATE).is_file()]
    for name in [*ours, REQUESTS] if ours else []:
        (new_folder / LIVE).mkdir(exist_ok=True)
        with suppress(FileNotFoundError):
            (folder / LIVE / name).rename(new_folder / LIVE / name)
    if ours:
        _remove_if_empty(folder / LIVE)


def _created_at(path: Path) -> int | None:
    with suppress(FileNotFoundError):
        return path.lstat().st_mtime_ns
    return None


def _remove_if_empty(folder: Path) -> None:
    with suppress(OSError):
        folder.rmdir()
