"""The DataLoader's workers and pinning."""

from __future__ import annotations

import itertools
import random
import sys
import zlib
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch.utils.data import DataLoader, IterableDataset

from tracekit_collectors.protocol.overrides import RANDOM_DRAWS
from tracekit_collectors.torch_api import torch_compat
from tracekit_collectors.tuning import effects
from tracekit_collectors.tuning.changing import Applier, Arguments, change_arguments, here, passing, replace

_WITHOUT_WORKERS = {
    "prefetch_factor": None,
    "persistent_workers": False,
    "multiprocessing_context": None,
    "timeout": 0,
}
_MOST_WRAPPERS = 4  # around a dataset
_ONE_WORKER = "; with more than one worker, each would repeat this IterableDataset"
_STREAM_REFUSED = "another number of workers would change what an IterableDataset yields, or its order"


def _override(name: str, value: Any, choose: Callable[[Arguments], Any], epochs: int = 1) -> None:
    """It counts as applied once the loader has begun that many epochs, so an unused loader gets no edit."""
    waiting: list[tuple[Any, Iterator[int], tuple[Any, ...]]] = []

    def change(arguments: Arguments) -> None:
        before, chosen = arguments[name], choose(arguments)
        if chosen != before:
            arguments[name] = chosen
            edit = passing(name, chosen, before) + ("" if chosen == value else _ONE_WORKER)
            waiting.append((arguments["dataset"], itertools.count(1), (name, chosen, edit, here())))
        if not arguments["num_workers"]:
            arguments.update(_WITHOUT_WORKERS)

    def begin_epoch(function: Any, loader: Any) -> Any:
        for dataset, begun, effect in waiting:
            if _reads(loader, dataset) and next(begun) == epochs:
                effects.applied(*effect)
        return function(loader)

    change_arguments(DataLoader, "__init__", change)
    replace(DataLoader, "__iter__", begin_epoch)


def _reads(loader: Any, dataset: Any) -> bool:
    """Frameworks build the user's loader anew, and may wrap its dataset."""
    for _ in range(_MOST_WRAPPERS):
        loader = getattr(loader, "dataset", None)
        if loader is dataset:
            return True
    return False


def _num_workers(name: str, value: int) -> None:
    def choose(arguments: Arguments) -> int:
        before: int = arguments[name]
        if not isinstance(arguments["dataset"], IterableDataset):
            return value
        if before > 1 or (before == 1 and value > 1):
            effects.refused(name, _STREAM_REFUSED, here())
            return before
        return min(value, 1)

    _override(name, value, choose)


def _persistent_workers(name: str, value: bool) -> None:
    effects.refused(name, "it matters only where a loader with workers begins a second epoch, and none did")
    _override(name, value, lambda arguments: value and arguments["num_workers"] > 0, epochs=2)


def _pin_memory(name: str, value: bool) -> None:
    def choose(arguments: Arguments) -> Any:
        if torch.cuda.is_available():
            return value
        effects.refused(name, "there is no CUDA GPU for which to pin memory")
        return arguments[name]

    _override(name, value, choose)


APPLIERS: dict[str, Applier] = {
    "pin_memory": _pin_memory,
    "persistent_workers": _persistent_workers,
    "num_workers": _num_workers,
}


def make_draws_repeatable() -> None:
    """Seeds the global generators for each batch, and puts their state back afterwards.

    A worker has other seeds than the training process, so random augmentation would make any two numbers of
    workers differ. With this on both sides, what still differs is a real change: repeated, lost or reordered
    samples, or a generator of the dataset's own that every worker copies.
    """
    by_index, by_stream = torch_compat.loader_fetchers()

    def fetch_by_index(function: Any, fetcher: Any, index: Any) -> Any:
        return _seeded(zlib.crc32(repr(index).encode()), function, fetcher, index)

    def open_stream(function: Any, fetcher: Any, *args: Any) -> None:
        worker = torch.utils.data.get_worker_info()
        fetcher.tracekit_seeds = itertools.count(worker.id << 24 if worker else 0)
        _seeded(next(fetcher.tracekit_seeds), function, fetcher, *args)

    def fetch_from_stream(function: Any, fetcher: Any, index: Any) -> Any:
        return _seeded(next(fetcher.tracekit_seeds), function, fetcher, index)

    def restart(function: Any, iterator: Any, loader: Any, first_iter: bool = False) -> None:
        if not first_iter:  # New workers would have cost the training process one draw, for their seed.
            torch.empty((), dtype=torch.int64).random_(generator=loader.generator)
        function(iterator, loader, first_iter)

    replace(by_index, "fetch", fetch_by_index)
    replace(by_stream, "__init__", open_stream)
    replace(by_stream, "fetch", fetch_from_stream)
    replace(torch_compat.loader_iterator_class(), torch_compat.LOADER_RESTARTS, restart)


def _seeded(seed: int, function: Any, *args: Any) -> Any:
    generators = _global_generators()
    states = [get_state() for get_state, _, _, _ in generators]
    first_draws = []
    for _, _, set_seed, draw in generators:
        set_seed(seed)
        first_draws.append(draw())
        set_seed(seed)
    try:
        return function(*args)
    finally:
        if [draw() for _, _, _, draw in generators] != first_draws:
            effects.applied(RANDOM_DRAWS, None, "")
        for (_, set_state, _, _), state in zip(generators, states):  # noqa: B905 (Python 3.9)
            set_state(state)


def _global_generators() -> list[tuple[Any, Any, Any, Any]]:
    """Of each, the functions that get its state, set it, seed it, and draw from it."""
    own = torch.default_generator
    generators: list[tuple[Any, Any, Any, Any]] = [
        (random.getstate, random.setstate, random.seed, random.random),
        (own.get_state, own.set_state, own.manual_seed, lambda: torch.rand((), device="cpu").item()),
    ]
    if numpy := getattr(sys.modules.get("numpy"), "random", None):
        generators.append((numpy.get_state, numpy.set_state, numpy.seed, numpy.random))
    return generators
