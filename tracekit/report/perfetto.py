"""All chosen ranks and steps as one trace for ui.perfetto.dev."""

import gzip
import io
import json
import zlib
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace
from itertools import count, islice
from pathlib import Path
from typing import IO

import msgspec
import numpy as np
import pandas as pd
from isal import igzip

from tracekit import __version__
from tracekit.job.comm.matching.match import matching
from tracekit.job.comm.waits import waits
from tracekit.job.counted_steps import job_steps
from tracekit.loaded import Loaded, activity_of, job_of, whole_critical_path
from tracekit.model.columns import Array
from tracekit.model.intervals import Intervals, overlaps, union
from tracekit.model.terms import Mode
from tracekit.read.kineto.exported import FILES_KEY, GENERATOR, ExportedFile
from tracekit.report import chrome_events as chrome
from tracekit.report.chrome_events import Place
from tracekit.report.output import replacing
from tracekit.report.rank_events import RankEvents
from tracekit.tables.timeline.time_range import aligned_steps, intervals_of, time_range

_OPENING = b'{"otherData":{"generator":"%s"' % GENERATOR.encode()
_PATH_PID = 1
_BETWEEN_WINDOWS_NS = 1_000_000


def is_export(path: Path) -> bool:
    with path.open("rb") as file:
        head = file.read(4096)
    with suppress(zlib.error):
        head = zlib.decompressobj(31).decompress(head, len(_OPENING))
    return head.startswith(_OPENING)


def write_perfetto(run: Loaded, path: Path) -> int:
    """Holds one file's events in memory at a time. Returns the number of events written."""
    with replacing(path, is_export) as scratch, scratch.open("wb") as plain:
        file: IO[bytes] = igzip.IGzipFile("", "wb", fileobj=plain, mtime=0) if path.suffix == ".gz" else plain  # type: ignore[assignment,no-untyped-call]
        with file:
            return _write(run, file)


def perfetto_bytes(run: Loaded, within_us: tuple[float, float]) -> bytes:
    """A gzipped trace of the events that touch a range of the first chosen window's common clock."""
    shown = time_range(job_of(run), *within_us, bins=1)
    text = io.BytesIO()
    _write(run.select(window=shown.window), text, Intervals(np.array([shown.start]), np.array([shown.end])))
    return gzip.compress(text.getvalue(), compresslevel=1, mtime=0)


def _write(run: Loaded, file: IO[bytes], within: Intervals | None = None) -> int:
    about = {
        "version": __version__,
        "simulated": job_of(run).simulated,
        "warnings": run.warnings()["message"].tolist(),
    }
    export = _Export(run, within)
    written, events = 0, export.events()
    file.write(_OPENING + f',{json.dumps(about)[1:]},"displayTimeUnit":"ms","traceEvents":['.encode())
    while batch := list(islice(events, 10_000)):
        separator = ",\n" if written else "\n"
        file.write((separator + ",\n".join(batch)).encode())
        written += len(batch)
    # With this key tracekit can read the file again. A range of time cuts through steps, and goes without.
    listing = (
        b""
        if within
        else b',"%s":%s' % (FILES_KEY.encode(), msgspec.json.encode(export.files, enc_hook=list))
    )
    file.write(b"\n]%s}\n" % listing)
    return written


class _Export:
    def __init__(self, run: Loaded, within: Intervals | None) -> None:
        self._run, self._job, self._within = run, job_of(run), within
        self._simulated = " (simulated)" if job_of(run).simulated else ""
        self._ids = count(1)
        self._tids: dict[tuple[int, str], int] = {}
        self._first_tid = 2 * self._job.ranks[-1] + 4  # above every pid, which viewers take for a main thread
        self._shift = self._window_shifts()
        self.files: list[ExportedFile] = []  # filled by `events`

    def _window_shifts(self) -> dict[int, int]:
        """Each window has a clock of its own. They are laid end to end."""
        shifts, end = {}, 0
        lengths = np.array([file.summary.info.length_ns for file in self._job.files])
        ends = pd.Series(matching(self._job).clocks.align(np.arange(len(lengths)), lengths))
        for window, last in zip(
            np.unique(self._job.window).tolist(), ends.groupby(self._job.window).max(), strict=True
        ):
            shifts[window], end = end, end + int(last) + _BETWEEN_WINDOWS_NS
        return shifts

    def _tid(self, pid: int, title: str) -> int:
        return self._tids.setdefault((pid, title), self._first_tid + len(self._tids))

    def _aligner(self, file: int) -> Callable[[Array], Array]:
        clocks, shift = matching(self._job).clocks, self._shift[self._job.window[file]]
        return lambda times: clocks.align(file, times) + shift

    def events(self) -> Iterator[str]:
        job, rows = self._job, waits(self._job)
        of_file = job.rows_by_file(rows)
        members: dict[int, list[Place]] = {}
        processes: dict[int, str] = {}
        for file in job.shown_files:
            own = job.files[file]
            chosen = job_steps(job)["chosen"].to_numpy()[
                job.first_step_index[file] : job.first_step_index[file + 1]
            ]
            if not chosen.any():
                continue
            activity = activity_of(self._run, own)
            mask = None if job.chosen_steps is None else chosen
            rank = RankEvents(activity, mask, self._aligner(file), self._tid, self._ids, self._within)
            pid = 2 * own.rank + 2
            processes[pid] = f"rank {own.rank} host{self._simulated}"
            if activity.mode == Mode.GPU:
                processes[pid + 1] = f"rank {own.rank} GPU{self._simulated}"
            yield from rank.events(pid, pid + 1)
            window_start_ns = self._shift[own.window] - _BETWEEN_WINDOWS_NS // 2
            info = replace(activity.trace.info, path="", rank=own.rank, world_size=job.world_size, threads=[])
            self.files.append(ExportedFile(info, [pid, pid + 1], window_start_ns, rank.threads))
            collectives = rows.iloc[of_file[file]]
            for work, instance in zip(collectives["work"], collectives["instance"], strict=True):
                if instance >= 0 and work in rank.work_places:
                    members.setdefault(instance, []).append(rank.work_places[work])
        for places in members.values():
            yield from self._joined(places)
        for event in self._critical_path():
            processes[_PATH_PID] = f"critical path{self._simulated}"
            yield event
        for pid, name in processes.items():
            yield from chrome.process(pid, name)
        for (pid, title), tid in self._tids.items():
            yield chrome.thread(pid, tid, title)

    def _joined(self, places: list[Place]) -> Iterator[str]:
        """From the last member to start, to each that waited for it; and to it from any that did not."""
        last = max(places, key=lambda place: place.start)
        for place in places:
            if place is not last and place.end > last.start:
                yield from chrome.flow("collective", next(self._ids), last, place, place.end - 1)
            elif place is not last:
                yield from chrome.flow("collective", next(self._ids), place, last)

    def _critical_path(self) -> Iterator[str]:
        """Over all ranks, exported or not, within the chosen steps."""
        segments, steps = whole_critical_path(self._run), aligned_steps(self._job)
        for window, shift in self._shift.items():
            own, within = segments[segments["window"] == window], steps[steps["window"] == window]
            path = intervals_of(own)
            chosen = union(within["start"].to_numpy(), within["end"].to_numpy())
            pieces, row, _ = overlaps(path, chosen if self._within is None else chosen & self._within)
            columns = (
                pieces.start + shift,
                pieces.end + shift,
                own["rank"].to_numpy()[row],
                own["cause"].to_numpy()[row],
            )
            for start, end, rank, cause in zip(*(column.tolist() for column in columns), strict=True):
                place = Place(_PATH_PID, self._tid(_PATH_PID, "critical path"), start, end)
                args = json.dumps({"rank": rank, "cause": cause})
                yield chrome.slice_(place, "critical_path", f'"{cause} on rank {rank}"', args)
