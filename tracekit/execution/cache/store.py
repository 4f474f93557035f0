"""The cache's folder: private, bounded, and safe for several processes. An entry is a subfolder.

Entries are unpickled, so nobody else may have written them. Permissions are checked on the open folders and
files themselves, which no renaming or link can swap between the check and the read.
"""

import os
import re
import shutil
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import BinaryIO, TypeVar

Value = TypeVar("Value")
Open = Callable[[str], BinaryIO]  # opens or creates one of an entry's files by its name

_ENTRY = re.compile(r"[0-9a-f]{40}")
_UNFINISHED, _SCRATCH = "unfinished-", "scratch-"
# What a killed process left goes after this many seconds. A dashboard may use its scratch folder for days.
_ABANDONED_S = {_UNFINISHED: 3600, _SCRATCH: 7 * 24 * 3600}
_SWEEPS_PER_LIMIT = 16  # a sweep lists every entry, so it waits until this share of the limit was written
_WRITABLE_BY_OTHERS = 0o022
_HAS_OWNERS = os.name == "posix"  # On Windows the user's own folder is private by its access list.
_written_since_sweep: dict[Path, int] = {}


class Store:
    def __init__(self, folder: Path, limit_bytes: int) -> None:
        self._folder = folder
        self._limit_bytes = limit_bytes

    def is_usable(self) -> bool:
        """Creates the folder. One that others could write to is not used."""
        try:
            self._folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            if _HAS_OWNERS:
                os.close(_open_private(self._folder))
        except OSError:
            return False
        return True

    def get(self, key: str, load: Callable[[Open], Value]) -> Value | None:
        """None if there is no such entry. One that is damaged or not private is removed."""
        entry = self._folder / key
        if not os.path.lexists(entry):
            return None
        try:
            value = self._load(key, load)
        except Exception:  # damage surfaces as anything, from Arrow's errors to pickle's
            shutil.rmtree(entry, ignore_errors=True)
            return None
        with suppress(OSError):
            os.utime(entry)
        return value

    def _load(self, key: str, load: Callable[[Open], Value]) -> Value:
        if not _HAS_OWNERS:
            return load(lambda name: (self._folder / key / name).open("rb"))
        with _private_folder(self._folder) as top, _private_folder(key, inside=top) as own:
            return load(lambda name: os.fdopen(_open_private(name, inside=own), "rb"))

    def has(self, key: str) -> bool:
        return os.path.lexists(self._folder / key)

    def put(self, key: str, save: Callable[[Open], None]) -> None:
        """Does nothing on a full or read-only disk, or if another process was faster."""
        with suppress(OSError):
            draft = Path(tempfile.mkdtemp(prefix=_UNFINISHED, dir=self._folder))
            stored = False
            try:
                save(lambda name: _create_private(draft / name))
                size = _size(draft)
                if size <= self._limit_bytes:
                    draft.rename(self._folder / key)
                    stored = True
                    self._sweep_if_due(size)
            finally:
                if not stored:
                    shutil.rmtree(draft, ignore_errors=True)

    def scratch(self) -> "tempfile.TemporaryDirectory[str]":
        return tempfile.TemporaryDirectory(prefix=_SCRATCH, dir=self._folder, ignore_cleanup_errors=True)

    def _sweep_if_due(self, size: int) -> None:
        written = _written_since_sweep.get(self._folder, self._limit_bytes) + size
        due = written * _SWEEPS_PER_LIMIT >= self._limit_bytes
        _written_since_sweep[self._folder] = 0 if due else written
        if due:
            self._sweep()

    def _sweep(self) -> None:
        entries = []
        for entry in self._folder.iterdir():
            with suppress(OSError):
                used = entry.stat().st_mtime
                if _ENTRY.fullmatch(entry.name):
                    entries.append((used, _size(entry), entry))
                for prefix, patience_s in _ABANDONED_S.items():
                    if entry.name.startswith(prefix) and used < time.time() - patience_s:
                        shutil.rmtree(entry, ignore_errors=True)
        total = 0
        for _, size, entry in sorted(entries, reverse=True):
            total += size
            if total > self._limit_bytes:
                shutil.rmtree(entry, ignore_errors=True)


def _open_private(path: Path | str, inside: int | None = None) -> int:
    """A descriptor of a file or folder that is no link, and that only this user can write to."""
    descriptor = os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK, dir_fd=inside)
    status = os.fstat(descriptor)
    if status.st_uid != os.getuid() or status.st_mode & _WRITABLE_BY_OTHERS:
        os.close(descriptor)
        raise PermissionError(f"others can write to {path}")
    return descriptor


@contextmanager
def _private_folder(path: Path | str, inside: int | None = None) -> Iterator[int]:
    descriptor = _open_private(path, inside)
    try:
        yield descriptor
    finally:
        os.close(descriptor)


def _create_private(path: Path) -> BinaryIO:
    return open(path, "xb", opener=partial(os.open, mode=0o600))


def _size(entry: Path) -> int:
    with os.scandir(entry) as files:
        return sum(file.stat().st_size for file in files)
