"""One worker process, run by loky: unlike multiprocessing, it does not import the user's script."""

import gc
import os
import re
import signal
import threading
import time
from collections.abc import Callable
from concurrent.futures import wait
from multiprocessing import get_context, resource_tracker
from typing import Any

import loky
from loky.process_executor import TerminatedWorkerError

from tracekit.errors import TracekitError
from tracekit.execution.workers.tuning import keep_freed_memory, worker_environment

_PARENT_CHECK_S = 0.2  # how long a worker may outlive a parent that was killed
_starting = threading.Lock()


class Worker:
    """Has a pool of its own, so that a death can be put down to the files that it was reading."""

    def __init__(self, *, forked: bool = False) -> None:
        """The calling thread, like the worker, becomes deaf to Ctrl-C.

        A forked worker needs no imports of its own. No other thread may be at work meanwhile.
        """
        with _starting, worker_environment():
            self._pool = loky.ProcessPoolExecutor(
                max_workers=1,
                context=get_context("fork") if forked else None,
                initializer=_prepare,
                initargs=(os.getpid(),),
            )
            if os.name == "posix":
                if not forked:
                    resource_tracker.ensure_running()  # now, because its start unblocks SIGINT
                signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
            first_task = self._pool.submit(os.getpid)  # It starts the process.
            if forked:
                wait([first_task])  # The pool's threads are then idle, should another worker be forked.

    def begin(self, function: Callable[..., Any], *arguments: Any) -> None:
        """Nobody waits for the result, but later calls wait their turn."""
        self._pool.submit(function, *arguments)

    def call(self, doing: str, function: Callable[..., Any], *arguments: Any) -> Any:
        try:
            return self._pool.submit(function, *arguments).result()
        except TerminatedWorkerError as error:
            named_signal = re.search(r"SIG[A-Z]+(?=\()", str(error))
            how = f" ({named_signal[0]})" if named_signal else ""
            raise TracekitError(
                f"A worker process died{how} while {doing}. Most often it ran out of memory: try --jobs 1."
            ) from None

    def kill(self) -> None:
        self._pool.shutdown(kill_workers=True)


def _prepare(parent_pid: int) -> None:
    """Runs in the worker."""
    os.dup2(2, 1)  # The parent's standard output may be JSON.

    def exit_with_the_parent() -> None:
        while os.getppid() == parent_pid:
            time.sleep(_PARENT_CHECK_S)
        os._exit(1)

    threading.Thread(target=exit_with_the_parent, daemon=True).start()
    keep_freed_memory()
    gc.freeze()  # A collection would copy the pages that a forked worker shares with its parent.
