"""`collect --watch`: reads the step log as it grows, and asks for a window when there is something to see."""

from collections.abc import Callable
from pathlib import Path

from tracekit.collect.requests import earliest_start, has_refused, open_request, request_window
from tracekit.job.history.change import SLOWER, SMALLEST_LOSS_US, Change
from tracekit.job.history.changes import all_changes, changes_that_matter, headline
from tracekit.job.history.series import Series, series_of
from tracekit.read.collected.manifest_file import Manifest, read_manifest
from tracekit.read.live import LiveRank, Request, live_ranks
from tracekit.read.step_log import read_step_log
from tracekit_collectors.protocol.live import STEP_LOG

# A spike is asked for once it is due within this many leads. Until then, `capture` can have its turn.
SPIKE_NOTICE = 10


class AutoCapture:
    def __init__(self, job_folder: Path, most_windows: int, tell: Callable[[str], None]) -> None:
        self._job_folder = job_folder
        self._most_windows = most_windows
        self._tell = tell
        self._asked: list[tuple[Request, Change]] = []  # less those that came too late
        self._slack = 1.0

    def check(self) -> None:
        ranks, manifest = live_ranks(self._job_folder), read_manifest(self._job_folder)
        ranks = {number: rank for number, rank in ranks.items() if not rank.heartbeat.ended}
        if not ranks or manifest is None:
            return
        if self._asked and all(has_refused(rank, self._asked[-1][0]) for rank in ranks.values()):
            self._asked.pop()
            self._slack *= 2
        if len(self._asked) >= self._most_windows or open_request(self._job_folder, ranks):
            return
        series = _first_ranks_series(ranks)
        if series is None:
            return
        # A slowdown is recorded as soon as it shows, since it may pass. The others can be waited for.
        fresh = [c for c in all_changes(series) if c.kind == "slowdown" and c.lost_us >= SMALLEST_LOSS_US]
        for change in (*fresh, *changes_that_matter(series)):
            if change.ongoing and not self._is_recorded(change, manifest):
                wanted = self._window_for(change, ranks, manifest)
                if wanted is not None and request_window(self._job_folder, ranks, wanted) is wanted:
                    self._announce(wanted, change)
                    return

    def _is_recorded(self, change: Change, manifest: Manifest) -> bool:
        if change.kind == "drift":  # It is recorded again each time that it has grown as much again.
            levels = [earlier.after_us for _, earlier in self._asked if earlier.period is None]
            return change.after_us < SLOWER * max([change.before_us, *levels])
        if change.period is not None:
            return any(change.holds(request.first_step) for request, earlier in self._asked if earlier.period)
        starts = [request.first_step for request, earlier in self._asked if earlier.period is None]
        files = [file for entry in manifest["ranks"].values() for file in entry["files"]]
        starts += [file["steps"][0] for file in files if len(file.get("steps", ())) > 1]
        return any(map(change.holds, starts))

    def _window_for(self, change: Change, ranks: dict[int, LiveRank], manifest: Manifest) -> Request | None:
        earliest = earliest_start(ranks, manifest, self._slack)
        if change.period is None:
            return Request(earliest, manifest["schedule"]["active"], change.kind)
        # Only the spike itself is recorded, so that its usual neighbours do not dilute the findings.
        due = earliest + (change.first_step - earliest) % change.period
        is_soon = due <= earliest_start(ranks, manifest, SPIKE_NOTICE * self._slack)
        return Request(due, 1, change.kind) if is_soon else None

    def _announce(self, request: Request, change: Change) -> None:
        self._asked.append((request, change))
        count = f"window {len(self._asked)} of at most {self._most_windows}"
        self._tell(f"{headline(change)}. Recording {request} ({count}).")


def _first_ranks_series(ranks: dict[int, LiveRank]) -> Series | None:
    """The ranks run in lockstep, so one log shows when steps become slow."""
    first = min(ranks)
    path = ranks[first].folder / STEP_LOG
    return (
        series_of({first: read_step_log(path)}, ranks[first].heartbeat.accelerator) if path.exists() else None
    )
