"""The dumps of PyTorch's flight recorder, as pickle or as JSON.

A pickle is read as plain data: one that names a class or a function is refused, and nothing is imported.
"""

import io
import os
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from itertools import groupby
from pathlib import Path
from typing import Any

import msgspec

from tracekit.errors import TracekitError
from tracekit.model.sites import Site, SiteKind
from tracekit.model.snapshot import Counter, Dump, Group, Operation, Stack
from tracekit.model.vocabulary import stalls
from tracekit.read.plain_pickle import PlainData
from tracekit.text import shorten

_KEY = rb"(?:entries|version|pg_config|pg_status|nccl_version|comm_lib_version|nccl_comm_state)"
# A dump opens with one of its keys: right after a pickle's first opcodes, or as the first name in JSON.
_OPENING = re.compile(rb"\x80[\x02-\x05].{0,24}?" + _KEY + rb'|\s*\{\s*"' + _KEY + rb'"', re.DOTALL)
_TELLING_KEY = re.compile(rb"pg_config|pg_status|collective_seq_id|record_id")
_HEAD_BYTES = 4096
_RANK_IN_NAME = re.compile(r"rank[-_=]?(\d{1,7})(?!\d)", re.IGNORECASE)
_NUMBER_AT_END = re.compile(r"(?<!\d)(\d{1,7})(?:\.[A-Za-z]\w*)*\Z")
_MOST_FRAMES = 200


class _Frame(msgspec.Struct):
    name: str = ""
    filename: str = ""
    line: int = 0


class _Entry(msgspec.Struct):
    process_group: tuple[str, str]  # the name and the description
    profiling_name: str
    collective_seq_id: int | None = None
    seq_id: int = 0  # what `collective_seq_id` was called before torch 2.4
    p2p_seq_id: int = 0
    pg_id: int | None = None
    state: str = ""
    retired: bool = False
    time_created_ns: int = 0
    input_sizes: tuple[tuple[int, ...], ...] = ()
    input_dtypes: tuple[str, ...] = ()
    frames: Any = ()  # converted by `_stack`, since they are most of a dump


class _GroupConfig(msgspec.Struct):
    desc: str = ""
    ranks: str | list[int] = "[]"


class _GroupStatus(msgspec.Struct):
    last_enqueued_collective: int = -1
    last_completed_collective: int = -1


class _Document(msgspec.Struct):
    entries: list[_Entry] = []
    pg_config: dict[str, _GroupConfig] = {}
    pg_status: dict[int, _GroupStatus] = {}


def is_dump(path: Path) -> bool:
    """Judged by the file's first bytes, since dumps are named as the user pleases."""
    with suppress(OSError), path.open("rb") as file:
        head = file.read(_HEAD_BYTES)
        return bool(_OPENING.match(head) and _TELLING_KEY.search(head)) and b"traceEvents" not in head
    return False


def dumps_in(folder: Path) -> Iterator[Path]:
    """The dumps in a folder. Each has its rank in its name, so other files are never opened."""
    with suppress(OSError), os.scandir(folder) as entries:
        for entry in entries:
            path = Path(entry.path)
            named_like_one = rank_in_name(path) is not None and not entry.name.endswith(".gz")
            if named_like_one and not entry.name.startswith(".") and entry.is_file() and is_dump(path):
                yield path


def rank_in_name(path: Path) -> int | None:
    """A dump does not state its rank. torch appends it to the prefix in TORCH_FR_DUMP_TEMP_FILE."""
    found = (
        _RANK_IN_NAME.search(path.name)
        or _NUMBER_AT_END.search(path.name)
        or _RANK_IN_NAME.search(path.parent.name)
    )
    return int(found[1]) if found else None


def read_dump(path: Path) -> Dump:
    try:
        content = path.read_bytes()
        plain = (
            PlainData(io.BytesIO(content)).load() if content[:1] == b"\x80" else msgspec.json.decode(content)
        )
        return _dump(msgspec.convert(plain, _Document, strict=False))  # JSON dumps write numbers as strings.
    except MemoryError:
        raise
    except Exception as error:  # A damaged pickle can raise nearly anything.
        cause = shorten(str(error) or type(error).__name__, 160)
        raise TracekitError(
            f"{path} cannot be read as a flight-recorder dump: {cause}. Copy it again as torch wrote it."
        ) from None


def _dump(document: _Document) -> Dump:
    groups = {
        name: Group(name, description) for name, description in (e.process_group for e in document.entries)
    }
    for name, config in document.pg_config.items():
        ranks = config.ranks
        if isinstance(ranks, str):
            ranks = msgspec.json.decode(ranks, type=list[int])
        if name:  # gloo lists one nameless group in place of its real ones.
            groups[name] = Group(name, config.desc, tuple(ranks))
    counters = {
        group_id: Counter(status.last_enqueued_collective, status.last_completed_collective)
        for group_id, status in document.pg_status.items()
    }
    return Dump(tuple(_operations(document.entries, counters)), groups, counters)


def _stack(frames: Any, known: dict[tuple[int, ...], Stack]) -> Stack:
    """A job has few distinct stacks. torch pickles each frame once, so its identity stands for it."""
    key = tuple(map(id, frames))
    if key not in known:
        converted = msgspec.convert(frames[:_MOST_FRAMES], list[_Frame])
        known[key] = tuple(
            Site(SiteKind.FRAME, frame.name, frame.filename, frame.line) for frame in converted
        )
    return known[key]


def _operation(entry: _Entry, stacks: dict[tuple[int, ...], Stack]) -> Operation:
    name = stalls.ENTRY_NAME.fullmatch(entry.profiling_name)
    backend, kind, peer = name.groups() if name else ("", shorten(entry.profiling_name, 60), None)
    # gloo never updates `state`. NCCL also retires what has timed out.
    pending = not entry.retired if backend == "gloo" else entry.state != "completed"
    number = entry.seq_id if entry.collective_seq_id is None else entry.collective_seq_id
    return Operation(
        group=entry.process_group[0],
        kind=kind,
        number=None if kind in stalls.TRANSFERS else number,
        backend=backend or "",
        pending=pending,
        started=entry.state == "started",
        group_peer=None if peer is None else int(peer),
        shapes=entry.input_sizes,
        dtypes=entry.input_dtypes,
        created_ns=entry.time_created_ns,
        group_id=entry.pg_id,
        stack=_stack(entry.frames, stacks),
    )


def _operations(entries: list[_Entry], counters: dict[int, Counter]) -> Iterator[Operation]:
    """The members of a batch stay `scheduled` for ever, so they take the state of the entry that ends it.

    A dump of pending entries alone keeps the members of finished batches, but not their ends. Those are known
    by the other batches of their group, or by its counter.
    """
    batching = {entry.pg_id for entry in entries if entry.profiling_name.endswith(stalls.BATCH_END)}
    idle = {group_id for group_id, counter in counters.items() if 0 <= counter.enqueued == counter.completed}
    only_pending = all(entry.state != "completed" for entry in entries)
    left_over = idle | batching if only_pending else set()
    same_numbers = groupby(entries, lambda e: (e.process_group, e.collective_seq_id, e.p2p_seq_id))
    stacks: dict[tuple[int, ...], Stack] = {}
    calls = [[_operation(entry, stacks) for entry in call] for _, call in same_numbers]
    captured = set() if only_pending else _never_enqueued(calls, idle)
    for place, operations in enumerate(calls):
        *members, last = operations
        if members and last.kind == stalls.BATCH_END:
            if members[0].number is not None:  # Batched collectives share one number, and count as one.
                members = members[:1]
            yield from (replace(member, pending=last.pending, started=last.started) for member in members)
        elif last.number is None and last.group_id in left_over:
            yield from (replace(operation, pending=False) for operation in operations)
        elif place in captured:
            yield from (replace(operation, pending=False, captured=True) for operation in operations)
        else:
            yield from operations


def _never_enqueued(calls: list[list[Operation]], idle: set[int]) -> set[int]:
    """The places of the sends and receives that a CUDA graph captured.

    torch records them, but never hands them to its watchdog. So they stay `scheduled`, although they follow
    the last completed entry of a group whose counter says that all is done.
    """
    found: set[int] = set()
    unfinished: set[int | None] = set(idle)
    for place, (*_, last) in reversed(list(enumerate(calls))):
        if not last.pending:
            unfinished.discard(last.group_id)
        elif last.number is None and last.group_id in unfinished:
            found.add(place)
    # The host may still be inside its very last call, where NCCL connects to the peer.
    return set() if found == {len(calls) - 1} else found
