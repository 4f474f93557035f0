"""The map on a running Dask cluster whose workers see the same files."""

import asyncio
import time
from collections.abc import Callable, Sequence
from concurrent.futures import CancelledError
from functools import partial
from queue import Empty, SimpleQueue
from typing import Any

from tracekit import __version__
from tracekit.errors import TracekitError, missing_extra
from tracekit.execution.workers.task import FileLike, attempt

_CONNECT_S = 10  # a scheduler that is up answers within a second
_POLL_S = 2  # how often to check, while waiting for results, that the cluster is still there
_NO_WORKERS_S = 120  # long enough for a restarted or newly queued worker to join


def map_on_cluster(
    function: Callable[[Any], Any],
    files: Sequence[FileLike],
    address: str,
    received: Callable[[Any], None],
) -> list[Any]:
    try:
        import distributed
    except ImportError:
        raise missing_extra("Dask, which --dask needs,", "dask") from None
    try:
        client = distributed.Client(address, timeout=_CONNECT_S, set_as_default=False)
    except (OSError, ValueError) as error:
        raise TracekitError(
            f"Cannot reach a Dask scheduler at {address}: {error}. Give the address that it printed."
        ) from None
    with client:
        try:
            _check_workers(client, address)
            # Workers have working folders of their own.
            absolute = [file.absolute() for file in files]
            futures = client.map(partial(attempt, function), absolute, pure=False)
            return _gather(client, address, futures, received)
        except distributed.KilledWorker:
            raise TracekitError(
                f"Workers of {address} died repeatedly on one file. Give them more memory or fewer threads."
            ) from None
        except (OSError, CancelledError) as error:
            raise TracekitError(
                f"Lost the Dask cluster at {address}: {error}. Check the scheduler's log."
            ) from None


def _check_workers(client: Any, address: str) -> None:
    _await_a_worker(client, address)

    def installed() -> str:  # nested, so that it travels by value to workers that lack tracekit
        try:
            import tracekit

            return str(tracekit.__version__)
        except (ImportError, AttributeError):
            return "no"

    for worker, version in client.run(installed, on_error="ignore").items():
        if version != __version__:
            raise TracekitError(
                f"The Dask worker {worker} has {version} tracekit, and this is {__version__}. "
                "Start the workers from this environment."
            )


def _await_a_worker(client: Any, address: str) -> None:
    deadline = time.monotonic() + _NO_WORKERS_S
    while not client.nthreads():
        if time.monotonic() > deadline:
            raise TracekitError(
                f"The Dask scheduler at {address} has no workers. Start some with `dask worker {address}`."
            )
        time.sleep(0.2)


def _gather(client: Any, address: str, futures: list[Any], received: Callable[[Any], None]) -> list[Any]:
    index_by_key = {future.key: index for index, future in enumerate(futures)}
    finished: SimpleQueue[Any] = SimpleQueue()
    for future in futures:
        future.add_done_callback(finished.put)
    results: dict[int, Any] = {}
    while len(results) < len(futures):
        try:
            future = finished.get(timeout=_POLL_S)
        except Empty:
            if client.status != "running":
                raise OSError("the connection closed") from None
            _await_a_worker(client, address)
            continue
        try:
            results[index_by_key[future.key]] = future.result(timeout=_CONNECT_S)
        except asyncio.TimeoutError:  # its worker died holding the result, which is computed again
            finished.put(future)
            _await_a_worker(client, address)
            continue
        future.release()
        received(results[index_by_key[future.key]])
    return [results[index] for index in range(len(futures))]
