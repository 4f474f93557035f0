"""The job's CUDA graphs, and the training calls that were captured in each.

A backward pass or an optimizer step does not run while it is captured. It runs at each replay, where
Python does not see it. The step rule therefore hears of it at each replay, and not at the capture.
"""

from __future__ import annotations

import weakref
from collections.abc import Callable
from contextlib import suppress
from typing import Any, NamedTuple


class CapturedCall(NamedTuple):
    kind: str
    optimizer: Callable[[], Any] | None  # a weak reference; None for a pass
    in_closure: bool


graphs: weakref.WeakSet[Any] = weakref.WeakSet()
calls_by_graph: weakref.WeakKeyDictionary[Any, list[CapturedCall]] = weakref.WeakKeyDictionary()
capturing: weakref.WeakSet[Any] = weakref.WeakSet()
ever_captured = False  # Every step asks, and this is cheaper to read than a weak set.


def capture_began(graph: Any) -> None:
    global ever_captured
    ever_captured = True
    graphs.add(graph)
    calls_by_graph.pop(graph, None)
    capturing.add(graph)


def capture_ends(args: Any, kwargs: Any) -> None:
    capturing.discard(args[0])


def defer_to_replay(kind: str, optimizer: Any, in_closure: bool) -> None:
    """Notes a call that has just returned, but was only captured."""
    for graph in capturing:
        # A strong reference would keep the optimizer's state on the GPU for as long as the graph lives.
        reference = None if optimizer is None else weakref.ref(optimizer)
        calls_by_graph.setdefault(graph, []).append(CapturedCall(kind, reference, in_closure))


def release_all() -> None:
    """Frees every graph. Destroying a NCCL communicator waits until no graph refers to it."""
    for graph in list(graphs):
        with suppress(RuntimeError):
            graph.reset()
