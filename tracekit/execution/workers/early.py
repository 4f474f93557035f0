"""Starts workers before a command imports pandas, so that they get to work during that import."""

import sys
import threading
from collections.abc import Sequence
from contextlib import suppress
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING

from tracekit.errors import TracekitError
from tracekit.execution.workers.resources import MUCH_TEXT_BYTES, default_jobs, text_bytes
from tracekit.execution.workers.tuning import worker_environment
from tracekit.read.discover import discover, is_candidate

if TYPE_CHECKING:
    from tracekit.execution.workers.process import Worker

_MOST_WORKERS = 3  # Their start is wasted if all turns out to be in the cache.
_IMPORTED_ONCE_FOR_ALL = ("loky", "tracekit.execution.recipe", "tracekit.read.kineto.reader")
# What a worker reads ahead lasts about as long as the import.
_FILES_AHEAD = 2
_LARGEST_AHEAD_BYTES = 100 * 2**20
started: list["Worker"] = []  # The next map takes these, or ends them.


def start_workers(paths: Sequence[str], jobs: int | None, *, read_ahead: bool = False) -> None:
    """Does nothing for little input. Whatever is wrong with the paths is left for the reading to report.

    With `read_ahead`, they begin to fill the cache for a `load` with the default rules and steps.
    """
    if started:
        return
    try:
        sizes = {path: text_bytes(path) for path in discover(paths)}
    except TracekitError:
        return
    others = min(jobs or default_jobs(max(sizes.values())), len(sizes)) - 1  # The caller is one of the jobs.
    count = min(others, _MOST_WORKERS)
    if sum(sizes.values()) >= MUCH_TEXT_BYTES and count:
        ahead = _last_in_line(sizes)[: count * _FILES_AHEAD] if read_ahead else []
        shares = [ahead[first::count] for first in range(count)]
        forked = sys.platform == "linux" and threading.active_count() == 1  # Elsewhere a fork is not safe.
        with worker_environment():
            for module in _IMPORTED_ONCE_FOR_ALL if forked else ():
                import_module(module)
        thread = threading.Thread(target=_start, args=(shares, forked), daemon=True)
        thread.start()
        thread.join()


def end_workers() -> None:
    """Ends those that no map has taken."""
    while started:
        started.pop().kill()


def _last_in_line(sizes: dict[Path, int]) -> list[Path]:
    """The half of the files that the map comes to last, the very last first. A pipe has no size."""
    in_line = sorted(sizes, key=lambda path: -sizes[path])
    last = in_line[::-1][: len(sizes) // 2]
    return [path for path in last if 0 < sizes[path] <= _LARGEST_AHEAD_BYTES and is_candidate(path.name)]


def _start(shares: list[list[Path]], forked: bool) -> None:
    from tracekit.execution.workers.process import Worker

    with suppress(OSError, NotImplementedError):
        for _ in shares:
            started.append(Worker(forked=forked))
    for worker, share in zip(started, shares, strict=False):
        for path in share:
            worker.begin(_fill_cache, path)


def _fill_cache(path: Path) -> None:
    """Runs in the worker. An error is dropped here, and met again by the map."""
    from tracekit.execution.cache.cache import Cache
    from tracekit.execution.recipe import Recipe
    from tracekit.model.vocabulary.rules import Rules
    from tracekit.read.files import TraceFile

    Recipe(Cache(), Rules(), step_marker=None, keep_graph=False).summaries(TraceFile.at(path))
