"""The events of a memory snapshot as rows of numbers.

Unpickled, a snapshot takes four times its size or more, and the unpickler keeps all that it has made until it
ends. So the events are turned into rows, and emptied, while the rest of the file is still being read.
"""

import gc
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from tracekit.model.allocations import Origin
from tracekit.model.columns import Array
from tracekit.model.vocabulary.allocations import frame_of, origin_of

Entry = dict[str, Any]

BYTES_PER_ROUND = 8 * 2**20
# A block can be used again only at `free_completed`, when the other streams that use it are through.
_USES = {"alloc": 1, "free_completed": -1}
_RESERVES = {"segment_alloc": 1, "segment_map": 1, "segment_free": -1, "segment_unmap": -1}
_ROW = np.dtype(
    [
        ("entry", np.uint64),  # the id of its dict
        ("size", np.int64),
        ("address", np.uint64),
        ("time_us", float),
        ("origin", np.int32),
        ("uses", np.int8),
        ("reserves", np.int8),
        ("failed", bool),
    ]
)


class _Number(int):
    """An origin's number, which stands in a list of frames in place of them. No pickle can make one."""


class Events:
    def __init__(self) -> None:
        self._numbers = {Origin(): 0}
        self._by_stack: dict[tuple[int, ...], _Number] = {}
        self._stacks: list[tuple[Any, ...]] = []  # kept, so that no other frame gets the id of one of these
        self._rows: list[Array] = []

    @property
    def origins(self) -> list[Origin]:
        return list(self._numbers)

    def origin_number(self, entry: Entry) -> int:
        """torch shares each frame among the stacks, so identity finds repeated stacks."""
        frames = entry.get("frames")
        if not frames:
            return 0
        if type(frames[0]) is _Number:
            return frames[0]
        key = tuple(map(id, frames))
        if (number := self._by_stack.get(key)) is None:
            origin = origin_of([frame_of(one["filename"], int(one["line"]), one["name"]) for one in frames])
            number = self._by_stack[key] = _Number(self._numbers.setdefault(origin, len(self._numbers)))
            self._stacks.append(tuple(frames))
        if type(frames) is list:
            frames[:] = [number]
        return number

    def absorbing_between(self, chunks: Iterable[bytes]) -> Iterator[bytes]:
        """The unpickler does not show what it has made so far. The collector's youngest generation does."""
        unabsorbed = 0
        for chunk in chunks:
            if unabsorbed >= BYTES_PER_ROUND:
                made = (one for one in gc.get_objects(0) if type(one) is dict)
                self._absorb([one for one in made if "action" in one and "frames" in one])
                gc.collect(0)
                unabsorbed = 0
            unabsorbed += len(chunk)
            yield chunk

    def rows_of(self, trace: list[Entry]) -> Array:
        self._absorb(list({id(entry): entry for entry in trace if "action" in entry}.values()))
        self._rows = [rows := np.concatenate(self._rows)]
        wanted, order = np.fromiter(map(id, trace), np.uint64, len(trace)), rows["entry"].argsort()
        found: Array = rows[order[np.searchsorted(rows["entry"], wanted, sorter=order)]]
        if (found["entry"] != wanted).any():
            raise ValueError("an event has no action")
        return found

    def _absorb(self, entries: list[Entry]) -> None:
        self._rows.append(np.array(list(map(self._row, entries)), _ROW))

    def _row(self, entry: Entry) -> tuple[Any, ...]:
        action = entry.pop("action")
        numbers = entry["size"], entry.get("addr", 0), entry.get("time_us", np.nan), self.origin_number(entry)
        if action != "oom":  # which has more to tell
            entry.clear()
        return id(entry), *numbers, _USES.get(action, 0), _RESERVES.get(action, 0), action == "oom"
