"""Runs and what is derived from them, kept from one interaction to the next and shared by all tabs."""

import threading
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager, suppress
from functools import lru_cache
from typing import Any, Concatenate, ParamSpec, TypeVar, cast
from weakref import WeakKeyDictionary

import streamlit as st

from tracekit.run import Run, load

Result = TypeVar("Result")
Arguments = ParamSpec("Arguments")

_RESULTS_A_RUN = 200
_results: WeakKeyDictionary[Run, dict[Hashable, Any]] = WeakKeyDictionary()
_page = threading.local()  # each tab's script has a thread of its own


@contextmanager
def progress_shown() -> Iterator[None]:
    """Shows here how far the reading of any traces has come."""
    _page.bar = st.empty()
    try:
        yield
    finally:
        del _page.bar


def _progress(done: int, total: int) -> None:
    if done == total:
        _page.bar.empty()
    elif not done % (total // 100 + 1):
        _page.bar.progress(done / total, f"Reading traces: {done:,} of {total:,}")


@lru_cache(maxsize=3)
def loaded(paths: tuple[str, ...], **options: Any) -> Run:
    return load(paths, progress=_progress, **options)


@lru_cache(maxsize=8)
def selected(
    run: Run,
    window: int | None = None,
    steps: tuple[int, ...] | None = None,
    ranks: tuple[int, ...] | None = None,
) -> Run:
    return run.select(window=window, steps=steps, ranks=ranks)


def kept(
    function: Callable[Concatenate[Run, Arguments], Result],
    run: Run,
    *arguments: Arguments.args,
    **options: Arguments.kwargs,
) -> Result:
    """`function(run, ...)`, worked out once. The caller must not change it."""
    known, key = _results.setdefault(run, {}), (function, arguments, tuple(options.items()))
    with suppress(KeyError):
        return cast(Result, known[key])
    if len(known) >= _RESULTS_A_RUN:
        known.clear()
    known[key] = result = function(run, *arguments, **options)
    return result


def ranks_shown(run: Run) -> list[int]:
    """The chosen ranks that recorded the chosen steps."""
    return kept(Run.ledger, run)["rank"].tolist()
