"""Columns and interned values as they grow, in file order and on the file's own clock."""

from collections.abc import Hashable
from dataclasses import fields
from enum import IntEnum
from typing import Any, Generic, TypeVar

import msgspec
import numpy as np

from tracekit.model.columns import Array, Columns, GrowingArray
from tracekit.model.trace import KEPT_ARGS, DeviceEvents, Frames, HostEvents, MemoryEvents, SyncEvents

Key = TypeVar("Key", bound=Hashable)


class Destination(IntEnum):
    """Where an event goes. native/scanner.h numbers them alike."""

    HOST = 0
    FRAMES = 1
    DEVICE = 2
    SYNCS = 3
    MEMORY = 4
    IGNORED = 5


# In the order of `Destination`. A row holds its table's fields in order, each as an int64.
TYPES: tuple[type[Columns], ...] = (HostEvents, Frames, DeviceEvents, SyncEvents, MemoryEvents)
FIELDS = tuple(tuple(field.name for field in fields(kind)) for kind in TYPES)
_NARROW = {"category": np.int8, "device_type": np.int8} | dict.fromkeys(
    ("name", "thread", "args", "device"), np.int32
)


class Numbering(dict[Key, int], Generic[Key]):
    """Numbers keys in order of first use."""

    def __missing__(self, key: Key) -> int:
        number = self[key] = len(self)
        return number


class Rows:
    def __init__(self) -> None:
        self.names: Numbering[str] = Numbering()
        self.threads: Numbering[tuple[str, str]] = Numbering()
        self.args: list[dict[str, Any]] = [{}]
        self._args_numbers = {b"{}": 0}
        self._columns = [{name: GrowingArray(column_type(name)) for name in names} for names in FIELDS]

    def thread_number(self, pid: object, tid: object) -> int:
        return self.threads[thread_key(pid, tid)]

    def args_number(self, text: bytes) -> int:
        """The number of a JSON object of kept arguments, however it is spaced and ordered."""
        try:
            given = msgspec.json.decode(text)
        except ValueError:  # a number beyond float64
            return 0
        kept = {key: given[key] for key in KEPT_ARGS if given.get(key) is not None}
        number = self._args_numbers.setdefault(msgspec.json.encode(kept), len(self.args))
        if number == len(self.args):
            self.args.append(kept)
        return number

    def append(self, table: int, columns: list[Array]) -> None:
        for stored, column in zip(self._columns[table].values(), columns, strict=True):
            stored.append(column)

    def release(self) -> list[dict[str, Array]]:
        """Hands over every table's columns, and keeps no reference to them."""
        tables, self._columns = self._columns, []
        return [{name: stored.array() for name, stored in table.items()} for table in tables]


def column_type(name: str) -> Any:
    return _NARROW.get(name, np.int64)


def thread_key(pid: object, tid: object) -> tuple[str, str]:
    return _id_text(pid), _id_text(tid)


def _id_text(value: object) -> str:
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    return "" if value is None else str(value)
