"""One collector's entries in the manifests of a folder that others may share."""

import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import asdict
from datetime import datetime
from pathlib import Path
from typing import Any

from tracekit import __version__
from tracekit.read.collected import folder, manifest_file
from tracekit.read.collected.collector import Collector, random_name
from tracekit.read.collected.diagnose import why_no_trace
from tracekit.read.collected.manifest_file import Change, Manifest, Outline, rank_bits
from tracekit.read.collected.staging import RankStatus, StagedJob
from tracekit.read.discover import MANIFEST


class Manifests:
    """Whatever reads or writes the folder is called under its lock."""

    def __init__(self, output: Path, collector: Collector, tell: Callable[[str], None]) -> None:
        self.run_id = collector.run_id
        self.record: dict[str, Any] = {
            "host": collector.host,
            "command": collector.command,
            "exit_status": None,
            "launched_at": time.time(),
        }
        self._output = output
        self._collector = collector
        self._tell = tell
        self._run_key = collector.run_key
        self._listed: dict[str, bool] = {}  # by the id of each manifest that lists us: whether as running
        self._late = False

    def resume(self) -> None:
        """Takes the place of a collector that was killed, perhaps several runs ago."""
        self._late = True
        self.record["launched_at"] = None
        for root in folder.roots_in(self._output):
            for home, outline in folder.jobs_in(root).items():
                manifest = manifest_file.read_manifest(home)
                record = manifest and manifest["collectors"].get(self._collector.token)
                if record:
                    self._listed[outline.id] = record["exit_status"] is None
                    self.record["launched_at"] = record.get("launched_at")
                    self._run_key = outline.run_key

    def make_room(self, ranks: Iterable[int] = ()) -> None:
        if not self._can_join(self._output, ranks):
            self._tell(f"moved the earlier run to {folder.move_aside(self._output)}")

    def home_of(self, job: StagedJob) -> Path:
        """The job's folder. It has a manifest that lists us."""
        home, outline = self._find(job)
        if outline.id not in self._listed:
            self._change(home, outline, job, job.ranks)
        return home

    def update(self, job: StagedJob, ranks: Iterable[int]) -> tuple[Path, Outline]:
        """Writes our own record, and the entries of these ranks."""
        home, outline = self._find(job)
        return home, self._change(home, outline, job, ranks)

    def rank_entry(self, job: StagedJob, status: RankStatus) -> dict[str, Any]:
        options = self._collector.options
        files = job.files.get(status["rank"], [])
        recorded_steps = sum(len(file.get("steps", ())) for file in files)
        entry = {key: status[key] for key in ("host", "python", "torch", "step_rule", "steps")}
        if not options.records(status["rank"]):
            state = "not_selected"
        elif status["error"] or status["rank"] in job.unpublished:
            state, entry["problem"] = "failed", status["error"] or "a trace could not be moved here"
        elif recorded_steps >= options.active * options.repeat:
            state = "complete"
        elif files:
            state = "adopted" if any("adopted" in file for file in files) else "partial"
        elif self.record["exit_status"] is None and status["ended"] is None:
            state = "running"
        else:
            job_failed = bool(self.record["exit_status"])
            state, entry["problem"] = "no_trace", why_no_trace(status, options, job_failed=job_failed)
        if problem := status.get("dataflow", {}).get("problem"):
            entry["not_inspected"] = problem
        return {"status": state, **entry, "files": files}

    def _change(self, home: Path, outline: Outline, job: StagedJob, ranks: Iterable[int]) -> Outline:
        change: Change = {
            "job_key": outline.job_key or job.key,
            "collectors": {self._collector.token: self.record},
            "ranks": {str(rank): self.rank_entry(job, job.ranks[rank]) for rank in ranks},
        }
        if job.ranks:
            change["world_size"] = next(iter(job.ranks.values()))["world_size"]
        changed = manifest_file.apply_change(home, change, was_running=self._listed.get(outline.id, False))
        self._listed[outline.id] = self.record["exit_status"] is None
        return changed

    def _can_join(self, root: Path, ranks: Iterable[int]) -> bool:
        """The run that is there is another one if it has another key, or already has one of our ranks."""
        ours = rank_bits(ranks)
        present = folder.jobs_in(root).values()
        return all(other.run_key == self._run_key and not other.ranks & ours for other in present)

    def _root(self, job: StagedJob) -> Path:
        """Where our run is: a collector that started later may have moved it aside."""
        if self._listed:
            for root in folder.roots_in(self._output):
                if any(outline.id in self._listed for outline in folder.jobs_in(root).values()):
                    return root
            self.make_room()  # Somebody has deleted it.
            return self._output
        if self._collector.key_from_job and job.key:
            self._run_key = job.key
        if self._late and not self._can_join(self._output, job.ranks) and self._later_run_is_there():
            earlier = (root for root in folder.roots_in(self._output) if folder.jobs_in(root))
            same_run = next((root for root in earlier if self._can_join(root, job.ranks)), None)
            return same_run or folder.folder_for_earlier_run(self._output, self._collector.started)
        self.make_room(job.ranks)
        return self._output

    def _later_run_is_there(self) -> bool:
        ours = datetime.fromisoformat(self._collector.started)
        with suppress(TypeError, ValueError):
            present = folder.jobs_in(self._output).values()
            return any(datetime.fromisoformat(other.started) >= ours for other in present)
        return True

    def _find(self, job: StagedJob) -> tuple[Path, Outline]:
        """The job's folder and manifest, which are created if we are the first."""
        root = self._root(job)
        for home, outline in folder.jobs_in(root).items():
            self.run_id = outline.run_id
            if outline.job_key in (job.key, "") or not job.key:
                job.number = outline.job
                return home, outline
        job.number = job.number or 1
        while (folder.job_folder(root, job.number) / MANIFEST).exists():
            job.number += 1
        home, manifest = folder.job_folder(root, job.number), self._new_manifest(job)
        manifest_file.write_manifest(home, manifest)
        return home, Outline.of(manifest)

    def _new_manifest(self, job: StagedJob) -> Manifest:
        options = asdict(self._collector.options)
        return {
            "format": manifest_file.FORMAT,
            "version": manifest_file.VERSION,
            "tracekit": __version__,
            "id": random_name(),
            "run_id": self.run_id,
            "run_key": self._run_key,
            "job": job.number,
            "job_key": job.key,
            "started": self._collector.started,
            "schedule": {key: options.pop(key) for key in ("skip", "wait", "warmup", "active", "repeat")},
            "options": options,
            "collectors": {},
            "ranks": {},
        }
