"""A file that may hold traces."""

import hashlib
import io
import json
import os
from dataclasses import dataclass, replace
from pathlib import Path

_SAMPLE_BYTES = 4096  # one page from each end


@dataclass(frozen=True)
class TraceFile:
    name: str  # as reports show it: the path as given, or `run.zip/rank0.json` for a member of an archive
    path: Path  # where its bytes lie
    named: bool = False  # by the user, and not just found in a folder
    # A member of an archive, or standard input, lies in a temporary copy.
    identity: str = ""  # what stands for its contents in the cache, since the copy is new in every run
    packed_bytes: int | None = None  # what it took up in the archive, which bounds how far it may expand

    @classmethod
    def at(cls, path: Path, *, named: bool = False) -> "TraceFile":
        return cls(str(path), path, named)

    def __fspath__(self) -> str:
        return str(self.path)

    def __str__(self) -> str:
        return self.name

    def fingerprint(self) -> str:
        """Changes whenever the contents do, and costs no more than two small reads."""
        if self.identity:
            return self.identity
        with open(self.path, "rb", buffering=0) as file:
            status = os.fstat(file.fileno())
            dates = (status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns)
            # The samples catch a rewrite within one tick of the file system's clock.
            digest = hashlib.blake2b(ascii(dates).encode() + file.read(_SAMPLE_BYTES), digest_size=20)
            file.seek(max(status.st_size - _SAMPLE_BYTES, 0))
            digest.update(file.read(_SAMPLE_BYTES))
        return digest.hexdigest()

    def absolute(self) -> "TraceFile":
        return replace(self, path=self.path.absolute())


def text_of(path: Path) -> str:
    """A small text file as an editor, PowerShell or a spreadsheet saves it: in UTF-8, UTF-16 or UTF-32."""
    content = path.read_bytes()
    return io.TextIOWrapper(io.BytesIO(content), json.detect_encoding(content)).read()
