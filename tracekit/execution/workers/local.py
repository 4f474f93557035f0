"""The map on one machine.

The calling thread starts on the files itself. Worker processes join only if work remains after a short
while, so small and cached input never pays for their start. Each worker is fed by a thread of its own.
"""

import threading
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from queue import SimpleQueue
from typing import TYPE_CHECKING, Any

from tracekit.execution.workers import early
from tracekit.execution.workers.resources import MUCH_TEXT_BYTES, default_jobs, text_bytes
from tracekit.execution.workers.task import FileLike, attempt, attempt_each

if TYPE_CHECKING:
    from tracekit.execution.workers.process import Worker

_PATIENCE_S = 0.4  # about what a worker takes to start
_PATIENCE_WITH_MUCH_TEXT_S = 0.05  # enough to find that all of a few large files are in the cache
_MOST_JOBS_WITH_CALLER = 4  # with more, taking in the results is work enough for the calling thread
# A round trip to a worker waits some 20 ms for the busy caller's GIL, so small files go in batches.
_BATCH_BYTES = 16 * 2**20
_BATCHES_PER_JOB = 4  # A batch is a small share of what is left, so that all jobs end together.


class LocalMap:
    def __init__(
        self,
        function: Callable[[Any], Any],
        files: Sequence[FileLike],
        jobs: int | None,
        received: Callable[[Any], None],
    ) -> None:
        self._function = function
        self._files = files
        self._received = received
        self._sizes = [text_bytes(file) for file in files]
        self._jobs = min(jobs or default_jobs(max(self._sizes, default=0)), len(files))
        self._patience_s = _PATIENCE_S if sum(self._sizes) < MUCH_TEXT_BYTES else _PATIENCE_WITH_MUCH_TEXT_S
        self._results: dict[int, Any] = {}  # by the file's index

        # Shared with the feeding threads.
        largest_first = sorted(range(len(files)), key=lambda index: -self._sizes[index])
        self._waiting = deque(largest_first)
        self._finished: SimpleQueue[dict[int, Any] | BaseException] = SimpleQueue()
        self._stopped = threading.Event()
        self._worker_ready = threading.Event()
        self._workers: list[Worker] = []
        self._waiting_lock = threading.Lock()
        self._workers_lock = threading.Lock()

    def run(self) -> list[Any]:
        caller_steps_aside = self._jobs > _MOST_JOBS_WITH_CALLER
        worker_count = self._jobs if caller_steps_aside else self._jobs - 1
        try:
            for _ in range(worker_count):
                threading.Thread(target=self._feed_a_worker, daemon=True).start()
            for (index,) in self._batches(most_bytes=0):
                self._finished.put({index: attempt(self._function, self._files[index])})
                while not self._finished.empty():
                    self._receive()
                if caller_steps_aside and self._worker_ready.is_set():
                    break
            while len(self._results) < len(self._files):
                self._receive()
        finally:
            self._stopped.set()
            with self._workers_lock:
                early.end_workers()
                for worker in self._workers:
                    worker.kill()
        return [self._results[index] for index in range(len(self._files))]

    def _batches(self, most_bytes: int) -> Iterator[list[int]]:
        """Takes the indices of waiting files, at least one at a time, until none is left."""
        while not self._stopped.is_set():
            with self._waiting_lock:
                if not self._waiting:
                    return
                fitting = most_bytes // max(self._sizes[self._waiting[0]], 1)
                fair_share = len(self._waiting) // (self._jobs * _BATCHES_PER_JOB)
                batch = [self._waiting.popleft() for _ in range(max(min(fitting, fair_share), 1))]
            yield batch

    def _receive(self) -> None:
        outcome = self._finished.get()
        if isinstance(outcome, BaseException):
            raise outcome
        for index, result in outcome.items():
            self._results[index] = result
            self._received(result)

    def _feed_a_worker(self) -> None:
        if self._stopped.wait(self._patience_s) or not self._waiting:
            return
        try:
            worker = self._start_worker()
            if worker is None:
                return
            # An empty batch makes it import what the function needs, while the caller goes on with the files.
            worker.call("starting", attempt_each, self._function, [])
            self._worker_ready.set()
            for batch in self._batches(_BATCH_BYTES):
                files = [self._files[index] for index in batch]
                others = f" or one of {len(files) - 1} more files" if len(files) > 1 else ""
                results = worker.call(f"reading {files[0]}{others}", attempt_each, self._function, files)
                self._finished.put(dict(zip(batch, results, strict=True)))
        except BaseException as error:
            self._finished.put(error)

    def _start_worker(self) -> "Worker | None":
        from tracekit.execution.workers.process import Worker

        with self._workers_lock:
            if self._stopped.is_set():
                return None
            try:
                self._workers.append(early.started.pop() if early.started else Worker())
            except (OSError, NotImplementedError):  # No more processes or semaphores: the others do the work.
                return None
            return self._workers[-1]
