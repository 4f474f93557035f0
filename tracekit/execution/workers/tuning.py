"""Settings for a process that is tracekit's own: the command, or a worker. Never for a user's program."""

import os
from collections.abc import Iterator
from contextlib import contextmanager

from tracekit.model import compiled

_WORKER_ENVIRONMENT = {
    # The workers already use all the CPUs between them.
    **dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"), "1"),
    # loky restarts a worker whose memory grows, which it does with every larger file.
    "LOKY_MAX_MEMORY_LEAK_SIZE": "1e18",
    # loky starts its processes with `python -m` and `-c`, which would run the user's `random.py`.
    "PYTHONSAFEPATH": "1",
}


@contextmanager
def worker_environment() -> Iterator[None]:
    """For as long as it takes to start a worker, or to import what a forked one inherits."""
    before = {name: os.environ.get(name) for name in _WORKER_ENVIRONMENT}
    os.environ.update(_WORKER_ENVIRONMENT)
    try:
        yield
    finally:
        for name, value in before.items():
            if value is None:
                del os.environ[name]
            else:
                os.environ[name] = value


def keep_freed_memory() -> None:
    """numpy's temporaries would go back to the system and be faulted in again, at a tenth of the time."""
    if compiled.BUILT:
        compiled.loops.keep_freed_memory()
