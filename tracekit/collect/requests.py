"""Asks a running job for a window, through a file in each rank's folder.

The ranks cannot agree among themselves without a collective, which could deadlock the job. So the asker picks
a step that lies a little ahead of them all, and each rank says whether it heard in time.
"""

import math
from pathlib import Path

import msgspec

from tracekit.read.collected.folder import locked
from tracekit.read.collected.manifest_file import Manifest, replace_file
from tracekit.read.live import LIVE, REQUESTS, LiveRank, Request, requests_of
from tracekit_collectors.protocol.live import REQUEST

# A heartbeat is up to one interval old, and a request is read up to one later. The third is for slack.
LEAD_INTERVALS = 3


def earliest_start(ranks: dict[int, LiveRank], manifest: Manifest, slack: float = 1) -> int:
    """The first step that all ranks can still record. `slack` stretches the time allowed for them to hear."""
    starts = []
    for rank in ranks.values():
        beat = rank.heartbeat
        lead_steps = math.ceil(slack * LEAD_INTERVALS * beat.interval_s / beat.usual_s) if beat.usual_s else 1
        starts.append(beat.step + lead_steps + max(int(manifest["schedule"]["warmup"]), 1) + 1)
    return max(starts)


def open_request(job_folder: Path, ranks: dict[int, LiveRank]) -> Request | None:
    """The latest request, if the job has yet to record it."""
    step = max(rank.heartbeat.step for rank in ranks.values())
    return next((last for last in requests_of(job_folder)[-1:] if step < last.first_step + last.steps), None)


def request_window(job_folder: Path, ranks: dict[int, LiveRank], request: Request) -> Request:
    """Returns the request that stands. That is an earlier one if the job has yet to record it."""
    with locked(job_folder / LIVE):
        if earlier := open_request(job_folder, ranks):
            return earlier
        for rank in ranks.values():
            write_record(rank.folder / REQUEST, request)
        write_record(job_folder / LIVE / REQUESTS, [*requests_of(job_folder), request])
    return request


def write_record(path: Path, record: object) -> None:
    replace_file(path, msgspec.json.encode(record).decode())


def has_refused(rank: LiveRank, request: Request) -> bool:
    answer = rank.heartbeat.answer
    return answer is not None and answer.first_step == request.first_step and not answer.accepted
