"""The folder in which a running rank keeps its state, its step log and what the watchdog saves.

It starts in the staging folder, and the parent renames it to `live/rankN` in the output folder. The rank
holds it open, so its files follow it there, and to wherever a later run moves it. The parent imports this
module.
"""

from __future__ import annotations

import json
import os
from typing import Any

LIVE_SUFFIX = ".live"  # of the folder while it is staged
CANARY_PREFIX = "tk-gil-"  # of the name of the thread in `gil_canary`; Linux allows 15 characters

# No name ends in .json, so that nothing takes these files for traces.
STATE = "state"  # the heartbeat, as JSON
STEP_LOG = "steps.csv"
LINE_LOG = "lines"  # the slow samples of the training thread's line, as JSON
GPU_LOG = "gpu"  # written by the parent: the GPU's clock, temperature and power, as JSON lines
STALL = "stall"  # the watchdog's report, as JSON. It exists only while no step ends.
HELD_GIL = "held-gil"  # the stacks that faulthandler writes. It is empty unless the GIL is being held.
DUMP_SUFFIX = ".dump"  # of the flight recorder's pickles, one per backend
REQUEST = "request"  # the latest window that was asked for, as JSON; written by `capture` or `--watch`
PROCESS = "process"  # written by the parent, as JSON, if it finds the process dead or stopped
FAILURE = "failure"  # the type and frames of the exception with which the rank left, or its exit, as JSON
EXIT = "exit"  # written by the launcher, as JSON, if the process ended with a status other than 0

# What an exception's message is reduced to.
OUT_OF_MEMORY, LOST_PEER, TIMEOUT = "out_of_memory", "lost_peer", "timeout"


def staged_exit(host: str, pid: int) -> str:
    """The name that a launcher gives to EXIT in the staging folder, since it knows only the process."""
    return f"{pid}-{host}.{EXIT}"


class RankFolder:
    def __init__(self, path: str) -> None:
        os.mkdir(path)
        self._descriptor = os.open(path, os.O_RDONLY)

    def open(self, name: str, flags: int) -> int:
        return os.open(name, flags, 0o666, dir_fd=self._descriptor)

    def append(self, name: str, content: bytes) -> None:
        # Closing the file each time is what shows the new bytes to other hosts on NFS.
        self._write(name, os.O_APPEND, content)

    def replace(self, name: str, content: bytes) -> None:
        """A reader sees either the old content or the new."""
        part = f".{name}.part"
        self._write(part, os.O_TRUNC, content)
        os.replace(part, name, src_dir_fd=self._descriptor, dst_dir_fd=self._descriptor)

    def _write(self, name: str, mode: int, content: bytes) -> None:
        """Each system call hands the GIL back and forth with the training thread, and `open` makes more."""
        file = self.open(name, os.O_WRONLY | os.O_CREAT | mode)
        try:
            while content:
                content = content[os.write(file, content) :]
        finally:
            os.close(file)

    def write_json(self, name: str, value: Any) -> None:
        self.replace(name, json.dumps(value).encode())

    def read_json(self, name: str) -> Any:
        """None if there is no such file, or it is damaged."""
        try:
            with open(name, "rb", opener=self.open) as file:
                return json.load(file)
        except (FileNotFoundError, ValueError):
            return None

    def remove(self, name: str) -> None:
        os.unlink(name, dir_fd=self._descriptor)

    def close(self) -> None:
        os.close(self._descriptor)
