"""One collector's entries in the manifests of a folder that others may share."""

import secrets
import socket
from collections.abc import Callable, Set
from dataclasses import asdict
from datetime import datetime
from pathlib import Path
from typing import Any

from tracekit import __version__
from tracekit.collect import folder
from tracekit.collect.diagnose import why_no_trace
from tracekit.collect.folder import Manifest
from tracekit.collect.staging import RankStatus, StagedJob
from tracekit.read.discover import EARLIER, MANIFEST
from tracekit_collectors.options import Options


class Manifests:
    """Collectors with the same `run_key` share a run. `run_id` is its public name, random unless given.

    With `key_from_job`, the key is that of the first job, on which all its ranks agree. Whatever reads or
    writes the folder is called under its lock.
    """

    def __init__(
        self,
        output: Path,
        options: Options,
        command: list[str],
        tell: Callable[[str], None],
        run_id: str | None,
        run_key: str | None,
        key_from_job: bool,
    ) -> None:
        self.run_id = run_id or secrets.token_hex(6)
        self.record: dict[str, Any] = {"host": socket.gethostname(), "command": command, "exit_status": None}
        self.key_from_job = key_from_job
        self._output = output
        self._options = options
        self._tell = tell
        self._run_key = run_id or run_key or self.run_id
        self._token = secrets.token_hex(6)
        self._started = datetime.now().astimezone().isoformat(timespec="seconds")
        self._joined = False

    def make_room(self, ranks: Set[str] = frozenset()) -> None:
        """The run that is there is an earlier one if it has another key, or already has one of our ranks."""
        present = folder.jobs_in(self._output).values()
        if any(other["run_key"] != self._run_key or ranks & other["ranks"].keys() for other in present):
            self._tell(f"moved the earlier run to {folder.move_aside(self._output)}")

    def _root(self, job: StagedJob) -> Path:
        """Where our run is: a collector that started later may have moved it aside."""
        if not self._joined:
            self._joined = True
            if self.key_from_job and job.key:
                self._run_key = job.key
            self.make_room({str(rank) for rank in job.ranks})
            return self._output
        for root in (self._output, *sorted(self._output.glob(f"{EARLIER}/*"), reverse=True)):
            if any(self._token in manifest["collectors"] for manifest in folder.jobs_in(root).values()):
                return root
        self.make_room()  # Somebody has deleted it.
        return self._output

    def find(self, job: StagedJob) -> tuple[Path, Manifest]:
        root = self._root(job)
        present = folder.jobs_in(root)
        for home, manifest in present.items():
            self.run_id = manifest["run_id"]
            if manifest["job_key"] in (job.key, "") or not job.key:
                job.number = manifest["job"]
                manifest["job_key"] = manifest["job_key"] or job.key
                return home, manifest
        job.number = job.number or 1
        while (folder.job_folder(root, job.number) / MANIFEST).exists():
            job.number += 1
        options = asdict(self._options)
        return folder.job_folder(root, job.number), {
            "format": "tracekit-manifest",
            "version": folder.MANIFEST_VERSION,
            "tracekit": __version__,
            "run_id": self.run_id,
            "run_key": self._run_key,
            "job": job.number,
            "job_key": job.key,
            "started": self._started,
            "schedule": {key: options.pop(key) for key in ("skip", "wait", "warmup", "active", "repeat")},
            "options": options,
            "collectors": {},
            "ranks": {},
        }

    def update(self, job: StagedJob) -> tuple[Path, Manifest]:
        home, manifest = self.find(job)
        manifest["collectors"][self._token] = self.record
        for rank, status in job.ranks.items():
            manifest["world_size"] = status["world_size"]
            manifest["ranks"][str(rank)] = self.rank_entry(job, status)
        manifest["ranks"] = dict(sorted(manifest["ranks"].items(), key=lambda pair: (len(pair[0]), pair[0])))
        folder.write_manifest(home, manifest)
        return home, manifest

    def rank_entry(self, job: StagedJob, status: RankStatus) -> dict[str, Any]:
        files = job.files.get(status["rank"], [])
        whole = (
            sum(len(file.get("steps", ())) for file in files) >= self._options.active * self._options.repeat
        )
        entry = {key: status[key] for key in ("host", "python", "torch", "step_rule", "steps")}
        if not self._options.records(status["rank"]):
            state = "not_selected"
        elif status["error"] or status["rank"] in job.lost:
            state, entry["problem"] = "failed", status["error"] or "a trace could not be written"
        elif files:
            state = (
                "complete" if whole else "adopted" if any("adopted" in file for file in files) else "partial"
            )
        elif self.record["exit_status"] is None and status["ended"] is None:
            state = "running"
        else:
            state, entry["problem"] = "no_trace", why_no_trace(status, self._options)
        return {"status": state, **entry, "files": files}
