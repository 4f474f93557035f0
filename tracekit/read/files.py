"""A file that may hold traces, and the text of any file."""

import codecs
import hashlib
import io
import json
import os
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from itertools import chain
from pathlib import Path

_SAMPLE_BYTES = 4096  # one page from each end
_WIDE = {codecs.BOM_UTF32_LE: "utf-32", codecs.BOM_UTF16_LE: "utf-16", codecs.BOM_UTF16_BE: "utf-16"}

Warn = Callable[[str], None]  # is told of a file that is left out, whole or in part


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


def as_utf8(chunks: Iterator[bytes]) -> Iterator[bytes]:
    """Without a byte-order mark, which must lie in the first chunk."""
    first = next(chunks)
    for mark, encoding in _WIDE.items():
        if first.startswith(mark):
            return (text.encode() for text in codecs.iterdecode(chain([first], chunks), encoding, "replace"))
    return chain([first.removeprefix(codecs.BOM_UTF8)], chunks)


def ignore(_message: str) -> None:
    """A `Warn` for those that follow a running job, and will look again."""


def cut_text(path: Path) -> str:
    return f"{path} ends within a line, so the report lacks whatever came later. Copy it again, whole."
