"""The hidden folder in which the ranks leave their plain traces and status files, sorted into jobs."""

import json
import os
import shutil
import signal
import socket
import time
from contextlib import suppress
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import psutil
from filelock import FileLock

from tracekit.read.collected.collector import Collector
from tracekit.read.collected.staging_paths import new_staging_path
from tracekit.read.exits import KILLED
from tracekit.read.live import Reaped, read_record
from tracekit_collectors.protocol.launch import SAW_TORCH
from tracekit_collectors.protocol.live import EXIT
from tracekit_collectors.protocol.options import Options
from tracekit_collectors.protocol.status import STATUS_SUFFIX
from tracekit_collectors.runtime import host_memory

# A collector shows signs of life at least every two seconds, but NFS caches a file's times for a minute.
SILENT_SECONDS = 120.0
_LAUNCHER_SECONDS = 60.0  # A launcher ends within this long after one of its ranks has; torchrun within 30 s.
_SHELL_SIGNAL_BASE = 128  # A shell exits with this plus the signal that killed its command.

# What reading a staging folder raises if it is damaged, or vanishes meanwhile.
DAMAGED = (OSError, EOFError, ValueError, KeyError, TypeError)

_EXIT_STATUS = "exit-status"  # the job's, once the collector knows it
_OWNER = "owner"  # the Collector, as JSON. Its modification time is the last sign of life.
_OWNER_LOCK = "owner.lock"  # The kernel frees it when the collector dies.
_RECEIPTS = "receipts"  # a line for each file that is about to be moved to the output folder

RankStatus = dict[str, Any]
FileEntry = dict[str, Any]  # as in the manifest


class StagedWindow(NamedTuple):
    """A rank exports it plain. It is then packed beside that file, and moved."""

    folder: Path
    status: RankStatus
    window: dict[str, Any]

    @property
    def rank(self) -> int:
        return int(self.status["rank"])

    @property
    def stem(self) -> str:
        return str(self.window["stem"])

    @property
    def plain(self) -> Path:
        return self.folder / f"{self.stem}.json"

    @property
    def packed(self) -> Path:
        return _packed(self.folder, self.stem)

    @property
    def additions(self) -> Path:
        return self.folder / f"{self.stem}.additions"

    def is_packed(self) -> bool:
        """The plain file is deleted only once the packed one is whole."""
        return not self.plain.exists() and self.packed.exists()

    def exists(self) -> bool:
        return self.plain.exists() or self.packed.exists()


@dataclass
class StagedJob:
    key: str  # the same on every node of the job
    ranks: dict[int, RankStatus] = field(default_factory=dict)
    files: dict[int, list[FileEntry]] = field(default_factory=dict)  # the published ones, by rank
    unpublished: set[int] = field(default_factory=set)  # ranks with a trace that could not be moved
    number: int | None = None


class Staging:
    def __init__(self, path: Path, collector: Collector) -> None:
        self.path = path
        self.collector = collector
        self.exit_status = KILLED
        self.exited_at: float | None = None  # known only to the collector that saw it
        self.oom_kills = 0  # by the kernel, in the job's control group, from its start to its exit
        self._earlier_oom_kills = host_memory.oom_kills()
        self.jobs: list[StagedJob] = []
        self._lock = FileLock(path / _OWNER_LOCK, thread_local=False)
        self._job_of: dict[str, StagedJob] = {}  # by the name of a status file
        self._receipts: dict[str, FileEntry] = {}  # those that this process has written or read
        self._versions: dict[str, tuple[int, int, int]] = {}

    @classmethod
    def create(cls, output: Path, collector: Collector) -> "Staging":
        path = new_staging_path(output, collector.run_key, collector.host, collector.token)
        path.mkdir()
        staging = cls(path, collector)
        # Without these two, as on a file system that has no locks, nobody else can publish for us.
        with suppress(OSError, NotImplementedError):
            staging.acquire()
            staging.name_owner()
        return staging

    @classmethod
    def open(cls, path: Path) -> "Staging":
        """To look into it. Raises one of `DAMAGED`."""
        stored = json.loads((path / _OWNER).read_bytes())
        staging = cls(path, Collector(**stored | {"options": Options(**stored["options"])}))
        with suppress(FileNotFoundError, ValueError):
            staging.exit_status = int((path / _EXIT_STATUS).read_bytes())
        return staging

    @classmethod
    def take_over(cls, path: Path) -> "Staging | None":
        """None unless the folder is this user's, and its collector is dead."""
        with suppress(NotImplementedError, *DAMAGED):
            if path.is_symlink() or (hasattr(os, "getuid") and path.stat().st_uid != os.getuid()):
                return None
            staging = cls.open(path)
            # Some file systems keep each host's locks apart, so a free lock says nothing about another host.
            if staging.collector.host == socket.gethostname() or staging.is_abandoned():
                staging.acquire()
                return staging
        return None

    def is_abandoned(self) -> bool:
        """Whether its collector has gone, as far as can be told without its lock."""
        return time.time() - (self.path / _OWNER).stat().st_mtime > SILENT_SECONDS

    def note_exit(self, exit_status: int) -> None:
        """Keeps the job's exit status, in case another command has to finish the publishing."""
        self.exit_status, self.exited_at = exit_status, time.time()
        self.oom_kills = max(host_memory.oom_kills() - self._earlier_oom_kills, 0)
        with suppress(OSError):
            (self.path / _EXIT_STATUS).write_text(str(exit_status), encoding="utf-8")

    @property
    def fatal_signal(self) -> int:
        """The signal of which the command died, as far as its exit status tells; otherwise 0."""
        number = -self.exit_status if self.exit_status < 0 else self.exit_status - _SHELL_SIGNAL_BASE
        return number if self.exited_at is not None and number in list(signal.Signals) else 0

    def early_signal(self) -> int:
        """The signal of which a job died that had imported torch, but had no rank yet; otherwise 0."""
        if self.jobs or not (self.exit_status and self.exited_at and (self.path / SAW_TORCH).exists()):
            return 0
        notes = filter(None, (read_record(path, Reaped) for path in self.path.glob(f"*.{EXIT}")))
        killed = [one for one in notes if one.status < 0 and self.exited_at - one.time < _LAUNCHER_SECONDS]
        # A script sends SIGTERM to its own helpers.
        numbers = (-one.status for one in killed if one.status != -signal.SIGTERM)
        return self.fatal_signal or next(numbers, 0)

    def name_owner(self) -> None:
        if not (self.path / _OWNER).exists():
            (self.path / _OWNER).write_text(json.dumps(asdict(self.collector)), encoding="utf-8")

    def show_life(self) -> None:
        if self._lock.is_locked:
            with suppress(OSError):
                os.utime(self.path / _OWNER)

    def refresh(self) -> None:
        """Reads the status files that have changed."""
        self.show_life()
        changed = []
        for path in self.path.glob(f"*{STATUS_SUFFIX}"):
            with suppress(OSError, ValueError):
                stat = path.stat()
                version = (stat.st_ino, stat.st_mtime_ns, stat.st_size)
                if self._versions.get(path.name) != version:
                    stem = path.name.removesuffix(STATUS_SUFFIX)
                    changed.append((path.name, json.loads(path.read_bytes()) | {"stem": stem}))
                    self._versions[path.name] = version
        for name, status in sorted(changed, key=lambda pair: pair[1]["began"]):
            if name not in self._job_of:
                self._job_of[name] = self._job_for(status)
            self._job_of[name].ranks[status["rank"]] = status

    def ready_windows(self, job: StagedJob) -> list[StagedWindow]:
        """Those that may be published while the job runs."""
        return [
            StagedWindow(self.path, status, window)
            for status in job.ranks.values()
            for window in status["windows"][: status["ready"]]
            if window["trained"]
        ]

    def final_windows(self, job: StagedJob) -> list[StagedWindow]:
        """A window without training is a script's last, empty one, unless it is all there is to see."""
        found = []
        for status in job.ranks.values():
            windows = [*status["windows"], *self._unlisted_windows(status)]
            with_training = [window for window in windows if window["trained"]]
            wanted = with_training or [one for one in windows if one.get("adopted") or self.exit_status != 0]
            found += [StagedWindow(self.path, status, window) for window in wanted]
        return found

    def unpublished(self) -> list[StagedWindow]:
        return [staged for job in self.jobs for staged in self.final_windows(job) if staged.exists()]

    def _unlisted_windows(self, status: RankStatus) -> list[dict[str, Any]]:
        """A rank that is killed just after an export does not live to list it."""
        stem = f"{status['stem']}-{len(status['windows'])}"
        window = {"stem": stem, "iteration": status["steps"], "trained": True}
        staged = StagedWindow(self.path, status, window)
        is_exported = staged.plain.exists() and staged.plain.stat().st_size > 0
        was_packed = staged.packed.exists() or stem in self._receipts
        return [window] if (is_exported or was_packed) and not _is_running(status) else []

    def write_receipts(self, entries_by_stem: dict[str, FileEntry]) -> None:
        self._receipts.update(entries_by_stem)
        with (self.path / _RECEIPTS).open("a", encoding="utf-8") as file:
            file.write("\n" + json.dumps(entries_by_stem))

    def moved_files(self) -> dict[str, FileEntry]:
        """By their stems, the files that have a receipt and have left this folder."""
        with suppress(FileNotFoundError):
            for line in (self.path / _RECEIPTS).read_bytes().splitlines():
                with suppress(ValueError):  # The collector was killed while it wrote this line.
                    self._receipts.update(json.loads(line))
        return {
            stem: entry for stem, entry in self._receipts.items() if not _packed(self.path, stem).exists()
        }

    def acquire(self) -> None:
        self._lock.acquire(timeout=0)

    def release(self) -> None:
        with suppress(OSError):
            self._lock.release()

    def remove(self) -> None:
        """Leaves the folder to a later command if it holds a trace, or if a rank may still write one."""
        if self._is_needed():
            with suppress(OSError):
                self.name_owner()
                os.utime(self.path / _OWNER, (0, 0))  # Other hosts need not wait for our silence.
            self.release()
            return
        with suppress(OSError):
            (self.path / _OWNER).unlink()  # Nobody takes the folder over from now on.
        self.release()  # NFS cannot remove a folder in which a file is open.
        shutil.rmtree(self.path, ignore_errors=True)

    def _is_needed(self) -> bool:
        with suppress(*DAMAGED):
            self.refresh()
            statuses = (status for job in self.jobs for status in job.ranks.values())
            return bool(self.unpublished()) or any(map(_is_running, statuses))
        return True

    def _job_for(self, status: RankStatus) -> StagedJob:
        """A rank that turns up twice belongs to a restart, or to a further job."""
        alike = [job for job in self.jobs if job.key.startswith(status["job_key"])]
        if alike and status["rank"] not in alike[-1].ranks:
            return alike[-1]
        self.jobs.append(StagedJob(f"{status['job_key']}-{len(alike) + 1}"))
        return self.jobs[-1]


def _packed(folder: Path, stem: str) -> Path:
    """Version 0.1.0 left its packed files under the shorter name."""
    shorter = folder / f"{stem}.gz"
    return shorter if shorter.exists() else folder / f"{stem}.json.gz"


def _is_running(status: RankStatus) -> bool:
    """A rank can outlive its collector. Only those on this host can be seen."""
    if status["ended"] is not None or status["host"] != socket.gethostname():
        return False
    try:
        return bool(psutil.Process(status["pid"]).status() != psutil.STATUS_ZOMBIE)
    except psutil.Error:
        return False
