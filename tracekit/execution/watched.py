"""What is known of a job apart from its traces: its step log, whether it hangs, and how it ended."""

import glob
import os
from collections.abc import Collection, Iterable, Sequence
from functools import cached_property, partial
from pathlib import Path

from tracekit.errors import TracekitError
from tracekit.execution import pickles
from tracekit.job.hang.activity import may_be_communicating
from tracekit.job.hang.roots import Cause, Standstill, standstill
from tracekit.job.hang.sentences import pause_text, title
from tracekit.job.history.change import Change
from tracekit.job.history.crash import Crash, Way, crash_of, early_kill
from tracekit.job.history.ending import Ending, Outcome
from tracekit.job.history.history import History, history_of
from tracekit.job.history.series import Series, series_of
from tracekit.job.history.wall_time import WallTime, wall_time_of
from tracekit.job.memory.job_memory import JobMemory, job_memory
from tracekit.model.snapshot import Condition, Snapshot
from tracekit.model.trace import TraceWarning
from tracekit.read import flight_recorder, live
from tracekit.read.discover import MANIFEST, natural_order
from tracekit.read.exits import Exit, read_exits, watch_is_on
from tracekit.read.memory_log import read_memory
from tracekit.read.step_log import read_step_log
from tracekit.text import printable, rank_list
from tracekit_collectors.protocol.live import LINE_LOG, STEP_LOG

_WARNINGS_PER_CODE = 3
_FURTHER_JOBS = "job_[0-9]*"


class Watched:
    """The evidence is read when this is built, so the answers agree even while the job goes on."""

    def __init__(
        self, job_folder: Path | None = None, dumps: Sequence[Path] = (), manifest_in: Path | None = None
    ) -> None:
        """`manifest_in` tells how a job ended of which only some traces were given."""
        self.place = job_folder or next((dump.parent for dump in dumps), None)
        self._dumps = dumps
        self._warnings: list[TraceWarning] = []
        self.ranks = live.live_ranks(job_folder, self._warn_of_file) if job_folder else {}
        self._samples: dict[int, live.LineSamples | None] = {}
        self.dump_count = 0
        manifest_in = job_folder or manifest_in
        exits = read_exits(manifest_in) if manifest_in else None
        if exits is None and job_folder is not None and (job_folder / MANIFEST).exists():
            message = f"{job_folder / MANIFEST} is damaged, so how the job ended is unknown. Look in its log."
            self._warn_of_file(message)
        exits = exits or []
        self._oom_kills = sum(one.oom_kills for one in exits)
        self._early_signal = _early_signal(exits)
        self.watch_is_on = job_folder is not None and watch_is_on(job_folder)
        self.is_over = bool(exits) and all(one.exit_status is not None for one in exits)
        self.ending = _ending(exits, list(self.ranks.values()))
        found = standstill(
            live.snapshots(self.ranks, self.is_over, pickles.read_dump) or self._read_dumps(dumps)
        )
        has_ended = found is not None and not self.dump_count and self._has_ended(found)
        self.standstill = None if has_ended else found
        # One that the job got past, after which no step ended. The step log shows the others.
        self.last_pause = found if has_ended and found is not None and found.is_hang else None
        self.crash = self._crash()
        own_commands = exits if job_folder is not None and _is_only_job(job_folder) else []
        self._wall_time = wall_time_of(self.ranks, own_commands, hung=self.hang is not None)

    def _crash(self) -> Crash | None:
        """Beside a hang, only one that led to it. A job that hangs often ends by a timeout or a kill."""
        status = self.ending.status if self.ending else 0
        crash = crash_of(self.ranks, status)
        if not self.ranks and self._early_signal:
            crash = early_kill(self._early_signal)
        if self.hang is None:
            return crash if status else None
        if crash is None or not set(crash.ranks) & set(self.hang.root_ranks):
            return None
        first, rank = crash.first, self.ranks[crash.first.rank]
        if first.way == Way.LEFT_EARLY or (rank.has_stalled and not first.exception):
            return None
        reports = [other.stall.time for other in self.ranks.values() if other.stall]
        return crash if max(reports, default=0.0) - first.time > live.OUTLIVED_SECONDS else None

    def _has_ended(self, still: Standstill) -> bool:
        """Whether the job went on from there. A rank withdraws its report only when a step ends."""
        if self.ending is not None and self.ending.is_from_outside:
            return False
        # A job that ran to its end did not hang, however long its last evaluation or upload took.
        if self.is_over and self.ending is None and all(rank.heartbeat.ended for rank in self.ranks.values()):
            return True
        # A rank that waits in a collective also gets past it by a timeout.
        if any(root.cause not in (Cause.MISSING_RANK, Cause.STUCK_HOST) for root in still.roots):
            return False
        # A peer that stands elsewhere, say until a slow process has exited, does not miss the rank's calls.
        last_report = max(
            (
                rank.stall.time
                for number, rank in self.ranks.items()
                if rank.stall and (number in still.waits or may_be_communicating(still.snapshots[number]))
            ),
            default=0.0,
        )
        return all(_got_past(self.ranks.get(rank), last_report) for rank in still.root_ranks)

    def __bool__(self) -> bool:
        return bool(self.ranks or self.dump_count or self.crash)

    @property
    def version(self) -> str:
        """Changes whenever the evidence does, for the keys of cached reports."""
        beats = [(rank.heartbeat.time, rank.has_stalled, rank.process) for rank in self.ranks.values()]
        hang = title(self.hang) if self.hang else ""
        return repr((beats, self.is_over, self.ending, self.crash, self._dumps, hang, self.warnings))

    @property
    def hang(self) -> Standstill | None:
        return self.standstill if self.standstill is not None and self.standstill.is_hang else None

    @cached_property
    def series(self) -> Series | None:
        logs = {}
        for rank, found in self.ranks.items():
            try:
                if (found.folder / STEP_LOG).exists():
                    logs[rank] = read_step_log(found.folder / STEP_LOG, self._warn_if_over)
            except TracekitError as error:
                self._warn_of_file(str(error))
        return series_of(logs, on_accelerator=any(rank.heartbeat.accelerator for rank in self.ranks.values()))

    @cached_property
    def history(self) -> History:
        return history_of(self.series, self._wall_time, self.line_samples)

    @cached_property
    def memory(self) -> JobMemory:
        by_rank = {
            rank: read_memory(one.folder, one.heartbeat.host, self._warn_of_file, self._warn_if_over)
            for rank, one in self.ranks.items()
        }
        # A job that hangs is often killed in the end.
        ending = self.ending if self.hang is None or self.crash is not None else None
        return job_memory(by_rank, ending, self.crash, self._oom_kills)

    @property
    def changes(self) -> Sequence[Change]:
        return self.history.changes

    @property
    def wall_time(self) -> WallTime | None:
        return self.history.wall

    def line_samples(self, ranks: Collection[int]) -> dict[int, live.LineSamples]:
        for rank in set(ranks) - self._samples.keys():
            path = self.ranks[rank].folder / LINE_LOG
            self._samples[rank] = live.read_record(path, live.LineSamples, self._warn_of_file)
        return {rank: samples for rank in ranks if (samples := self._samples[rank])}

    @cached_property
    def gpu_readings(self) -> dict[int, list[live.GpuReading]]:
        return {
            number: found
            for number, rank in self.ranks.items()
            if rank.heartbeat.accelerator and (found := live.gpu_readings(rank.folder, self._warn_if_over))
        }

    def is_spike(self, step: int) -> bool:
        """Of a step that was slow: whether there is a log, and it shows no lasting slowdown there."""
        lasting = (change for change in self.changes if change.kind in ("slowdown", "drift"))
        return self.series is not None and not any(change.holds(step) for change in lasting)

    @property
    def warnings(self) -> list[TraceWarning]:
        _ = self.history, self.memory, self.gpu_readings  # Reading the logs may add some.
        paused = self.standstill is not None and not self.standstill.is_hang
        pause = [TraceWarning("long_step", pause_text(self.standstill))] if paused and self.standstill else []
        return [*self._warnings, *pause]

    def warn(self, code: str, message: str) -> None:
        new = TraceWarning(code, printable(message))
        alike = [warning for warning in self._warnings if warning.code == code]
        if len(alike) < _WARNINGS_PER_CODE and new not in alike:
            self._warnings.append(new)

    def _warn_of_file(self, message: str) -> None:
        self.warn("unreadable_file", message)

    def _warn_if_over(self, message: str) -> None:
        """For a file that a running job writes in place."""
        if self.is_over:
            self._warn_of_file(message)

    def _read_dumps(self, paths: Sequence[Path]) -> dict[int, Snapshot]:
        snapshots: dict[int, Snapshot] = {}
        for path in sorted(paths, key=natural_order):
            try:
                rank = flight_recorder.rank_in_name(path)
                if rank is None:
                    raise TracekitError(
                        f"{path} does not say which rank it is from. End its name with the rank."
                    )
                if rank in snapshots:
                    raise TracekitError(
                        f"{path} is left out, as another dump is from rank {rank} too. Give one job's."
                    )
                snapshots[rank] = Snapshot(rank, Condition.STILL, pickles.read_dump(path))
            except TracekitError as error:
                self._warn_of_file(str(error))
        self.dump_count = len(snapshots)
        groups = {group for snapshot in snapshots.values() for group in snapshot.dump.groups.values()}
        missing = {rank for group in groups for rank in group.ranks} | set(range(max(snapshots, default=0)))
        if missing := missing - snapshots.keys():
            message = (
                f"No flight-recorder dump of {rank_list(missing)}. The root of a hang may be among them."
            )
            self.warn("missing_ranks", message)
        return snapshots | {rank: Snapshot(rank, Condition.NO_DUMP) for rank in missing}


def _early_signal(exits: list[Exit] | None) -> int:
    return next((one.early_signal for one in exits or () if one.early_signal), 0)


def _is_only_job(folder: Path) -> bool:
    """Whether its command ran no other, as it does on a restart."""
    return not (folder.match(_FURTHER_JOBS) and (folder.parent / MANIFEST).exists()) and not any(
        folder.glob(_FURTHER_JOBS)
    )


def _got_past(rank: live.LiveRank | None, last_report: float) -> bool:
    """Whether it went on from its stall and ended, without leaving peers that still wait for it."""
    if rank is None or rank.stall is None or not rank.stall.got_past:
        return False
    return last_report - rank.heartbeat.time <= live.OUTLIVED_SECONDS


def _ending(exits: list[Exit], ranks: list[live.LiveRank]) -> Ending | None:
    """None for a job that runs, or that exited with 0 on every node."""
    steps_done = max((rank.heartbeat.step for rank in ranks), default=None)
    are_exact = any(rank.heartbeat.ended and rank.heartbeat.step == steps_done for rank in ranks)
    ending = partial(Ending, steps_done=steps_done, steps_are_exact=are_exact)
    if any(one.interrupted for one in exits):
        return ending(Outcome.INTERRUPTED)
    # A signal on one node makes the others fail, and not the other way round.
    if statuses := [one.exit_status for one in exits if one.exit_status and not one.is_unknown]:
        return ending(Outcome.FAILED, min(statuses))
    is_awaited = any(one.exit_status is None for one in exits)
    has_fallen_silent = is_awaited and bool(ranks) and all(map(_is_silent, ranks))
    return ending(Outcome.VANISHED) if has_fallen_silent or any(one.is_unknown for one in exits) else None


def _is_silent(rank: live.LiveRank) -> bool:
    """Whether its heartbeat has ceased, and `collect` has not seen why."""
    return rank.is_late() and not (rank.heartbeat.ended or rank.held_gil or rank.process)


def latest_job(folder: Path) -> Path | None:
    """The folder of the last job that `collect` has watched there. A restart is a further job."""
    jobs = [folder, *sorted(folder.glob(_FURTHER_JOBS), key=natural_order)]
    return next((job for job in reversed(jobs) if (job / MANIFEST).exists() and live.rank_folders(job)), None)


def watched_job(folder: Path) -> Path:
    """As `latest_job`, for the commands that cannot do without one."""
    job_folder = latest_job(folder)
    if job_folder is None:
        raise TracekitError(
            f"{folder} holds no job that `tracekit collect` watches. Give its output folder, once the "
            "job has run its first steps. Either its step log or its watchdog must be on. A job "
            "whose folder was deleted while it ran cannot be watched any more."
        )
    return job_folder


def watched(given: Iterable[str | os.PathLike[str]], traces: Sequence[Path]) -> Watched:
    """What lies in the given places. The step log is that of the job whose `traces` are analysed."""
    paths = [path for text in given for path in _expanded(os.fspath(text))]
    folders = [path for path in paths if os.path.isdir(path)]
    trace_paths = set(traces)
    dumps = [
        path
        for path in paths
        if path not in trace_paths and os.path.isfile(path) and flight_recorder.is_dump(path)
    ]
    latest = next(filter(None, map(latest_job, folders)), None)
    traced = manifest_in = traces[0].parent.parent if traces else None
    if traced is not None and any(traced.is_relative_to(folder) for folder in folders):
        traced = traced if (traced / MANIFEST).exists() and live.rank_folders(traced) else None
    else:
        traced = None
    for folder in folders:
        dumps += flight_recorder.dumps_in(folder)
    if not dumps and not traces and latest is None:  # Each node or rank may have had a folder of its own.
        dumps = [
            dump
            for folder in folders
            for inner in folder.glob("*/")
            for dump in flight_recorder.dumps_in(inner)
        ]
        latest = next((folder for folder in folders if _early_signal(read_exits(folder))), None)
    if latest is not None and latest != traced:
        newest = Watched(latest, dumps)
        if newest.hang is not None or not traces:
            return newest
    return Watched(traced, dumps, manifest_in)


def watched_without_traces(given: Sequence[str | os.PathLike[str]], no_traces: TracekitError) -> Watched:
    """For paths in which no trace could be read. Raises that error unless they hold something else."""
    found = watched(given, traces=())
    if not found and found.warnings:
        raise TracekitError("\n".join(warning.message for warning in found.warnings)) from None
    if not found or not all(_expanded(os.fspath(text)) for text in given):
        raise no_traces
    if found.place is not None and any(found.place.glob("iteration_*/*")):
        found.warn("unreadable_file", str(no_traces))
    return found


def _expanded(text: str) -> list[Path]:
    if os.path.lexists(text):
        return [Path(text)]
    return [Path(match) for match in glob.glob(os.path.expanduser(text))]
