"""What `torch.cuda.memory._dump_snapshot` writes, and the memory_viz pages that hold the same pickle."""

import base64
import pickle
import re
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from itertools import chain
from pathlib import Path

import numpy as np

from tracekit.model.allocations import Allocations, Failure, Origin
from tracekit.read.discover import files_at, is_stream
from tracekit.read.limits import Refused
from tracekit.read.other_files import MEMORY_PAGE, MEMORY_SNAPSHOT, kind_of
from tracekit.read.plain_pickle import PlainData
from tracekit.read.snapshot_events import Entry, Events
from tracekit.read.unpack import Unpacker, buffered
from tracekit.text import shorten

_NAME = re.compile(r"[^.].*\.(?:pickle|pkl|html?)(?:\.(?:gz|bz2|xz|zst))*", re.IGNORECASE)
_BASE64_FOLLOWS = re.compile(rb'base64"?:\s*"')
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


def read_snapshot(path: Path, *, in_own_process: bool = False) -> list[Allocations]:
    """One for each device that was used. Raises `Refused` for a file that is no sound snapshot.

    A process that does nothing else, and whose garbage collector is off, needs far less memory for it.
    """
    with path.open("rb") as stored:
        unpacker = Unpacker(stored)
        is_page = kind_of(path.name, unpacker.head) == MEMORY_PAGE
        chunks, events = _decoded(unpacker) if is_page else unpacker.chunks, Events()
        try:
            content = buffered(events.absorbing_between(chunks) if in_own_process else chunks)
            devices = _devices(PlainData(content).load(), events)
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


def _devices(snapshot: Entry, events: Events) -> list[Allocations]:
    segments: dict[int, list[Entry]] = defaultdict(list)
    for segment in snapshot["segments"]:
        segments[int(segment.get("device", 0))].append(segment)
    traces = {device: trace for device, trace in enumerate(snapshot.get("device_traces", ())) if trace}
    is_expandable = bool(snapshot.get("allocator_settings", {}).get("expandable_segments"))
    return [
        _allocations(f"gpu{device}", traces.get(device, []), events, segments[device], is_expandable)
        for device in sorted(segments.keys() | traces.keys())
    ]


def _allocations(
    device: str, trace: list[Entry], events: Events, segments: list[Entry], is_expandable: bool
) -> Allocations:
    """`segments` are the state after the trace's last event, from which that before its first follows."""
    rows = events.rows_of(trace)
    size, address, time_us, origin = (rows[name] for name in ("size", "address", "time_us", "origin"))
    if (size < 0).any():
        raise ValueError("a size is negative")
    change, reserved = size * rows["uses"], size * rows["reserves"]

    # A block is older than the trace if it is released there first, or is alive and never appears there.
    of_blocks = np.flatnonzero(change)
    seen, first = np.unique(address[of_blocks], return_index=True)
    released = of_blocks[first][change[of_blocks[first]] < 0]
    traced = set(seen.tolist())
    earlier = [
        (0, 0, 0),  # carries what was reserved
        *((at, count, 0) for at, count in zip(address[released], size[released], strict=True)),
        *(
            (at, block.get("requested_size", block["size"]), events.origin_number(block))
            for at, block in _active_blocks(segments)
            if at not in traced
        ),
    ]
    earlier_address, earlier_size, earlier_origin = zip(*earlier, strict=True)
    earlier_reserved = np.zeros(len(earlier), np.int64)
    earlier_reserved[0] = sum(segment["total_size"] for segment in segments) - reserved.sum()
    known = events.origins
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
            _failure(len(earlier) + at, int(size[at]), int(trace[at]["device_free"]), known[origin[at]])
            for at in np.flatnonzero(rows["failed"])[-_FAILURES_KEPT:].tolist()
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
