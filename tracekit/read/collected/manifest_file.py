"""A job's manifest on disk, kept so that a change costs time in proportion to the change.

A small manifest is simply rewritten. For thousands of ranks that would take time quadratic in their number,
so changes are appended to a hidden journal, and a hidden outline holds the little that a collector has to
read. The journal is folded into `manifest.json` whenever it has outgrown it, and when the job is over.
Everything here is called under the folder's lock.
"""

import json
import re
import secrets
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from tracekit.read.discover import MANIFEST

FORMAT = "tracekit-manifest"
VERSION = 1
JOURNAL = ".manifest.journal"
OUTLINE = ".manifest.outline"
# Rewriting a manifest of this many ranks takes a few milliseconds.
MOST_RANKS_REWRITTEN = 256
# So is one that is at most this many times as large as the change, which keeps the total time linear.
REWRITE_RATIO = 8
# Far beyond any job. It keeps a nonsensical rank number from making a bit set of gigabytes.
_RANK_BITS = 1 << 22

_TRACE_PATH = re.compile(r"iteration_\d+/rank\d+_trace(\.\d+)?\.json\.gz")
_REQUIRED_KEYS = {"run_id", "run_key", "job", "job_key", "started", "collectors"}
_UNSOUND = (OSError, ValueError, KeyError, TypeError, AttributeError, RecursionError)

Manifest = dict[str, Any]
Change = dict[str, Any]  # Its `collectors` and `ranks` replace single entries; other keys replace values.


@dataclass
class Outline:
    """What a collector needs to know of a manifest. It is small however many ranks there are."""

    id: str  # tells this manifest from one of another run with the same names
    run_id: str
    run_key: str
    job: int
    job_key: str
    started: str
    ranks: int  # a bit set, as `rank_bits` makes
    running: int  # the number of collectors that have not finished

    @classmethod
    def of(cls, manifest: Manifest) -> "Outline":
        return cls(
            id=str(manifest.get("id", manifest["started"])),
            run_id=manifest["run_id"],
            run_key=manifest["run_key"],
            job=manifest["job"],
            job_key=manifest["job_key"],
            started=str(manifest["started"]),
            ranks=rank_bits(manifest["ranks"]),
            running=_running(manifest),
        )


def rank_bits(ranks: Iterable[int | str]) -> int:
    bits = 0
    for rank in ranks:
        bits |= 1 << (int(rank) % _RANK_BITS)
    return bits


def read_manifest(folder: Path) -> Manifest | None:
    """The manifest with all changes so far. None unless it is one of ours, and sound."""
    with suppress(*_UNSOUND):
        manifest: Manifest = json.loads((folder / MANIFEST).read_bytes())
        if manifest["format"] != FORMAT or not manifest.keys() >= _REQUIRED_KEYS:
            return None
        with suppress(FileNotFoundError):
            for line in (folder / JOURNAL).read_bytes().splitlines():
                with suppress(ValueError):  # A collector was killed while it wrote this line.
                    _merge(manifest, json.loads(line))
        files = (file for rank in manifest["ranks"].values() for file in rank["files"])
        if all(_TRACE_PATH.fullmatch(file["path"]) and file["bytes"] >= 0 for file in files):
            Outline.of(manifest)  # It raises if a rank or a collector is not what it should be.
            return manifest
    return None


def write_manifest(folder: Path, manifest: Manifest) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    in_order = dict(sorted(manifest["ranks"].items(), key=lambda pair: int(pair[0])))
    replace_file(folder / MANIFEST, json.dumps(manifest | {"ranks": in_order}, indent=2) + "\n")
    (folder / OUTLINE).unlink(missing_ok=True)
    (folder / JOURNAL).unlink(missing_ok=True)


def fold_journal(folder: Path) -> None:
    """Brings `manifest.json` up to date, and leaves no hidden files."""
    if (folder / OUTLINE).exists() and (manifest := read_manifest(folder)) is not None:
        write_manifest(folder, manifest)


def read_outline(folder: Path) -> Outline | None:
    if (outline := _stored_outline(folder)) is not None:
        return outline
    manifest = read_manifest(folder)
    return None if manifest is None else Outline.of(manifest)


def apply_change(folder: Path, change: Change, *, was_running: bool) -> Outline:
    """Changes an existing manifest. `was_running` says whether it lists this collector as running."""
    world_size = change.get("world_size") or 0
    outline = _stored_outline(folder)
    if outline is not None:
        outline.job_key = change.get("job_key", outline.job_key)
        outline.ranks |= rank_bits(change["ranks"])
        outline.running += _running(change) - was_running
        if not _is_over(outline, world_size) and not _worth_rewriting(folder, outline, change):
            with (folder / JOURNAL).open("a", encoding="utf-8") as journal:
                journal.write("\n" + json.dumps(change))
            _store_outline(folder, outline)
            return outline
    manifest = read_manifest(folder)
    if manifest is None:
        raise OSError(f"{folder / MANIFEST} was changed by another program")
    _merge(manifest, change)
    write_manifest(folder, manifest)
    outline = Outline.of(manifest)
    if len(manifest["ranks"]) > MOST_RANKS_REWRITTEN and not _is_over(outline, world_size):
        _store_outline(folder, outline)
    return outline


def replace_file(path: Path, text: str) -> None:
    """A reader sees the old text or the new, never a part."""
    part = path.with_name(f".{path.name}.{secrets.token_hex(4)}")
    try:
        part.write_text(text, encoding="utf-8")
        part.replace(path)
    finally:
        part.unlink(missing_ok=True)


def _merge(manifest: Manifest, change: Change) -> None:
    for key, value in change.items():
        if key in ("collectors", "ranks"):
            manifest[key].update(value)
        else:
            manifest[key] = value


def _running(manifest: Manifest | Change) -> int:
    return sum(collector["exit_status"] is None for collector in manifest["collectors"].values())


def _is_over(outline: Outline, world_size: int) -> bool:
    """That nobody is running is not enough: a collector with nothing to publish joins only as it ends."""
    return outline.running <= 0 and outline.ranks.bit_count() >= world_size


def _worth_rewriting(folder: Path, outline: Outline, change: Change) -> bool:
    if REWRITE_RATIO * len(change["ranks"]) >= outline.ranks.bit_count():
        return True
    journal = folder / JOURNAL
    return journal.exists() and journal.stat().st_size > (folder / MANIFEST).stat().st_size


def _stored_outline(folder: Path) -> Outline | None:
    with suppress(*_UNSOUND):
        stored = json.loads((folder / OUTLINE).read_bytes())
        if stored.pop("manifest_bytes") == (folder / MANIFEST).stat().st_size:
            return Outline(**stored | {"ranks": int(stored["ranks"], 16)})
    return None


def _store_outline(folder: Path, outline: Outline) -> None:
    stored = asdict(outline) | {"ranks": f"{outline.ranks:x}"}
    stored["manifest_bytes"] = (folder / MANIFEST).stat().st_size  # to notice a rewrite by somebody else
    replace_file(folder / OUTLINE, json.dumps(stored))
