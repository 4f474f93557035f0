"""Starts workers before a command imports pandas, so that theirs and its imports run side by side."""

import threading
from collections.abc import Sequence
from contextlib import suppress
from typing import TYPE_CHECKING

from tracekit.errors import TracekitError
from tracekit.execution.workers.resources import MUCH_TEXT_BYTES, default_jobs, text_bytes
from tracekit.read.discover import discover

if TYPE_CHECKING:
    from tracekit.execution.workers.process import Worker

_MOST_WORKERS = 3  # Their start is wasted if all turns out to be in the cache.
_NEEDED_FOR_LARGE_FILES = ("tracekit.execution.recipe", "tracekit.read.kineto.reader", "pyarrow.parquet")
started: list["Worker"] = []  # The next map takes these, or ends them.


def start_workers(paths: Sequence[str], jobs: int | None) -> None:
    """Does nothing for little input. Whatever is wrong with the paths is left for the reading to report."""
    if started:
        return
    try:
        sizes = [text_bytes(path) for path in discover(paths)]
    except TracekitError:
        return
    count = min(jobs or default_jobs(max(sizes)), len(sizes)) - 1  # The caller is one of the jobs.
    if sum(sizes) >= MUCH_TEXT_BYTES and count:
        thread = threading.Thread(target=_start, args=(min(count, _MOST_WORKERS),), daemon=True)
        thread.start()
        thread.join()


def _start(count: int) -> None:
    from tracekit.execution.workers.process import Worker

    with suppress(OSError, NotImplementedError):
        for _ in range(count):
            started.append(Worker(preload=_NEEDED_FOR_LARGE_FILES))
