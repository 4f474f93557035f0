"""A census: how much each of the job's variables holds, beside what it held at an earlier one."""

from __future__ import annotations

import os
from collections import Counter, deque
from dataclasses import dataclass, field
from types import FrameType
from typing import Any

from tracekit_collectors.protocol.memory_log import HOST
from tracekit_collectors.recording.growth.keeping_lines import keeping_lines
from tracekit_collectors.recording.growth.sizes import NODES, SAVED_ON_HOST, TENSORS, Size, Sizer, graph_of
from tracekit_collectors.recording.growth.variables import (
    CACHED_FUNCTION,
    CONTAINERS,
    Found,
    Search,
    Variable,
    length,
)
from tracekit_collectors.recording.user_lines import USER, FileKinds, Frame, Line, described, innermost_line
from tracekit_collectors.torch_api import autograd_graph, torch_compat

MOST_HOLDINGS = 6  # the largest, and as many of those that grew most


@dataclass
class _Holding:
    """What all variables with one label hold, such as the same attribute of each layer."""

    size: Size = field(default_factory=Counter)
    items: int = 0  # of a collection
    passes: int = 0  # the forward passes whose graphs it keeps, as far as they were sampled
    is_bounded: bool = False

    @property
    def places(self) -> dict[str, int]:
        return {key: count for key, count in self.size.items() if key == HOST or key.startswith("gpu")}

    @property
    def total_bytes(self) -> int:
        return sum(self.places.values())


class Censuses:
    """Only numbers and labels last from one to the next."""

    def __init__(self) -> None:
        self._first: tuple[int, dict[str, _Holding]] | None = None
        self._last: tuple[int, dict[str, _Holding]] | None = None

    def take(self, frames: list[FrameType], step: int, *, is_final: bool = False) -> dict[str, Any]:
        """`frames` has the innermost first. No backward pass may be running.

        A final one is held against the first. Any other is held against the last, and the first is bare.
        """
        kind_of_file = FileKinds()
        line = innermost_line(frames, kind_of_file)
        with torch_compat.outside_modes():
            search = Search(reversed(frames), kind_of_file)
            holdings, sources = _measure(search)
        earlier_step, earlier = (self._first if is_final else self._last) or (None, {})
        if not is_final:
            self._last = step, holdings
            self._first = self._first or self._last

        def grown_bytes(label: str) -> int:
            return holdings[label].total_bytes - earlier.get(label, _Holding()).total_bytes

        largest = sorted(holdings, key=lambda label: -holdings[label].total_bytes)[:MOST_HOLDINGS]
        grown = sorted(holdings, key=grown_bytes, reverse=True)[:MOST_HOLDINGS]
        told = dict.fromkeys([*grown, *largest] if is_final or earlier_step is not None else [])
        return {
            "step": step,
            "earlier_step": earlier_step,
            "pid": os.getpid(),
            "line": line and described(line),
            "saved_on_host_bytes": sum(holding.size[SAVED_ON_HOST] for holding in holdings.values()),
            "holdings": [
                _described(
                    label,
                    holdings[label],
                    earlier.get(label, _Holding()),
                    _lines(sources[label], search) if grown_bytes(label) > 0 else [],
                )
                for label in told
            ],
        }


def _measure(search: Search) -> tuple[dict[str, _Holding], dict[str, Found]]:
    """Of the tensors whose graphs share a part, the oldest gets that: a running sum, and not the loss."""
    sizer = Sizer(search.visited, search.parameters)
    holdings: dict[str, _Holding] = {}
    sources: dict[str, Found] = {}
    for found in sorted(search.found, key=_age):
        value, kind = found.value, type(found.value)
        label = min(found.variables, key=_lasts_less).label
        holding = holdings.setdefault(label, _Holding())
        size, passes = sizer.size_and_passes(value)
        if sum(size.values()) >= sum(holding.size.values()):
            sources[label] = found
        holding.size += size
        holding.passes = max(holding.passes, passes)
        if issubclass(kind, CONTAINERS):
            holding.items += length(value)
            holding.is_bounded = issubclass(kind, deque) and value.maxlen is not None
        elif kind is CACHED_FUNCTION:
            holding.items += value.cache_info().currsize
            holding.is_bounded = value.cache_info().maxsize is not None
    return holdings, sources


def _age(found: Found) -> int:
    node = graph_of(found.value)
    return -1 if node is None else autograd_graph.sequence_number(node)


def _lasts_less(variable: Variable) -> tuple[bool, bool]:
    """An object is to have the same label at each census, whatever functions are running."""
    return not variable.file, variable.owner is None


def _lines(found: Found, search: Search) -> list[Line]:
    if type(found.value) is CACHED_FUNCTION:
        code = getattr(found.value.__wrapped__, "__code__", None)
        if code is not None and code.co_filename in search.users_files:
            return [(code.co_filename, code.co_firstlineno, code.co_name)]
    return keeping_lines(list(dict.fromkeys(found.variables)), search.users_files)


def _described(label: str, now: _Holding, earlier: _Holding, lines: list[Line]) -> dict[str, Any]:
    return {
        "name": label,
        "size_bytes": now.places,
        "earlier_bytes": earlier.places,
        "items": now.items,
        "earlier_items": earlier.items,
        "passes": now.passes,
        "earlier_passes": earlier.passes,
        "is_bounded": now.is_bounded,
        "has_tensors": now.size[TENSORS] > 0,
        "has_graph": now.size[NODES] > 0,
        "lines": [described(Frame(USER, *line)) for line in lines],
    }
