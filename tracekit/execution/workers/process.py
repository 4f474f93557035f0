"""One worker process, run by loky: it neither forks a process with threads nor imports the user's script."""

import gc
import os
import re
import signal
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from importlib import import_module
from multiprocessing import resource_tracker
from typing import Any

import loky
from loky.process_executor import TerminatedWorkerError

from tracekit.errors import TracekitError
from tracekit.execution.workers.tuning import keep_freed_memory

_ENVIRONMENT = {
    # The workers already use all the CPUs between them.
    **dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"), "1"),
    # loky restarts a worker whose memory grows, which it does with every larger file.
    "LOKY_MAX_MEMORY_LEAK_SIZE": "1e18",
}
_PARENT_CHECK_S = 0.2  # how long a worker may outlive a parent that was killed
_starting = threading.Lock()


class Worker:
    """Has a pool of its own, so that a death can be put down to the files that it was reading."""

    def __init__(self, preload: Sequence[str] = ()) -> None:
        """The worker imports the modules `preload`. The calling thread, like it, becomes deaf to Ctrl-C."""
        with _starting, _no_imports_from_the_current_folder():
            self._pool = loky.ProcessPoolExecutor(
                max_workers=1, initializer=_prepare, initargs=(os.getpid(), preload), env=_ENVIRONMENT
            )
            if os.name == "posix":
                resource_tracker.ensure_running()  # now, because its start unblocks SIGINT
                signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
            self._pool.submit(os.getpid)  # The first task starts the process.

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


@contextmanager
def _no_imports_from_the_current_folder() -> Iterator[None]:
    """loky starts its processes with `python -m` and `-c`, which would run the user's `random.py`."""
    was_set = "PYTHONSAFEPATH" in os.environ
    os.environ.setdefault("PYTHONSAFEPATH", "1")
    try:
        yield
    finally:
        if not was_set:
            del os.environ["PYTHONSAFEPATH"]


def _prepare(parent_pid: int, preload: Sequence[str]) -> None:
    """Runs in the worker."""
    os.dup2(2, 1)  # The parent's standard output may be JSON.

    def exit_with_the_parent() -> None:
        while os.getppid() == parent_pid:
            time.sleep(_PARENT_CHECK_S)
        os._exit(1)

    threading.Thread(target=exit_with_the_parent, daemon=True).start()
    keep_freed_memory()
    gc.disable()  # Imports make many objects, and no garbage.
    for module in preload:
        import_module(module)
    gc.freeze()
    gc.enable()
