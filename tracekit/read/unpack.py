"""A file as chunks of UTF-8 text, whatever its name says about compression."""

import codecs
from collections.abc import Iterator
from itertools import chain
from typing import BinaryIO

from isal import igzip_lib

from tracekit.read import limits
from tracekit.read.limits import Refused

_GZIP = b"\x1f\x8b"
_UNPACK = "Unpack it first; tracekit reads plain and gzipped JSON."
_FOREIGN = {
    b"version https://git-lfs": "it is a Git LFS pointer, not the trace. Fetch it with `git lfs pull`.",
    b"PK\x03\x04": f"it is a zip archive. {_UNPACK}",
    b"\x28\xb5\x2f\xfd": f"it is compressed with zstd. {_UNPACK}",
    b"\xfd7zXZ": f"it is compressed with xz. {_UNPACK}",
    b"BZh": f"it is compressed with bzip2. {_UNPACK}",
    _GZIP: f"it is gzipped more than twice. {_UNPACK}",
    b"SQLite format": "it is an SQLite database. Give the JSON that torch.profiler writes.",
    b"<": "it is a web page or XML, perhaps from a failed download. Download the raw file again.",
}
_WIDE = {codecs.BOM_UTF32_LE: "utf-32", codecs.BOM_UTF16_LE: "utf-16", codecs.BOM_UTF16_BE: "utf-16"}
_HEAD_BYTES = 512
_PACKED_BYTES = 64 * 1024  # read at a time from gzip, so that a bomb's ratio shows early


class Unpacker:
    def __init__(self, file: BinaryIO, chunk_bytes: int) -> None:
        self.gzip_is_cut = False
        self._file = file
        self._chunk_bytes = chunk_bytes
        self._stored_bytes = 0

    def chunks(self) -> Iterator[bytes]:
        head, chunks = _peek(self._stored())
        for _ in range(2):  # a download may gzip a gzipped file again
            if head.startswith(_GZIP):
                head, chunks = _peek(self._inflated(chunks))
        for magic, cause in _FOREIGN.items():
            if head.startswith(magic):
                raise Refused(cause)
        if head[257:262] == b"ustar" and b"\0" in head[:100]:
            raise Refused(f"it is a tar archive. {_UNPACK}")
        for mark, encoding in _WIDE.items():
            if head.startswith(mark):
                return (text.encode() for text in codecs.iterdecode(chunks, encoding, "replace"))
        return chain([next(chunks).removeprefix(codecs.BOM_UTF8)], chunks)

    def _stored(self) -> Iterator[bytes]:
        size = min(self._chunk_bytes, _PACKED_BYTES)
        while chunk := self._file.read(size):
            if not self._stored_bytes and not chunk.startswith(_GZIP):
                size = self._chunk_bytes
            self._stored_bytes += len(chunk)
            yield chunk

    def _inflated(self, packed: Iterator[bytes]) -> Iterator[bytes]:
        """Holds text back while the ratio so far is suspect, so that a bomb costs no parsing."""
        member = igzip_lib.IgzipDecompressor(flag=igzip_lib.DECOMP_GZIP)
        total = 0
        data = b""
        texts: list[bytes] = []
        for piece in packed:
            data += piece
            while data or not (member.eof or member.needs_input):
                if member.eof:
                    if not data.startswith(_GZIP):
                        break
                    member = igzip_lib.IgzipDecompressor(flag=igzip_lib.DECOMP_GZIP)
                try:
                    texts.append(member.decompress(data, self._chunk_bytes))
                except igzip_lib.IsalError:  # type: ignore[misc]
                    # Unlike a cut, damage may have changed numbers in the text before it was noticed.
                    raise Refused("its gzip data is damaged. Copy or download it again.") from None
                data = member.unused_data if member.eof else b""
                total += len(texts[-1])
                self._check_size(total)
            if len(data) >= len(_GZIP):  # padding
                break
            if total <= limits.MAX_EXPANSION * self._stored_bytes:
                yield from filter(None, texts)
                texts.clear()
        yield from filter(None, texts)
        self.gzip_is_cut |= not member.eof

    def _check_size(self, total: int) -> None:
        allowed = limits.EXPANSION_ALLOWANCE + limits.MAX_EXPANSION * self._stored_bytes
        if total > min(allowed, limits.MAX_TEXT_BYTES):
            raise Refused(
                f"it unpacks to more than {limits.MAX_EXPANSION} times its size or to more than "
                f"{limits.MAX_TEXT_BYTES // 2**40} TiB, as no trace does. If you trust it, gunzip it first."
            )


def _peek(chunks: Iterator[bytes]) -> tuple[bytes, Iterator[bytes]]:
    head = b""
    while len(head) < _HEAD_BYTES and (chunk := next(chunks, b"")):
        head += chunk
    return head, chain([head], chunks)
