"""What `bench` tells the processes of a trial, and the files by which they answer."""

from __future__ import annotations

import json
import os
from dataclasses import asdict, dataclass
from typing import Any

TRIAL_VARIABLE = "TRACEKIT_TRIAL"

# In the trial's folder, each after the name of a process.
GUARDED = ".guarded"  # Its writes are watched.
PROGRESS = ".progress"  # It is a rank, and has ended this many steps.
RECORD = ".record"  # What it measured.
SAVE = ".save"  # It was about to change a file, and waits to be ended.
SETTLED = ".settled"  # After SAVE: it has handed over all that it has.

LAST_STEP = "last-step"  # The count that the ranks agree on, if the orders leave it open.
SCRATCH = "scratch"  # for trackers, and for copies of the files that the job may not change

# The kinds of entry in the journal, which lists what trials have created.
TEMPORARY = "temporary"  # made by `tempfile`; removed with all that is in it
FOLDER = "folder"  # removed if it is empty
FILE = "file"  # removed
LOG = "log"  # a text file that stays, unless it turns out to lie beside a checkpoint

SHELL_TOOLS = ("rm", "rmdir", "unlink", "mv", "cp", "ln", "rsync", "mkdir")  # whose words we can read

EARLY_STEP = 2  # Parameters are also sampled after this many steps, before rounding errors have grown.
LEAST_STEPS = 5  # With fewer, too few are left after warm-up.
USUAL_STEPS = 30  # After warm-up, they still span a loader's queue and a logging interval.


@dataclass(frozen=True)
class Orders:
    folder: str
    journal: str
    writable: list[str]
    home: str  # the folder from which the command was started
    owner: str  # the name of the process that ends the trial
    timed: bool  # If not, the trial only keeps a `collect` from doing harm.
    steps: int | None = None  # If None, the ranks choose, by the two figures below.
    enough_seconds: float = 0.0
    most_seconds: float = 0.0

    def to_json(self) -> str:
        return json.dumps(asdict(self))

    @classmethod
    def from_json(cls, text: str) -> Orders:
        return cls(**json.loads(text))

    def own_file(self, suffix: str) -> str:
        return os.path.join(self.folder, process_name(os.getpid()) + suffix)

    def report(self, suffix: str, content: Any) -> None:
        path = self.own_file(suffix)
        with open(path + ".part", "w", encoding="utf-8") as file:
            json.dump(content, file)
        os.replace(path + ".part", path)


def process_name(pid: int) -> str:
    return f"{os.uname().nodename}-{pid}"


def read_journal(path: str) -> dict[str, str]:
    """The kind of each path, in the order of creation."""
    with open(path, encoding="utf-8") as file:
        return dict(json.loads(line) for line in file if line.endswith("\n"))


def journal_line(path: str, kind: str) -> str:
    return json.dumps([path, kind]) + "\n"


def is_within(path: str, folder: str) -> bool:
    return path == folder or path.startswith(folder.rstrip(os.sep) + os.sep)
