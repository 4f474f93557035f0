"""Runs and what is derived from them, kept from one interaction to the next and shared by all tabs."""

import threading
import time
from collections import deque
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import lru_cache, partial
from typing import Any, Concatenate, ParamSpec, TypeVar, cast
from weakref import WeakKeyDictionary

import streamlit as st

from tracekit.api import load
from tracekit.errors import TracekitError
from tracekit.loaded import (
    Loaded,
    hang_of,
    has_traces,
    snapshots_of,
    watched_of,
    with_fresh_log,
    without_hang,
)
from tracekit.read.awaited import awaits_job
from tracekit.report.whole_job import hidden_ranks, with_all_ranks
from tracekit_app.versions import version_on_disk

Result = TypeVar("Result")
Arguments = ParamSpec("Arguments")


@dataclass
class _Slot:
    """A result. Whoever asks for it while another thread works it out waits."""

    lock: threading.Lock = field(default_factory=threading.Lock)
    is_filled: bool = False
    result: Any = None


REFRESH_SECONDS = 5  # how often an open page looks for changes on disk
_RESULTS_PER_RUN = 200
_results: WeakKeyDictionary[Loaded, dict[Hashable, _Slot]] = WeakKeyDictionary()
newly_loaded: deque[Loaded] = deque(maxlen=1)  # until its other pages are being prepared
_page = threading.local()  # each tab's script has a thread of its own


class NoTrace(TracekitError):
    """The run has only a step log, a hang's dumps or memory snapshots."""


class NotYetWritten(TracekitError):
    """The run's folder is missing or holds no recording, as before a job has started."""


@contextmanager
def progress_shown() -> Iterator[None]:
    """Shows here how far the reading of any traces has come."""
    _page.bar = st.empty()
    try:
        yield
    finally:
        del _page.bar


def _progress(done: int, total: int) -> None:
    if not hasattr(_page, "bar"):  # No page waits for this.
        return
    if done == total:
        _page.bar.empty()
    elif not done % (total // 100 + 1):
        _page.bar.progress(done / total, f"Reading traces: {done:,} of {total:,}")


def loaded(paths: tuple[str, ...], **options: Any) -> Loaded:
    """The run as `tracekit analyze` would read it now. The page is drawn again when that changes."""
    version_now = partial(version_on_disk, paths, options.get("rules"))
    version = version_now()
    with st.sidebar:
        st.fragment(_redraw_on_change, run_every=REFRESH_SECONDS)(version_now, version, time.monotonic())
    try:
        return _loaded(paths, version, **options)
    except TracekitError as error:
        if awaits_job(paths):
            raise NotYetWritten(f"This page fills once a job writes its first steps. {error}") from None
        raise


def _redraw_on_change(version_now: Callable[[], Hashable], shown: Hashable, drawn_at: float) -> None:
    if time.monotonic() - drawn_at > 1 and version_now() != shown:  # The first call is part of drawing.
        st.rerun()


@lru_cache(maxsize=4)
def _loaded(paths: tuple[str, ...], version: Hashable, **options: Any) -> Loaded:
    """`version` is only a part of the key."""
    run = load(paths, progress=_progress, **options)
    newly_loaded.append(run)
    return run


def is_running(run: Loaded) -> bool:
    watched = watched_of(run)
    return bool(watched.ranks) and not watched.is_over


def with_current_log(run: Loaded) -> Loaded:
    """For the pages that show the step log, which grows while the traces stay the same."""
    return with_fresh_log(run) if is_running(run) and not hang_of(run) else run


def traced_part(run: Loaded) -> Loaded:
    """For the pages that show traces: those recorded before a hang have findings of their own."""
    if not has_traces(run):
        watched = watched_of(run)
        has_content = {"Memory": snapshots_of(run) or watched.ranks, "History": watched.series is not None}
        pages = ["Overview", *(page for page, has in has_content.items() if has)]
        raise NoTrace(f"This run has no trace, which this page needs. See {' and '.join(pages)}.")
    return kept(without_hang, run) if hang_of(run) else run


@lru_cache(maxsize=8)
def selected(
    run: Loaded,
    window: int | None = None,
    steps: tuple[int, ...] | None = None,
    ranks: tuple[int, ...] | None = None,
) -> Loaded:
    return run.select(window=window, steps=steps, ranks=ranks)


def kept(
    function: Callable[Concatenate[Loaded, Arguments], Result],
    run: Loaded,
    *arguments: Arguments.args,
    **options: Arguments.kwargs,
) -> Result:
    """`function(run, ...)`, worked out once. It must not be `run` itself, nor be changed by the caller."""
    known, key = _results.setdefault(run, {}), (function, arguments, tuple(options.items()))
    if key not in known and len(known) >= _RESULTS_PER_RUN:
        known.clear()
    slot = known.setdefault(key, _Slot())
    with slot.lock:
        if not slot.is_filled:
            slot.result, slot.is_filled = function(run, *arguments, **options), True
    return cast(Result, slot.result)


def unfiltered(run: Loaded) -> Loaded:
    """The same window and steps, on every rank."""
    return kept(with_all_ranks, run) if hidden_ranks(run) else run


def ranks_shown(run: Loaded) -> list[int]:
    """The chosen ranks that recorded the chosen steps."""
    return kept(Loaded.ledger, run)["rank"].tolist()
