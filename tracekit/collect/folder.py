"""The output folder: who owns which manifest, and how an earlier run makes room.

Several collectors (one a node) may share the folder. Each change is made under a lock, and nothing is ever
overwritten, deleted or moved unless one of our manifests lists it.
"""

import json
import os
import re
import secrets
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from tracekit.read.discover import EARLIER, MANIFEST

MANIFEST_VERSION = 1
STALE_LOCK_SECONDS = 30.0
_TRACE_PATH = re.compile(r"iteration_\d+/rank\d+_trace(\.\d+)?\.json\.gz")

Manifest = dict[str, Any]


@contextmanager
def locked(output: Path) -> Iterator[None]:
    """A lock file: network file systems often lack flock. Their clocks differ too, so we time it here."""
    output.mkdir(parents=True, exist_ok=True)
    lock = output / ".tracekit.lock"
    holder, since = None, time.monotonic()
    while True:
        try:
            lock.touch(exist_ok=False)
            break
        except FileExistsError:
            with suppress(FileNotFoundError):
                if (stamp := lock.lstat().st_mtime_ns) != holder:
                    holder, since = stamp, time.monotonic()
                elif time.monotonic() - since > STALE_LOCK_SECONDS:
                    lock.unlink()
            time.sleep(0.02)
    try:
        yield
    finally:
        lock.unlink(missing_ok=True)


def read_manifest(folder: Path) -> Manifest | None:
    """None unless it is one of ours, and sound."""
    with suppress(OSError, ValueError, KeyError, TypeError, AttributeError, RecursionError):
        manifest: Manifest = json.loads((folder / MANIFEST).read_bytes())
        sound = all(
            _TRACE_PATH.fullmatch(file["path"]) and file["bytes"] >= 0
            for rank in manifest["ranks"].values()
            for file in rank["files"]
        )
        needed = {"run_id", "run_key", "job", "job_key", "started", "collectors"}
        if sound and manifest["format"] == "tracekit-manifest" and needed <= manifest.keys():
            return manifest
    return None


def write_manifest(folder: Path, manifest: Manifest) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    part = folder / f".{MANIFEST}.{secrets.token_hex(4)}"
    try:
        part.write_text(json.dumps(manifest, indent=2) + "\n", encoding="utf-8")
        part.replace(folder / MANIFEST)
    finally:
        part.unlink(missing_ok=True)


def job_folder(root: Path, job: int) -> Path:
    """The first job has the folder itself, unless somebody else's manifest.json is there."""
    if job == 1 and (read_manifest(root) is not None or not os.path.lexists(root / MANIFEST)):
        return root
    return root / f"job_{job}"


def jobs_in(root: Path) -> dict[Path, Manifest]:
    found = {folder: read_manifest(folder) for folder in (root, *sorted(root.glob("job_[0-9]*")))}
    return {folder: manifest for folder, manifest in found.items() if manifest is not None}


def move_aside(output: Path) -> Path | None:
    """Moves the run that is there to earlier/<date>/, and leaves all other files where they are."""
    jobs = jobs_in(output)
    if not jobs:
        return None
    date = (
        re.sub(r"[^0-9T-]", "", str(next(iter(jobs.values()))["started"])[:19]).replace("T", "_") or "undated"
    )
    target, count = output / EARLIER / date, 1
    while os.path.lexists(target):
        count += 1
        target = target.with_name(f"{date}_{count}")
    for folder, manifest in reversed(jobs.items()):
        new_folder = target / folder.relative_to(output)
        new_folder.mkdir(parents=True, exist_ok=True)
        for file in (file for rank in manifest["ranks"].values() for file in rank["files"]):
            old, new = folder / file["path"], new_folder / file["path"]
            if old.is_file() and old.stat().st_size == file["bytes"]:  # Otherwise it is no longer ours.
                new.parent.mkdir(exist_ok=True)
                old.rename(new)
                _remove_if_empty(old.parent)
        (folder / MANIFEST).rename(new_folder / MANIFEST)
        if folder != output:
            _remove_if_empty(folder)
    return target


def place(packed: Path, folder: Path, iteration: int, rank: int) -> Path:
    """Moves a finished file to its name, or, if the script has a file of that name, to one beside it."""
    target, count = folder / f"iteration_{iteration}" / f"rank{rank}_trace.json.gz", 1
    target.parent.mkdir(parents=True, exist_ok=True)
    while os.path.lexists(target):
        count += 1
        target = target.with_name(f"rank{rank}_trace.{count}.json.gz")
    return packed.rename(target)


def _remove_if_empty(folder: Path) -> None:
    with suppress(OSError):
        folder.rmdir()
