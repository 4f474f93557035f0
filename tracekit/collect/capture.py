"""`tracekit capture`: asks a running job for a window, and waits until its traces are there."""

import math
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

from tracekit.collect.requests import earliest_start, has_refused, request_window
from tracekit.errors import TracekitError
from tracekit.execution.watched import Watched, watched_job
from tracekit.read.collected.manifest_file import Manifest, read_manifest
from tracekit.read.live import LiveRank, Request, live_ranks, requests_of
from tracekit.text import rank_list

POLL_SECONDS = 0.25
# Each try allows four times as long for the ranks to hear. NFS can hide a new file for half a minute.
SLACKS = (1, 4, 16, 64)
# A rank holds a trace back for up to 30 s to time more steps, and the parent then has to compress it.
PUBLISHING_SECONDS = 120.0

MISSED = "heard of the request too late"


@dataclass
class Captured:
    job_folder: Path
    files: dict[int, Path] = field(default_factory=dict)
    absent: dict[int, str] = field(default_factory=dict)  # why each other rank has no trace


def capture(folder: Path, steps: int | None, timeout: float | None, tell: Callable[[str], None]) -> Captured:
    job_folder = watched_job(folder)
    deadline = None if timeout is None else time.monotonic() + timeout
    for slack in SLACKS:
        request = _ask(job_folder, steps, slack, deadline, tell)
        captured = _wait(job_folder, request, deadline)
        if captured.files or MISSED not in captured.absent.values():
            break
    for reason in dict.fromkeys(captured.absent.values()):
        ranks = [rank for rank, own in captured.absent.items() if own == reason]
        tell(f"warning: no trace of {rank_list(ranks)}, which {reason}")
    if not captured.files:
        raise TracekitError(f"No rank recorded {request}. `tracekit status` shows what they are doing.")
    return captured


def _ask(
    job_folder: Path, steps: int | None, slack: float, deadline: float | None, tell: Callable[[str], None]
) -> Request:
    """The job takes one request at a time. Another's is shared if it will do, and otherwise goes first."""
    ahead = None
    while True:
        manifest = _manifest(job_folder)
        running = {number: rank for number, rank in live_ranks(job_folder).items() if _why_gone(rank) is None}
        if not running:
            raise TracekitError(
                f"The job in {job_folder} is not running. `tracekit analyze` reads what it left."
            )
        _refuse_hang(job_folder, running)
        wanted = Request(
            earliest_start(running, manifest, slack), steps or manifest["schedule"]["active"], "capture"
        )
        request = request_window(job_folder, running, wanted)
        is_refused = all(has_refused(rank, request) for rank in running.values())
        if request.steps == wanted.steps and not is_refused:
            shared = "" if request is wanted else ", as already asked for"
            step = max(rank.heartbeat.step for rank in running.values())
            tell(f"waiting for {request}{shared}; the job is at step {step}")
            return request
        if deadline is not None and time.monotonic() > deadline:
            raise TracekitError(
                f"The job did not get past an earlier request, for {request}, within --timeout."
            )
        if request != ahead and not is_refused:
            tell(f"an earlier request, for {request}, goes first")
        ahead = request
        time.sleep(POLL_SECONDS)


def _manifest(job_folder: Path) -> Manifest:
    manifest = read_manifest(job_folder)
    if manifest is None or not all(
        isinstance(manifest.get("schedule", {}).get(key), int) for key in ("warmup", "active")
    ):
        raise TracekitError(
            f"The manifest in {job_folder} was deleted or damaged, so the job cannot be asked for a window. "
            "That does not harm the job, and `collect` still writes what it has recorded."
        )
    return manifest


def _why_gone(rank: LiveRank) -> str | None:
    if rank.heartbeat.ended:
        return "ended first"
    if rank.process is not None:
        return f"is {rank.process.condition.value}"
    return "has fallen silent" if rank.is_late() else None


def _refuse_hang(job_folder: Path, ranks: dict[int, LiveRank]) -> None:
    if any(rank.has_stalled for rank in ranks.values()) and Watched(job_folder).hang is not None:
        raise TracekitError(
            f"The job in {job_folder} hangs, so it has no step to record. `tracekit analyze` says why."
        )


def _wait(job_folder: Path, request: Request, deadline: float | None) -> Captured:
    refusing: set[int] = set()  # A heartbeat holds only the answer to the latest request.
    expected_by: dict[int, float] = {}  # for the ranks that are past the window
    while True:
        now = time.monotonic()
        ranks, manifest = live_ranks(job_folder), _manifest(job_folder)
        if not ranks:
            raise TracekitError(
                f"The live files in {job_folder} were deleted, so the job cannot be followed."
            )
        captured = Captured(job_folder, _files(job_folder, manifest, request))
        still_publishing = any(
            collector["exit_status"] is None for collector in manifest["collectors"].values()
        )
        selected = manifest["options"].get("ranks") or range(manifest.get("world_size") or 0)
        for number in {*selected, *ranks} - captured.files.keys():
            rank = ranks.get(number)
            if rank is None:
                captured.absent[number] = "does not write to this folder"
                continue
            beat = rank.heartbeat
            if beat.ended or beat.step >= request.first_step + request.steps:
                expected_by.setdefault(number, now + PUBLISHING_SECONDS)
            has_accepted = beat.answer is not None and beat.answer.first_step >= request.first_step
            may_yet_come = has_accepted and still_publishing and now < expected_by.get(number, now)
            if not beat.selected:
                continue
            if has_refused(rank, request) or number in refusing:
                refusing.add(number)
                captured.absent[number] = MISSED
            elif not may_yet_come and (gone := _why_gone(rank)):
                captured.absent[number] = gone
            elif not may_yet_come and now > expected_by.get(number, now):
                captured.absent[number] = "passed the steps without recording them; see `collect`'s messages"
            elif deadline is not None and now > deadline:
                captured.absent[number] = "was not done within --timeout"
        if all(
            n in captured.files or n in captured.absent
            for n, rank in ranks.items()
            if rank.heartbeat.selected
        ):
            return captured
        _refuse_hang(job_folder, ranks)
        time.sleep(POLL_SECONDS)


def _files(job_folder: Path, manifest: Manifest, request: Request) -> dict[int, Path]:
    """Each rank's first trace from the requested step on. Another window may have delayed it."""
    files: dict[int, Path] = {}
    later = (other.first_step for other in requests_of(job_folder) if other.first_step > request.first_step)
    next_request = min(later, default=math.inf)
    for rank, entry in manifest["ranks"].items():
        for file in entry["files"]:
            if file.get("steps") and request.first_step <= file["steps"][0] < next_request:
                files.setdefault(int(rank), job_folder / file["path"])
    return files
