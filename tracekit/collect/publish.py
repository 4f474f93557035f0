"""Moves what the ranks have staged into the output folder, and keeps the manifests up to date."""

import json
import secrets
import socket
import threading
from collections.abc import Callable
from contextlib import suppress
from dataclasses import asdict, dataclass, field
from datetime import datetime
from pathlib import Path
from typing import Any

from tracekit import __version__
from tracekit.collect import folder
from tracekit.collect.diagnose import is_selected, why_no_trace, why_nothing
from tracekit.collect.folder import Manifest
from tracekit.collect.pack import pack
from tracekit.collect.staging import RankStatus, StagedJob, Staging
from tracekit.text import rank_list
from tracekit_collectors.options import Options

METADATA_VERSION = 1


@dataclass
class Published:
    files: dict[Path, list[Path]] = field(default_factory=dict)  # by the folder of their job
    why_nothing: str | None = None
    others_running: bool = False  # collectors on other nodes, whose files are still to come


class Publisher:
    """Collectors with the same `run_key` share a run. `run_id` is its public name, random unless given.

    With `key_from_job`, the key is that of the first job, on which all its ranks agree.
    """

    def __init__(
        self,
        output: Path,
        options: Options,
        command: list[str],
        tell: Callable[[str], None],
        run_id: str | None = None,
        run_key: str | None = None,
        key_from_job: bool = False,
    ) -> None:
        self.output = output.absolute()
        self.staging = Staging(self.output)
        self._options = options
        self._tell = tell
        self._run_id = run_id or secrets.token_hex(6)
        self.run_key = run_id or run_key or self._run_id
        self._token = secrets.token_hex(6)
        self._record: dict[str, Any] = {"host": socket.gethostname(), "command": command, "exit_status": None}
        self._started = datetime.now().astimezone().isoformat(timespec="seconds")
        self._handled: set[str] = set()
        self._joined = False
        self._key_from_job = key_from_job
        self._over = threading.Event()
        self._thread: threading.Thread | None = None

    def start(self, poll_seconds: float) -> None:
        """Publishes from a thread until `finish`, so that a long job's traces need not wait for its end."""

        def keep_publishing() -> None:
            with suppress(Exception):  # What fails here fails again in `finish`, and is reported there.
                if not self._key_from_job:
                    self.make_room()
                while not self._over.wait(poll_seconds):
                    self.publish_ready()

        self._thread = threading.Thread(target=keep_publishing, name="tracekit-publish", daemon=True)
        self._thread.start()

    def make_room(self) -> None:
        if self.output.is_dir() and folder.jobs_in(self.output):
            with folder.locked(self.output):
                self._make_room(set())

    def publish_ready(self) -> None:
        self.staging.refresh()
        for job in self.staging.jobs:
            for status in job.ranks.values():
                self._publish(job, status, [w for w in status["windows"][: status["ready"]] if w["trained"]])

    def finish(self, exit_status: int) -> Published:
        self._over.set()
        if self._thread is not None:
            self._thread.join()
        self._record["exit_status"] = exit_status
        self.staging.refresh()
        for job in self.staging.jobs:
            for status in job.ranks.values():
                windows = status["windows"]
                # A window without training is a script's last, empty one, unless it is all there is to see.
                rest = [window for window in windows if window.get("adopted") or exit_status != 0]
                self._publish(job, status, [window for window in windows if window["trained"]] or rest)
        published = Published()
        for job in self.staging.jobs:
            if any(job.files.values()):
                with folder.locked(self.output):
                    home, manifest = self._update(job)
                published.others_running |= any(
                    c["exit_status"] is None for c in manifest["collectors"].values()
                )
                published.files[home] = [
                    home / file["path"] for files in job.files.values() for file in files
                ]
            self._report_gaps(job)
        if not published.files:
            reason = ("the job failed; " if exit_status else "") + why_nothing(self.staging, self._options)
            published.why_nothing = self._record["problem"] = reason
            if not any(s.get("handed_over") for job in self.staging.jobs for s in job.ranks.values()):
                with folder.locked(self.output):
                    self._update(self.staging.jobs[-1] if self.staging.jobs else StagedJob(""))
        return published

    def _publish(self, job: StagedJob, status: RankStatus, windows: list[dict[str, Any]]) -> None:
        for window in windows:
            if window["stem"] not in self._handled:
                self._handled.add(window["stem"])
                try:
                    self._publish_window(job, status, window)
                except (OSError, ValueError, EOFError) as error:
                    job.lost.add(status["rank"])
                    self._tell(
                        f"warning: cannot write rank {status['rank']}'s trace to {self.output}: {error}"
                    )

    def _publish_window(self, job: StagedJob, status: RankStatus, window: dict[str, Any]) -> None:
        if job.number is None:
            with folder.locked(self.output):
                self._update(job)
        plain, spans, packed = (
            self.staging.path / f"{window['stem']}.{end}" for end in ("json", "spans", "gz")
        )
        own = {key: status[key] for key in ("rank", "world_size", "host", "torch", "unprofiled_step_us")}
        metadata = {"version": METADATA_VERSION, "run_id": self._run_id, "job": job.number, **own}
        metadata = {key: value for key, value in (metadata | window["metadata"]).items() if value is not None}
        if not pack(plain, packed, metadata, json.loads(spans.read_bytes()), status["pid"]):
            self._tell(f"warning: rank {status['rank']}'s trace is cut short; is the disk full?")
        plain.unlink()
        with folder.locked(self.output):
            home, _ = self._find(job)
            files = job.files.setdefault(status["rank"], [])
            iteration = max([window["iteration"], *(file["iteration"] + 1 for file in files)])
            path = folder.place(packed, home, iteration, status["rank"])
            file = {
                "path": path.relative_to(home).as_posix(),
                "bytes": path.stat().st_size,
                "iteration": iteration,
            }
            files.append(file | {key: window[key] for key in ("steps", "adopted") if key in window})
            self._update(job)

    def _report_gaps(self, job: StagedJob) -> None:
        ranks_by_message: dict[str, list[int]] = {}
        anything = any(files for other in self.staging.jobs for files in other.files.values())
        for rank, status in job.ranks.items():
            messages = list(status["notes"])
            trained = status["steps"] > 0 or any(job.files.values())
            if anything and trained and self._rank_entry(job, status)["status"] == "no_trace":
                messages.append(f"no trace: {why_no_trace(status, self._options)}")
            for message in messages:
                ranks_by_message.setdefault(message, []).append(rank)
        where = (
            ""
            if len(self.staging.jobs) == 1
            else f" of job {job.number}"
            if job.number
            else " of another job"
        )
        for message, ranks in ranks_by_message.items():
            self._tell(f"warning: {rank_list(ranks)}{where}: {message}")

    # The rest runs under the folder's lock.

    def _make_room(self, ranks: set[str]) -> None:
        """The run that is there is an earlier one if it has another key, or already has one of our ranks."""
        present = folder.jobs_in(self.output).values()
        if any(other["run_key"] != self.run_key or ranks & other["ranks"].keys() for other in present):
            self._tell(f"moved the earlier run to {folder.move_aside(self.output)}")

    def _root(self, job: StagedJob) -> Path:
        """Where our run is: a collector that started later may have moved it aside."""
        if not self._joined:
            self._joined = True
            if self._key_from_job and job.key:
                self.run_key = job.key
            self._make_room({str(rank) for rank in job.ranks})
            return self.output
        for root in (self.output, *sorted(self.output.glob("earlier/*"), reverse=True)):
            if any(self._token in manifest["collectors"] for manifest in folder.jobs_in(root).values()):
                return root
        self._make_room(set())  # Somebody has deleted it.
        return self.output

    def _find(self, job: StagedJob) -> tuple[Path, Manifest]:
        root = self._root(job)
        present = folder.jobs_in(root)
        for home, manifest in present.items():
            self._run_id = manifest["run_id"]
            if manifest["job_key"] in (job.key, "") or not job.key:
                job.number = manifest["job"]
                manifest["job_key"] = manifest["job_key"] or job.key
                return home, manifest
        job.number = job.number or 1
        while (folder.job_folder(root, job.number) / folder.MANIFEST).exists():
            job.number += 1
        options = asdict(self._options)
        return folder.job_folder(root, job.number), {
            "format": "tracekit-manifest",
            "version": folder.MANIFEST_VERSION,
            "tracekit": __version__,
            "run_id": self._run_id,
            "run_key": self.run_key,
            "job": job.number,
            "job_key": job.key,
            "started": self._started,
            "schedule": {key: options.pop(key) for key in ("skip", "wait", "warmup", "active", "repeat")},
            "options": options,
            "collectors": {},
            "ranks": {},
        }

    def _update(self, job: StagedJob) -> tuple[Path, Manifest]:
        home, manifest = self._find(job)
        manifest["collectors"][self._token] = self._record
        for rank, status in job.ranks.items():
            manifest["world_size"] = status["world_size"]
            manifest["ranks"][str(rank)] = self._rank_entry(job, status)
        manifest["ranks"] = dict(sorted(manifest["ranks"].items(), key=lambda pair: (len(pair[0]), pair[0])))
        folder.write_manifest(home, manifest)
        return home, manifest

    def _rank_entry(self, job: StagedJob, status: RankStatus) -> dict[str, Any]:
        files = job.files.get(status["rank"], [])
        whole = (
            sum(len(file.get("steps", ())) for file in files) >= self._options.active * self._options.repeat
        )
        entry = {key: status[key] for key in ("host", "python", "torch", "step_rule", "steps")}
        if not is_selected(status, self._options):
            state = "not_selected"
        elif status["error"] or status["rank"] in job.lost:
            state, entry["problem"] = "failed", status["error"] or "a trace could not be written"
        elif files:
            state = (
                "complete" if whole else "adopted" if any("adopted" in file for file in files) else "partial"
            )
        elif self._record["exit_status"] is None and status["ended"] is None:
            state = "running"
        else:
            state, entry["problem"] = "no_trace", why_no_trace(status, self._options)
        return {"status": state, **entry, "files": files}
