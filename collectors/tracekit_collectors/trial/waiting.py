"""A trial ends by SIGKILL from outside, so that no `finally` block, exit handler or signal handler saves."""

from __future__ import annotations

import os
import signal
import time
from typing import NoReturn

from tracekit_collectors.protocol.trial import Orders, process_name

_POLL_SECONDS = 0.5


def wait_to_be_killed(orders: Orders) -> NoReturn:
    """A rank that left by itself would make its peers fail, and its launcher start it again."""
    while os.path.isdir(orders.folder) and not _has_died(orders.owner):
        time.sleep(_POLL_SECONDS)
    os.kill(os.getpid(), signal.SIGKILL)
    raise AssertionError("no process outlives SIGKILL")


def _has_died(name: str) -> bool:
    """Never true of a process on another host."""
    pid = int(name.rpartition("-")[2])
    try:
        os.kill(pid, 0)
    except OSError:
        return name == process_name(pid)
    return False
