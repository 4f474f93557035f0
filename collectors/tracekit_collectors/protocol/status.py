"""What one process hands to the parent: plain traces and a status file, in the staging folder."""

from __future__ import annotations

import json
import os
import platform
import socket
import sys
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any

STATUS_SUFFIX = ".status"
LOADER_WORKER = "DataLoader worker"  # its name among the threads of a stalled rank
# An error's text goes into the manifest, and some of torch's hold a whole C++ stack.
LONGEST_ERROR = 500
MOST_NOTES = 10  # More warnings from one rank would not be read.


def warn(message: str) -> None:
    with suppress(Exception):
        sys.stderr.write(f"tracekit: warning: {message}\n")


def reporting_processes(staging: str) -> set[int]:
    """The ids of the processes that have left a status. `Status.stem` begins with it."""
    with suppress(OSError):
        return {int(name.partition("-")[0]) for name in os.listdir(staging) if name.endswith(STATUS_SUFFIX)}
    return set()


class Status:
    def __init__(self, staging: str, torch_version: str) -> None:
        self._staging = staging
        self.stem = os.path.join(staging, f"{os.getpid()}-{os.urandom(6).hex()}")
        self._write_failed = False
        self._writing = threading.RLock()  # Threads of ours write too.
        self.fields: dict[str, Any] = {
            "host": socket.gethostname(),
            "pid": os.getpid(),
            "python": platform.python_version(),
            "torch": torch_version,
            "began": time.time(),
            "ended": None,
            "windows": [],
            "ready": 0,  # the number of windows that the parent may publish
            "notes": [],
            "error": None,
        }

    def note(self, message: str) -> None:
        """For the parent to pass on, once for all ranks."""
        if message not in self.fields["notes"] and len(self.fields["notes"]) < MOST_NOTES:
            self.fields["notes"].append(message)

    def attempt(self, what: str, function: Callable[..., Any], *args: Any) -> Any:
        """For what we can do without. If the call fails, the result is None, and a note says why."""
        try:
            return function(*args)
        except Exception as error:
            self.note(f"the collector could not record {what} ({error!r:.{LONGEST_ERROR}})")
            return None

    def add_window(self, window: dict[str, Any], export: Callable[[str], object]) -> None:
        stem = f"{self.stem}-{len(self.fields['windows'])}"
        export(stem + ".json")
        if not os.path.isfile(stem + ".json") or not os.path.getsize(stem + ".json"):
            raise OSError(f"the profiler wrote nothing to {self._staging}; is the disk full?")
        # These two can be large, and the status file is rewritten often.
        additions = {"spans": window.pop("spans"), "metadata": window.pop("metadata")}
        with open(stem + ".additions", "w", encoding="utf-8") as file:
            json.dump(additions, file, default=str)
        self.fields["windows"].append({**window, "stem": os.path.basename(stem)})

    def write(self) -> None:
        try:
            with self._writing:
                with open(self.stem + ".part", "w", encoding="utf-8") as file:
                    file.write(json.dumps(self.fields))
                os.replace(self.stem + ".part", self.stem + STATUS_SUFFIX)
        except OSError as error:
            if not self._write_failed:
                warn(f"cannot write to {self._staging} ({error.strerror}); the job goes on")
            self._write_failed = True
