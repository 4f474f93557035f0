"""Reads memory snapshots and flight-recorder dumps in a process of their own.

Even as plain data, a pickle of a few bytes can ask for any amount of memory or time, or overflow the stack.
So the reader runs under limits that follow from each file's size.
"""

import atexit
import gc
import os
import resource
import threading
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar

from tracekit.errors import TracekitError
from tracekit.model.snapshot import Dump
from tracekit.read import flight_recorder, limits
from tracekit.read.formats import named_errors
from tracekit.text import printable

if TYPE_CHECKING:
    from tracekit.execution.workers.process import Worker

Result = TypeVar("Result")

_readers: dict[int, "Worker"] = {}  # by the process that started it, since a forked child cannot use it
_in_use = threading.RLock()


def read_dump(path: Path) -> Dump:
    return read_apart("flight-recorder dump", flight_recorder.read_dump, path, os.path.getsize)


def read_apart(
    what: str, read: Callable[[Path], Result], path: Path, size_of: Callable[[Path], int]
) -> Result:
    """The reader stays for further files, since a job that is watched has its dumps read again and again."""
    with _in_use:
        try:
            result: Result | TracekitError = _reader().call(
                "reading", _result, what, read, path, size_of, os.getcwd()
            )
        except TracekitError:
            end_reader()
            raise TracekitError(
                f"Cannot read {printable(str(path))}: reading this {what} crashed or took too long. "
                "Copy it again as torch wrote it, or use a machine with more memory."
            ) from None
    if isinstance(result, TracekitError):
        raise result
    return result


@atexit.register
def end_reader() -> None:
    with _in_use:
        if reader := _readers.pop(os.getpid(), None):
            reader.kill()


def _reader() -> "Worker":
    from tracekit.execution.workers.process import Worker  # Most runs never need loky.

    if os.getpid() not in _readers:
        with ThreadPoolExecutor(1) as starter:  # The thread that starts a worker becomes deaf to Ctrl-C.
            _readers[os.getpid()] = starter.submit(Worker).result()
    return _readers[os.getpid()]


def _result(
    what: str, read: Callable[[Path], Result], path: Path, size_of: Callable[[Path], int], folder: str
) -> Result | TracekitError:
    """Runs in the reader."""
    gc.collect(0)
    gc.disable()  # It would search the millions of containers again and again.
    try:
        with named_errors(str(path)):
            os.chdir(folder)
            size = size_of(path)
            _limit(resource.RLIMIT_CORE, 0)
            _limit(resource.RLIMIT_DATA, limits.pickle_memory_bytes(size))
            _limit(resource.RLIMIT_CPU, int(time.process_time()) + limits.pickle_cpu_seconds(size))
            try:
                return read(path)
            except MemoryError:
                raise limits.Refused(
                    f"this {what} needs more memory than its size explains, or than there is. Copy it again "
                    "as torch wrote it, or record fewer entries."
                ) from None
    except TracekitError as error:
        return error


def _limit(kind: int, amount: int) -> None:
    _, hard = resource.getrlimit(kind)
    resource.setrlimit(kind, (amount if hard == resource.RLIM_INFINITY else min(amount, hard), hard))
