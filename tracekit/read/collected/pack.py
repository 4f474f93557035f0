"""Turns a rank's plain trace into the published file: compressed, with our metadata and logged spans."""

import gzip
import json
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from isal import isal_zlib

from tracekit.read.collected.staging import StagedWindow

METADATA_VERSION = 1
_CHUNK = 1 << 22  # The first one holds all that comes before the events.
_TAIL = 1 << 16  # more than all that comes after the events
_GZIP_FRAMING = 31  # zlib's `wbits` for a gzip header and the largest window
_LEVEL = 2  # isal's default, of 0 to 3
_EVENTS = re.compile(rb'"traceEvents"\s*:\s*\[\s*')
_ENDING = re.compile(rb'(\]|"(traceName|baseTimeNanoseconds|displayTimeUnit)"\s*:[^{}]*)\s*\}\s*$')
_BASE_TIME = re.compile(rb'"baseTimeNanoseconds"\s*:\s*(\d+)')


def pack_window(staged: StagedWindow, target: Path, run_id: str | None, job: int | None) -> bool:
    """False if the trace is cut short."""
    additions: dict[str, Any] = {"metadata": {}, "spans": []}
    with suppress(FileNotFoundError, ValueError):  # The rank died before it had written them all.
        additions = json.loads(staged.additions.read_bytes())
    members = {
        "version": METADATA_VERSION,
        "run_id": run_id,
        "job": job,
        **{key: staged.status[key] for key in ("rank", "world_size", "host", "torch")},
        **staged.window.get("timing", {}),
        **additions["metadata"],
    }
    metadata = {key: value for key, value in members.items() if value is not None}
    return pack(staged.plain, target, metadata, additions["spans"], staged.status["pid"])


def pack(source: Path, target: Path, metadata: Mapping[str, Any], spans: Sequence[Any], pid: int) -> bool:
    """False if the trace is cut short. It is streamed, never parsed: torch's JSON is not always valid."""
    with source.open("rb") as raw:
        compressed = raw.read(2) == b"\x1f\x8b"  # A script's own export may be.
    with gzip.open(source, "rb") if compressed else source.open("rb") as trace:
        head = trace.read(_CHUNK)
        base = _BASE_TIME.search(head)
        if base is None and not compressed:  # Older versions write it last.
            trace.seek(max(source.stat().st_size - _TAIL, 0))
            base = _BASE_TIME.search(trace.read())
            trace.seek(len(head))
        chunk = _with_metadata(_with_spans(head, spans, pid, int(base[1]) if base else 0), metadata)
        packer = isal_zlib.compressobj(_LEVEL, isal_zlib.DEFLATED, _GZIP_FRAMING)
        with target.open("wb") as packed:
            while following := trace.read(_CHUNK):
                if len(following) < _CHUNK:
                    chunk += following
                else:
                    packed.write(packer.compress(chunk))
                    chunk = following
            # The trace names the path that it was first written to, which is about to vanish.
            chunk = chunk.replace(bytes(source), f"rank{metadata['rank']}_trace.json".encode())
            packed.write(packer.compress(chunk) + packer.flush())
    return _ENDING.search(chunk[-_TAIL:]) is not None


def _with_metadata(head: bytes, metadata: Mapping[str, Any]) -> bytes:
    if not head.lstrip().startswith(b"{"):
        return head
    return head.replace(b"{", b'{\n  "tracekit": ' + json.dumps(metadata).encode() + b",", 1)


def _with_spans(head: bytes, spans: Sequence[Any], pid: int, base_ns: int) -> bytes:
    opening = _EVENTS.search(head)
    if opening is None or head[opening.end() :].startswith(b"]"):
        return head
    events = "".join(
        f'{{"ph": "X", "cat": "user_annotation", "name": {json.dumps(name)}, "pid": {pid}, "tid": {thread}, '
        f'"ts": {_us(start - base_ns)}, "dur": {_us(end - start)}, "args": {{}}}},\n  '
        for name, thread, start, end in spans
        if base_ns <= start <= end
    )
    return head[: opening.end()] + events.encode() + head[opening.end() :]


def _us(ns: int) -> str:
    return f"{ns // 1000}.{ns % 1000:03d}"
