"""In a launcher: passes on how each rank's process ended, which only its parent can learn.

torchrun and `torch.multiprocessing.spawn` both poll their ranks, and exit with 1 whatever killed one.
"""

from __future__ import annotations

import json
import os
import socket
import time
from typing import Any

from tracekit_collectors.protocol.live import staged_exit
from tracekit_collectors.protocol.status import reporting_processes

_ended: set[int] = set()
_peers_of_failed: set[int] = set()
_outlived: set[int] = set()  # seen alive after a peer had failed, so the launcher is about to end them


def polled(staging: str, child: Any) -> None:
    """`child` is a `Popen` of `subprocess` or of `multiprocessing`."""
    if child.returncode is None and child.pid in _peers_of_failed:
        _outlived.add(child.pid)
    if not child.returncode or child.pid in _ended:
        return
    ranks = reporting_processes(staging)
    # Before any rank has joined the job, the first child to fail is taken for one.
    if child.pid in ranks or not (ranks or _ended):
        _ended.add(child.pid)
        _peers_of_failed.update(ranks)
        path = os.path.join(staging, staged_exit(socket.gethostname(), child.pid))
        with open(path + ".part", "w", encoding="utf-8") as file:
            json.dump(
                {"time": time.time(), "status": child.returncode, "outlived": child.pid in _outlived}, file
            )
        os.replace(path + ".part", path)
