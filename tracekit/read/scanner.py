"""The fast path: feeds the window to the C scanner, and files its rows in the tables that Python fills."""

from array import array

import msgspec
import numpy as np

from tracekit import _native
from tracekit.model.columns import Array
from tracekit.model.trace import KEPT_ARGS
from tracekit.read.dialects import CATEGORIES
from tracekit.read.events import Events
from tracekit.read.repair import with_backslashes
from tracekit.read.tables import FIELDS, Tables
from tracekit.read.window import Window

_CATEGORIES = [
    (spelling.encode(), *kind) for name, kind in CATEGORIES.items() for spelling in (name, name.capitalize())
]
_KEYS = [msgspec.json.encode(key) + b":" for key in KEPT_ARGS]
_LOOK_AHEAD = 64 * 1024  # with less than this left, the scanner may have stopped only for want of text


class Scanner:
    def __init__(self, tables: Tables, events: Events) -> None:
        self._tables = tables
        self._events = events
        self._scanner = _native.new_scanner(_CATEGORIES, [key.encode() for key in KEPT_ARGS])
        # The scanner's own numbers -> those of the tables.
        self._numbers = {"name": array("i"), "thread": array("i"), "args": array("i", [0])}

    def scan(self, window: Window) -> int:
        """Consumes events up to the first that the scanner declines; gives the bytes consumed."""
        total = 0
        while True:
            window.fill(_LOOK_AHEAD)
            used = self._scan_once(window)
            total += used
            if not used or len(window) >= _LOOK_AHEAD:
                return total

    def _scan_once(self, window: Window) -> int:
        used, names, threads, args, *rows = _native.scan(self._scanner, window.text, window.at)
        window.at += used
        self._events.any_seen |= used > 0
        tables, decode = self._tables, msgspec.json.decode
        self._numbers["name"].extend(tables.names[with_backslashes(decode(name))] for name in names)
        self._numbers["thread"].extend(tables.thread_number(*decode(b"[%s]" % pair)) for pair in threads)
        self._numbers["args"].extend(tables.args_number(_as_object(kept)) for kept in args)
        for table, (fields, values) in enumerate(zip(FIELDS, rows, strict=True)):
            if values:
                columns: list[Array] = list(np.frombuffer(values, np.int64).reshape(-1, len(fields)).T)
                for at, field in enumerate(fields):
                    if field in self._numbers:
                        columns[at] = np.frombuffer(self._numbers[field], np.int32)[columns[at]]
                tables.append(table, columns)
        return used


def _as_object(kept: bytes) -> bytes:
    return b"{%s}" % b",".join([_KEYS[member[0] - 1] + member[1:] for member in kept[:-1].split(b"\0")])
