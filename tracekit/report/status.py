"""What each rank of a watched job is doing now."""

import time
from typing import Any

import pandas as pd

from tracekit.execution.watched import Watched
from tracekit.job.hang import sentences
from tracekit.job.hang.tables import state_of
from tracekit.job.history.changes import headline
from tracekit.job.history.cycles import cycle_text
from tracekit.job.history.ending import crash_text, ending_text
from tracekit.job.history.wall_time import shown_rows, wall_time, wall_time_text
from tracekit.model.table import Table
from tracekit.read.live import LiveRank
from tracekit.report.json_values import SCHEMA_VERSION, records
from tracekit.report.plain_text import table_text, wrap
from tracekit.text import rank_list

STATUS = Table(
    "status",
    "Each rank's step, rate and state.",
    {
        "rank": "The rank.",
        "host": "The machine that it runs on.",
        "step": "The step now running, which is also the number of steps done; empty if the heartbeat "
        "ceased while the rank was still training.",
        "steps_per_s": "The rate of its latest unprofiled steps.",
        "usual_step_us": "Their median.",
        "this_step_us": "How long the running step had lasted at the last heartbeat.",
        "state": "`starting`, `training`, `recording`, `ended`, or a state of the table `hang_ranks`.",
        "last_seen_us": "The age of its last heartbeat.",
    },
)


def _state(watched: Watched, number: int, rank: LiveRank) -> str:
    beat, still = rank.heartbeat, watched.standstill
    if beat.ended:
        return "ended"
    if watched.is_over:
        return "dead"
    if rank.process is not None:
        return rank.process.condition.value
    if rank.is_late() and not rank.held_gil:
        return "silent"
    if still is not None and rank.has_stalled:
        return state_of(still, still.snapshots[number])
    return "recording" if beat.recording else "training" if beat.step else "starting"


def _rows(watched: Watched, now: float) -> pd.DataFrame:
    rows = []
    for number, rank in watched.ranks.items():
        beat = rank.heartbeat
        is_known = rank.step_is_known(now)
        usual_s = beat.usual_s or float("nan")
        rows.append(
            {
                "rank": number,
                "host": beat.host,
                "step": beat.step if is_known else None,
                "steps_per_s": 1 / usual_s,
                "usual_step_us": usual_s * 1e6,
                "this_step_us": beat.running_s * 1e6 if is_known and not beat.ended else float("nan"),
                "state": _state(watched, number, rank),
                "last_seen_us": max(now - beat.time, 0) * 1e6,
            }
        )
    return STATUS.frame(rows).astype({"step": "Int64"})


def _notes(watched: Watched, now: float) -> list[str]:
    notes = []
    if watched.hang is not None:
        notes.append(f"{sentences.opening(watched.hang)} {sentences.title(watched.hang)}")
    elif watched.standstill is not None:
        notes.append(sentences.pause_text(watched.standstill))
    if watched.ending is not None:
        notes.append(ending_text(watched.ending, watched.crash))
    elif watched.crash is not None:
        notes.append(crash_text(watched.crash))
    stale = {n: rank.heartbeat.step for n, rank in watched.ranks.items() if not rank.step_is_known(now)}
    if stale:
        notes.append(
            f"The current step of {rank_list(stale)} is unknown: heartbeats ceased in or after step "
            f"{min(stale.values())}."
        )
    world_size = max((rank.heartbeat.world_size or 0 for rank in watched.ranks.values()), default=0)
    if unseen := set(range(world_size)) - watched.ranks.keys():
        notes.append(f"Nothing has come from {rank_list(unseen)}. Give all nodes the same -o and --run-id.")
    if watched.history.cycle is not None:
        notes.append(cycle_text(watched.history.cycle, ()))
    return notes + [f"{headline(change)}." for change in watched.changes if change.ongoing]


def status_report(watched: Watched) -> dict[str, Any]:
    now = time.time()
    ranks = records(_rows(watched, now))
    parts = records(wall_time(watched.wall_time))
    return {
        "schema_version": SCHEMA_VERSION,
        "ranks": ranks,
        "notes": _notes(watched, now),
        "wall_time": parts,
    }


def status_text(watched: Watched, width: int) -> str:
    now = time.time()
    rows = _rows(watched, now)
    table = [table_text(rows)] if len(rows) else ["No rank has written a heartbeat that can be read."]
    blocks = [*table, *(wrap(note, width) for note in _notes(watched, now))]
    if (wall := watched.wall_time) is not None:
        blocks += [wrap(wall_time_text(wall), width), table_text(shown_rows(wall), width)]
    return "\n\n".join(blocks)
