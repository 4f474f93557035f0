"""What a collector has left in its staging folder, for those who read its output folder.

It is published if it can be. Otherwise it is read where it lies, as on a full or read-only disk.
"""

import os
import shutil
from collections.abc import Callable, Iterator
from pathlib import Path

from tracekit.model.trace import TraceWarning
from tracekit.read.collected.folder import jobs_in
from tracekit.read.collected.pack import pack_window
from tracekit.read.collected.recover import recover
from tracekit.read.collected.staging import DAMAGED, Staging
from tracekit.read.collected.staging_paths import is_staging, staging_paths
from tracekit.read.files import TraceFile
from tracekit.text import plural, printable


def left_behind(folder: Path, new_path: Callable[[], Path]) -> tuple[list[TraceFile], list[TraceWarning]]:
    """Temporary copies of the traces that cannot be published. `folder` may be a staging folder itself."""
    told: list[str] = []
    if is_staging(folder):
        candidates, stuck = [folder], {folder}
    else:
        stuck = recover(folder, list(staging_paths(folder)), told.append)
        candidates = [path for path in staging_paths(folder) if _has_a_known_owner(path, folder)]
    files: list[TraceFile] = []
    for path in candidates:
        try:
            staging = Staging.open(path)
            if path not in stuck and not staging.is_abandoned():
                continue
        except DAMAGED:  # It is being made or removed.
            continue
        copies = list(_copies(staging, folder, new_path, told.append))
        if copies and path not in stuck:
            told.append(f"read {plural(len(copies), 'trace')} from {path}, where `collect` left them")
        files += copies
    return files, [TraceWarning("left_behind", _sentence(message)) for message in told]


def _copies(
    staging: Staging, output: Path, new_path: Callable[[], Path], tell: Callable[[str], None]
) -> Iterator[TraceFile]:
    """Copies, since a later question goes back to the file, and another command may have moved it by then."""
    try:
        staging.refresh()
        published = {outline.job_key: outline for outline in jobs_in(output).values()}
        for job in staging.jobs:
            outline = published.get(job.key)
            is_ours = outline is not None and outline.run_key in (staging.collector.run_key, job.key)
            run_id, number = (outline.run_id, outline.job) if outline and is_ours else (None, None)
            for staged in filter(lambda staged: staged.exists(), staging.final_windows(job)):
                source, copy = staged.packed if staged.is_packed() else staged.plain, new_path()
                if source == staged.packed:
                    shutil.copyfile(source, copy)
                else:
                    pack_window(staged, copy, run_id, number)
                yield TraceFile(str(source), copy, identity=TraceFile.at(source).fingerprint())
    except DAMAGED as error:
        tell(f"cannot read all the traces in {staging.path}: {error}")


def _has_a_known_owner(staging: Path, output: Path) -> bool:
    """Anybody can make a folder of that name beside an output folder in /tmp."""
    try:
        owner = staging.lstat().st_uid
        return not hasattr(os, "getuid") or owner == os.getuid() or owner == output.stat().st_uid
    except OSError:
        return False


def _sentence(message: str) -> str:
    text = printable(message).removeprefix("warning: ").removesuffix(".")
    return f"{text[:1].upper()}{text[1:]}."
