"""The hidden folder in which the ranks leave their plain traces and status files, sorted into jobs."""

import json
import os
import secrets
import shutil
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from tracekit_collectors.status import STATUS_SUFFIX

RankStatus = dict[str, Any]


@dataclass
class StagedJob:
    key: str  # the same on every node of the job
    ranks: dict[int, RankStatus] = field(default_factory=dict)
    files: dict[int, list[dict[str, Any]]] = field(default_factory=dict)  # the published ones
    lost: set[int] = field(default_factory=set)  # ranks with a trace that could not be published
    number: int | None = None


def _home(output: Path) -> Path:
    """On the output's file system, which ranks on other hosts can reach.

    Beside the output folder where possible, since the script may want to create or clear that itself.
    """
    nearest = next(folder for folder in (output, *output.parents) if folder.exists())
    can_leave = output.is_dir() and not output.is_mount() and not Path.cwd().is_relative_to(output)
    return output.parent if can_leave and os.access(output.parent, os.W_OK) else nearest


class Staging:
    def __init__(self, output: Path) -> None:
        self.path = _home(output.resolve()) / f".tracekit-{secrets.token_hex(6)}"
        self.path.mkdir()
        self.jobs: list[StagedJob] = []
        self._job_of: dict[str, StagedJob] = {}
        self._versions: dict[str, tuple[int, int, int]] = {}

    def refresh(self) -> None:
        changed = []
        for path in self.path.glob(f"*{STATUS_SUFFIX}"):
            with suppress(OSError, ValueError):
                stat = path.stat()
                version = (stat.st_ino, stat.st_mtime_ns, stat.st_size)
                if self._versions.get(path.name) != version:
                    changed.append((path.name, json.loads(path.read_bytes())))
                    self._versions[path.name] = version
        for name, status in sorted(changed, key=lambda pair: pair[1]["began"]):
            if name not in self._job_of:
                self._job_of[name] = self._job_for(status)
            self._job_of[name].ranks[status["rank"]] = status

    def _job_for(self, status: RankStatus) -> StagedJob:
        """A rank that turns up twice belongs to a restart, or to a further job."""
        alike = [job for job in self.jobs if job.key.startswith(status["job_key"])]
        if alike and status["rank"] not in alike[-1].ranks:
            return alike[-1]
        self.jobs.append(StagedJob(f"{status['job_key']}-{len(alike) + 1}"))
        return self.jobs[-1]

    def remove(self) -> None:
        shutil.rmtree(self.path, ignore_errors=True)
