"""Moves what the ranks have staged into the output folder. What cannot be moved stays where it is."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from tracekit.read.collected import folder
from tracekit.read.collected.diagnose import FAILED_EARLY, NO_TRAINING, why_nothing
from tracekit.read.collected.inspected import pack_dataflow, publish_dataflow
from tracekit.read.collected.live_folders import LiveFolders
from tracekit.read.collected.manifests import Manifests
from tracekit.read.collected.pack import pack_window
from tracekit.read.collected.staging import DAMAGED, FileEntry, StagedJob, StagedWindow, Staging
from tracekit.text import plural, rank_list

# Files are moved into place in batches, so that a collector with many ranks seldom takes the lock.
FILES_PER_BATCH = 64


@dataclass
class Published:
    files: dict[Path, list[Path]] = field(default_factory=dict)  # by the folder of their job
    kept: int = 0  # the number of traces that are still in the staging folder
    why_nothing: str | None = None
    others_running: bool = False  # collectors on other nodes, whose files are still to come
    stalled: Path | None = None  # the folder of the last job, if a watchdog's report stands in it
    failed: Path | None = None  # the same, if one of its ranks is known to have failed


class Mover:
    def __init__(self, output: Path, staging: Staging, tell: Callable[[str], None]) -> None:
        self.failure: Exception | None = None  # the latest reason why a trace could not be moved
        self._output = output
        self._staging = staging
        self._options = staging.collector.options
        self._tell = tell
        self._manifests = Manifests(output, staging.collector, tell)
        self._moved: dict[str, FileEntry] = {}  # by the stem of their window
        self._tried: set[str] = set()  # the stems of windows
        self._inspected: set[str] = set()  # those whose inspected steps have been tried
        self._live: dict[str, LiveFolders] = {}  # by the key of their job

    def resume(self) -> None:
        """Takes up the work of the collector that made the staging folder."""
        self._moved = self._staging.moved_files()
        for job in self._staging.jobs:
            for staged in self._staging.final_windows(job):
                if staged.stem in self._moved:
                    job.files.setdefault(staged.rank, []).append(self._moved[staged.stem])
        self._manifests.record["recovered"] = True
        with folder.locked(self._output):
            self._manifests.resume()

    def make_room(self) -> None:
        if self._output.is_dir() and folder.jobs_in(self._output):
            with folder.locked(self._output):
                self._manifests.make_room()

    def move_ready(self) -> list[LiveFolders]:
        """Each window is tried once while the job runs, and once more by `finish`."""
        self._staging.refresh()
        for job in self._staging.jobs:
            ready = self._staging.ready_windows(job)
            self._move(job, [staged for staged in ready if staged.stem not in self._tried])
            self._move_inspected(job)
        return [self._place_live(job) for job in self._staging.jobs]

    def finish(self, *, interrupted: bool = False) -> Published:
        """Moves all that is left, and writes the staging folder's `exit_status` into the manifests."""
        self._staging.refresh()
        jobs = self._staging.jobs
        for job in jobs:
            job.unpublished.clear()
            self._move(job, self._staging.final_windows(job))
            self._move_inspected(job)
        has_traces = any(files for job in jobs for files in job.files.values())
        was_killed = bool(self._staging.fatal_signal) and not interrupted
        for job in jobs:
            self._place_live(job, however_short=not has_traces and job is jobs[-1], was_killed=was_killed)
        self._manifests.record["exit_status"] = self._staging.exit_status
        self._manifests.record["exited_at"] = self._staging.exited_at
        if self._staging.oom_kills:
            self._manifests.record["oom_kills"] = self._staging.oom_kills
        if interrupted:
            self._manifests.record["interrupted"] = True
        published = Published(kept=len(self._staging.unpublished()))
        if not interrupted and (early_signal := self._staging.early_signal()):
            self._manifests.record["early_signal"], published.failed = early_signal, self._output
        for job in jobs:
            live = self._live[job.key]
            if any(job.files.values()) or live.home is not None or job.number is not None:
                with folder.locked(self._output):
                    home, outline = self._manifests.update(job, job.ranks)
                published.others_running |= outline.running > 0
                published.stalled = home if live.has_stalled() else None
                published.failed = home if live.has_failed() or (was_killed and live.home) else None
            if any(job.files.values()):
                written = [home / file["path"] for files in job.files.values() for file in files]
                if left := [path for path in written if path.exists()]:
                    published.files[home] = left
                if deleted := len(written) - len(left):
                    self._tell(
                        f"warning: something deleted {plural(deleted, 'trace')} from {home} while the job ran"
                    )
            self._report_gaps(job)
        if not has_traces and not published.kept:
            published.why_nothing = self._record_why_nothing()
        return published

    def _record_why_nothing(self) -> str:
        jobs = self._staging.jobs
        reason = why_nothing(self._staging, self._options)
        if self._staging.exit_status and self._staging.oom_kills:
            reason = "the job failed, and the kernel killed a process for lack of memory while it ran"
        elif self._staging.exit_status and reason == NO_TRAINING:
            reason = FAILED_EARLY
        elif self._staging.exit_status:
            reason = f"the job failed; {reason}"
        self._manifests.record["problem"] = reason
        if not any(status.get("handed_over") for job in jobs for status in job.ranks.values()):
            last_job = jobs[-1] if jobs else StagedJob("")
            with folder.locked(self._output):
                self._manifests.update(last_job, last_job.ranks)
        return reason

    def _place_live(
        self, job: StagedJob, *, however_short: bool = False, was_killed: bool = False
    ) -> LiveFolders:
        """Moves the ranks' live folders to the job's, once they have something to show."""
        live = self._live.setdefault(job.key, LiveFolders(job, self._staging.path, self._tell))
        live.take_exits()
        if live.are_due(however_short=however_short, was_killed=was_killed):
            with suppress(OSError), folder.locked(self._output):  # The traces' own warning covers this.
                live.place(self._manifests.update(job, job.ranks)[0])
        return live

    def _move(self, job: StagedJob, windows: Sequence[StagedWindow]) -> None:
        waiting = [staged for staged in windows if staged.stem not in self._moved]
        for first in range(0, len(waiting), FILES_PER_BATCH):
            batch = waiting[first : first + FILES_PER_BATCH]
            try:
                if job.number is None:  # The traces name their run and job, which the manifest decides.
                    with folder.locked(self._output):
                        self._manifests.home_of(job)
                self._move_into_place(job, [staged for staged in batch if self._pack(job, staged)])
            except OSError as error:
                self._fail(job, [staged for staged in batch if staged.stem not in self._moved], error)
            self._tried.update(staged.stem for staged in batch)

    def _move_inspected(self, job: StagedJob) -> None:
        """Once their window's trace is in place. A failure costs only them."""
        for rank, status in job.ranks.items():
            stem = status.get("dataflow", {}).get("stem")
            if stem in self._moved and stem not in self._inspected:
                self._inspected.add(stem)
                self._staging.show_life()
                try:
                    packed = pack_dataflow(self._staging.path, stem)
                    with folder.locked(self._output):
                        traces = [self._moved.get(window["stem"]) for window in status["windows"]]
                        earlier = traces[: traces.index(self._moved[stem]) + 1]
                        publish_dataflow(packed, self._manifests.home_of(job), list(filter(None, earlier)))
                        self._manifests.update(job, {rank})
                except (*DAMAGED, IndexError) as error:
                    self._tell(f"warning: rank {rank}'s inspected steps could not be saved ({error})")

    def _pack(self, job: StagedJob, staged: StagedWindow) -> bool:
        """Compresses a trace inside the staging folder. False if that fails."""
        self._staging.show_life()
        if staged.is_packed():  # An earlier attempt got this far.
            return True
        try:
            if not pack_window(staged, staged.packed, self._manifests.run_id, job.number):
                self._tell(f"warning: rank {staged.rank}'s trace is cut short; is the disk full?")
            staged.plain.unlink()
        except DAMAGED as error:
            if staged.plain.exists():
                with suppress(OSError):
                    staged.packed.unlink()  # It is incomplete, and the disk may be short of room.
            self._fail(job, [staged], error)
            return False
        return True

    def _move_into_place(self, job: StagedJob, batch: list[StagedWindow]) -> None:
        with folder.locked(self._output):
            home = self._manifests.home_of(job)
            entries: dict[str, FileEntry] = {}
            for staged in batch:
                try:
                    entries[staged.stem] = self._entry(home, staged, entries)
                except OSError as error:
                    self._fail(job, [staged], error)
            self._staging.write_receipts(entries)  # Should we be killed before the manifest lists the files.
            for staged in (staged for staged in batch if staged.stem in entries):
                try:
                    staged.packed.rename(home / entries[staged.stem]["path"])
                except OSError as error:
                    self._fail(job, [staged], error)
                    continue
                self._moved[staged.stem] = entries[staged.stem]
                job.files.setdefault(staged.rank, []).append(entries[staged.stem])
            self._manifests.update(job, {staged.rank for staged in batch})

    def _entry(self, home: Path, staged: StagedWindow, planned: dict[str, FileEntry]) -> FileEntry:
        """Each window of a rank has a folder of its own, numbered after those of its earlier windows."""
        iteration, is_earlier, taken = staged.window["iteration"], True, set()
        for window in staged.status["windows"]:
            is_earlier &= window["stem"] != staged.stem
            if entry := planned.get(window["stem"]) or self._moved.get(window["stem"]):
                taken.add(entry["iteration"])
                if is_earlier:
                    iteration = max(iteration, entry["iteration"] + 1)
        while iteration in taken:
            iteration += 1
        return {
            "path": folder.free_path(home, iteration, staged.rank).relative_to(home).as_posix(),
            "bytes": staged.packed.stat().st_size,
            "iteration": iteration,
            **{key: staged.window[key] for key in ("steps", "adopted") if key in staged.window},
        }

    def _fail(self, job: StagedJob, windows: Sequence[StagedWindow], error: Exception) -> None:
        job.unpublished.update(staged.rank for staged in windows)
        self.failure = error

    def _report_gaps(self, job: StagedJob) -> None:
        ranks_by_message: dict[str, list[int]] = {}
        anything = any(files for other in self._staging.jobs for files in other.files.values())
        job_has_traces = any(job.files.values())
        for rank, status in job.ranks.items():
            messages = list(status["notes"])
            trained = status["steps"] > 0 or job_has_traces
            entry = self._manifests.rank_entry(job, status)
            if anything and trained and entry["status"] == "no_trace":
                messages.append(f"no trace: {entry['problem']}")
            for message in messages:
                ranks_by_message.setdefault(message, []).append(rank)
        where = ""
        if len(self._staging.jobs) > 1:
            where = f" of job {job.number}" if job.number else " of another job"
        for message, ranks in ranks_by_message.items():
            self._tell(f"warning: {rank_list(ranks)}{where}: {message}")
