"""A file's contents as chunks, whatever its name says about compression."""

import gzip
import io
import zlib
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from itertools import chain
from typing import Any, BinaryIO, cast

from xopen import xopen

from tracekit.read import limits
from tracekit.read.files import as_utf8
from tracekit.read.limits import Refused

CHUNK_BYTES = 2**20  # large enough to hide Python's cost per chunk, and small enough for the CPU's cache
_HEAD_BYTES = 4096  # enough to tell any format by
_PACKED_BYTES = 64 * 1024  # read at a time from compressed data, so that a bomb's ratio shows early
_MOST_LAYERS = 2  # A download may compress a compressed file again.

Source = Callable[[], Iterator[bytes]]


class Unpacker:
    """`head` is the start of the unpacked contents. They can be read once, by `chunks`, `text` or `file`."""

    def __init__(self, file: BinaryIO, packed_bytes: int | None = None) -> None:
        self.compressed = False
        self.is_cut = False  # whether compressed data ended early; known once all has been read
        self.stored_bytes = 0  # read so far
        self._file = file
        self._packed_bytes = packed_bytes
        source: Source = self._stored
        self.head, self.chunks = _peek(source())
        for _ in range(_MOST_LAYERS):
            if _is_compressed(self.head):
                self.compressed = True
                self.head, self.chunks = _peek(self._within_limits(self._decompressed(self.chunks, source)))
                source = partial(self._decompressed_again, source)
        if _is_compressed(self.head):
            raise Refused("it is compressed more than twice. Unpack it first.")

    def text(self) -> Iterator[bytes]:
        """The chunks as UTF-8, without a byte-order mark."""
        return as_utf8(self.chunks)

    def file(self) -> BinaryIO:
        return buffered(self.chunks)

    def _stored(self) -> Iterator[bytes]:
        self._file.seek(0)
        size = min(CHUNK_BYTES, _PACKED_BYTES)
        while chunk := self._file.read(size):
            self.stored_bytes = max(self.stored_bytes, self._file.tell())
            yield chunk
            size = size if self.compressed else CHUNK_BYTES

    def _decompressed_again(self, source: Source) -> Iterator[bytes]:
        return self._decompressed(source(), source)

    def _decompressed(self, packed: Iterator[bytes], source: Source) -> Iterator[bytes]:
        """`source` gives the packed chunks once more, from their start."""
        position = 0
        with xopen(_as_file(packed), "rb", threads=0) as stream:
            try:
                while chunk := stream.read1(CHUNK_BYTES):  # type: ignore[attr-defined]
                    position += len(chunk)
                    yield chunk
                return
            except EOFError:
                self.is_cut = True
            except (Refused, MemoryError):
                raise
            except Exception as error:  # Each compression has its own type of error.
                if getattr(error, "errno", None):  # The disk failed, and not the data.
                    raise
                if "Not a gzipped file" not in str(error):  # which is padding after sound data
                    # Unlike a cut, damage may have changed numbers in the text before it was noticed.
                    raise Refused("its compressed data is damaged. Copy or download it again.") from None
        # The fast gzip reader drops what its last read had unpacked, which may be all of a small file.
        if isinstance(stream, gzip.GzipFile):
            with suppress(EOFError, gzip.BadGzipFile, zlib.error), gzip.open(_as_file(source())) as again:
                while chunk := again.read1(CHUNK_BYTES):
                    yield chunk[position:]
                    position = max(position - len(chunk), 0)

    def _within_limits(self, chunks: Iterator[bytes]) -> Iterator[bytes]:
        """Holds chunks back until the data that gave them is used up, so that a bomb costs no parsing."""
        total = 0
        held: list[bytes] = []
        packed = stored = 0  # as they stood at the last chunk
        for chunk in filter(None, chunks):
            if self.stored_bytes > stored and total <= limits.MAX_EXPANSION * packed:
                yield from held
                held.clear()
            held.append(chunk)
            total += len(chunk)
            stored = self.stored_bytes
            packed = min(stored, self._packed_bytes or stored)
            limits.check_expansion(unpacked_bytes=total, packed_bytes=packed)
        yield from held


class _ChunkFile(io.RawIOBase):
    """Chunks as a file. It has no name, so xopen goes by its contents."""

    def __init__(self, chunks: Iterator[bytes]) -> None:
        self._chunks = chunks
        self._rest = memoryview(b"")

    def readable(self) -> bool:
        return True

    def peek(self, count: int) -> bytes:
        self._rest = self._rest or memoryview(next(self._chunks, b""))
        return bytes(self._rest[:count])

    def readinto(self, buffer: Any) -> int:
        self.peek(0)
        count = min(len(buffer), len(self._rest))
        buffer[:count], self._rest = self._rest[:count], self._rest[count:]
        return count


def buffered(chunks: Iterator[bytes]) -> BinaryIO:
    """Chunks, none of them empty, as a file."""
    return io.BufferedReader(_ChunkFile(chunks))


def _as_file(chunks: Iterator[bytes]) -> BinaryIO:
    return cast(BinaryIO, _ChunkFile(_peek(chunks)[1]))


def _is_compressed(head: bytes) -> bool:
    """xopen hands a file back as it is unless it knows the compression."""
    file = io.BytesIO(head)
    with xopen(file, "rb", threads=0) as opened:
        return opened is not file


def _peek(chunks: Iterator[bytes]) -> tuple[bytes, Iterator[bytes]]:
    """The first bytes, and all the chunks again."""
    first = b""
    while len(first) < _HEAD_BYTES and (chunk := next(chunks, b"")):
        first += chunk
    return first[:_HEAD_BYTES], chain([first], chunks)
