"""What `torch.cuda.memory._dump_snapshot` writes, and the memory_viz pages that hold the same pickle."""

import base64
import pickle
import re
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np

from tracekit.model.allocations import Allocations, Failure, Origin
from tracekit.model.vocabulary.allocations import frame_of, origin_of
from tracekit.read.discover import files_at, is_stream
from tracekit.read.limits import Refused
from tracekit.read.other_files import MEMORY_PAGE, MEMORY_SNAPSHOT, kind_of
from tracekit.read.plain_pickle import PlainData
from tracekit.read.unpack import Unpacker, buffered
from tracekit.text import shorten

Entry = dict[str, Any]

_NAME = re.compile(r"[^.].*\.(?:pickle|pkl|html?)(?:\.(?:gz|bz2|xz|zst))*", re.IGNORECASE)
_BASE64_FOLLOWS = re.compile(rb'"base64":\s*"')
# A block can be used again only at `free_completed`, when the other streams that use it are through.
_USED = {"alloc": 1, "free_completed": -1}
_RESERVED = {"segment_alloc": 1, "segment_map": 1, "segment_free": -1, "segment_unmap": -1}
_FAILURES_KEPT = 16  # the last ones
_MIB = 2**20
_AGAIN = "Copy it again as torch wrote it."


def snapshots_at(given: str) -> list[Path]:
    """A named file may have any name. In a folder, only pickles and pages are opened."""
    if is_stream(given):
        return []
    return [path for path in files_at(given, lambda name: bool(_NAME.fullmatch(name))) if _is_snapshot(path)]


def _is_snapshot(path: Path) -> bool:
    with suppress(OSError, Refused), path.open("rb") as stored:
        return kind_of(path.name, Unpacker(stored).head) in (MEMORY_SNAPSHOT, MEMORY_PAGE)
    return False


def unpacked_bytes(path: Path) -> int:
    with path.open("rb") as stored:
        return sum(map(len, Unpacker(stored).chunks))


def read_snapshot(path: Path) -> list[Allocations]:
    """One for each device that was used. Raises `Refused` for a file that is no sound snapshot."""
    with path.open("rb") as stored:
        unpacker = Unpacker(stored)
        is_page = kind_of(path.name, unpacker.head) == MEMORY_PAGE
        try:
            devices = _devices(PlainData(buffered(_decoded(unpacker)) if is_page else unpacker.file()).load())
        except (Refused, MemoryError, OSError):
            raise
        except (pickle.UnpicklingError, EOFError) as error:
            cause = shorten(str(error), 160)
            raise Refused(f"this memory snapshot is cut off or not torch's ({cause}). {_AGAIN}") from None
        except Exception as error:  # Damaged data can raise nearly anything.
            cause = shorten(f"{type(error).__name__}: {error}", 160)
            raise Refused(f"it lacks the form of a memory snapshot ({cause}). {_AGAIN}") from None
    if not devices:
        raise Refused("this memory snapshot holds no allocation. Dump it from a process that uses the GPU.")
    return devices


def _decoded(page: Unpacker) -> Iterator[bytes]:
    chunks = page.text()
    *before, start = _BASE64_FOLLOWS.split(next(chunks), maxsplit=1)
    if not before:
        raise Refused("this memory_viz page holds no memory snapshot. Give the pickle that it showed.")
    rest = b""
    for chunk in chain([start], chunks):
        text, quote, _ = (rest + chunk).partition(b'"')
        whole = len(text) // 4 * 4
        if whole:
            yield base64.b64decode(text[:whole], validate=True)
        if quote:
            return
        rest = text[whole:]


class _Origins:
    """Numbers the origins. torch shares each frame among the stacks, so identity finds repeated stacks."""

    def __init__(self) -> None:
        self.numbers = {Origin(): 0}
        self._by_stack: dict[tuple[int, ...], int] = {}

    def number(self, entry: Entry) -> int:
        frames = entry.get("frames") or ()
        key = tuple(map(id, frames))
        if (number := self._by_stack.get(key)) is None:
            origin = origin_of([frame_of(one["filename"], int(one["line"]), one["name"]) for one in frames])
            number = self._by_stack[key] = self.numbers.setdefault(origin, len(self.numbers))
        return number


def _devices(snapshot: Entry) -> list[Allocations]:
    segments: dict[int, list[Entry]] = defaultdict(list)
    for segment in snapshot["segments"]:
        segments[int(segment.get("device", 0))].append(segment)
    traces = {device: trace for device, trace in enumerate(snapshot.get("device_traces", ())) if trace}
    is_expandable = bool(snapshot.get("allocator_settings", {}).get("expandable_segments"))
    return [
        _allocations(f"gpu{device}", traces.get(device, []), segments[device], is_expandable)
        for device in sorted(segments.keys() | traces.keys())
    ]


def _allocations(device: str, trace: list[Entry], segments: list[Entry], is_expandable: bool) -> Allocations:
    """`segments` are the state after the trace's last event, from which that before its first follows."""
    origins = _Origins()
    size = np.fromiter((entry["size"] for entry in trace), np.int64)
    if (size < 0).any():
        raise ValueError("a size is negative")
    address = np.fromiter((entry.get("addr", 0) for entry in trace), np.uint64)
    time_us = np.fromiter((entry.get("time_us", np.nan) for entry in trace), float)
    change = size * np.fromiter((_USED.get(entry["action"], 0) for entry in trace), np.int64)
    reserved = size * np.fromiter((_RESERVED.get(entry["action"], 0) for entry in trace), np.int64)
    origin = np.fromiter((origins.number(one) if one["action"] == "alloc" else 0 for one in trace), np.int64)

    # A block is older than the trace if it is released there first, or is alive and never appears there.
    of_blocks = np.flatnonzero(change)
    seen, first = np.unique(address[of_blocks], return_index=True)
    released = of_blocks[first][change[of_blocks[first]] < 0]
    traced = set(seen.tolist())
    earlier = [
        (0, 0, 0),  # carries what was reserved
        *((at, count, 0) for at, count in zip(address[released], size[released], strict=True)),
        *(
            (at, block.get("requested_size", block["size"]), origins.number(block))
            for at, block in _active_blocks(segments)
            if at not in traced
        ),
    ]
    earlier_address, earlier_size, earlier_origin = zip(*earlier, strict=True)
    earlier_reserved = np.zeros(len(earlier), np.int64)
    earlier_reserved[0] = sum(segment["total_size"] for segment in segments) - reserved.sum()
    failed = [(at, entry) for at, entry in enumerate(trace) if entry["action"] == "oom"][-_FAILURES_KEPT:]
    numbers = [origins.number(entry) for _, entry in failed]
    known = list(origins.numbers)
    return Allocations(
        device=device,
        time_ns=np.concatenate([np.zeros(len(earlier)), (time_us - time_us[:1]) * 1000]),
        address=np.concatenate([np.array(earlier_address, np.uint64), address]),
        change_bytes=np.concatenate([np.array(earlier_size, np.int64), change]),
        reserved_change_bytes=np.concatenate([earlier_reserved, reserved]),
        origin=np.concatenate([earlier_origin, origin]),
        origins=known,
        earlier=len(earlier),
        failures=[
            _failure(len(earlier) + at, int(size[at]), int(entry["device_free"]), known[number])
            for (at, entry), number in zip(failed, numbers, strict=True)
        ],
        is_expandable=is_expandable or any(segment.get("is_expandable") for segment in segments),
        private_unused_bytes=sum(
            int(segment["total_size"] - segment["active_size"])
            for segment in segments
            if any(segment.get("segment_pool_id", ()))
        ),
    )


def _active_blocks(segments: list[Entry]) -> Iterator[tuple[int, Entry]]:
    """Each with its address, which old versions of torch leave out."""
    for segment in segments:
        address = segment["address"]
        for block in segment["blocks"]:
            if block["state"] != "inactive":
                yield address, block
            address += block["size"]


def _failure(event: int, asked: int, free: int, origin: Origin) -> Failure:
    """The allocator gets 2 MiB for a small block, 20 MiB for a medium one, or else a multiple of 2."""
    step = 20 * _MIB if _MIB < asked < 10 * _MIB else 2 * _MIB
    return Failure(event, asked, -(-asked // step) * step, free, origin)
