"""Single events for a reader: finding them by name, and what is known of each."""

import re
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from tracekit.loaded import Loaded, each_of, job_of
from tracekit.report.source_text import source_of
from tracekit.tables.timeline.events import LINE, described, file_events, named_like
from tracekit.tables.timeline.time_range import of_files, time_range
from tracekit.text import duration, size

Event = Mapping[Any, Any]  # a row of `described`


def key_of(event: "Event | pd.Series[Any]") -> str:
    """Names an event of the window in a URL."""
    return f"{event['rank']}_{event['row']}"


def event_with_key(run: Loaded, key: str) -> Event | None:
    """None if the chosen ranks have no such event."""
    job, found = job_of(run), re.fullmatch(r"([0-9]{1,9})_([0-9]{1,9})", key)
    for file in time_range(job, None, None, 1).files:
        if found and job.rank[file] == int(found[1]):
            rows = described(job, each_of(run), file, np.array([int(found[2])]))
            return next(iter(rows.to_dict("records")), None)
    return None


def read_events(run: Loaded) -> None:
    """Ahead of a search or a zoom, which then find them in memory."""
    job = job_of(run)
    of_files(job, each_of(run), time_range(job, None, None, 1).files, file_events)


def matches(run: Loaded, search: str) -> pd.DataFrame:
    """The events of the chosen steps and ranks whose names hold every word, in order of time."""
    job = job_of(run)
    return named_like(job, each_of(run), time_range(job, None, None, 1), search.split())


def place_among(found: pd.DataFrame, event: Event | None) -> int | None:
    if event is None:
        return None
    places = np.flatnonzero((found["rank"] == event["rank"]) & (found["row"] == event["row"]))
    return int(places[0]) if len(places) else None


def moves_from(found: pd.DataFrame, event: Event | None) -> dict[str, str]:
    """The keys of the previous, the next and the longest match. The ends wrap around."""
    place = place_among(found, event)
    if place is None:
        following = int(found["start_ns"].searchsorted(event["start_ns"])) if event else 0
        previous = following - 1
    else:
        previous, following = place - 1, place + 1
    longest = int((found["end_ns"] - found["start_ns"]).argmax())
    places = {"Previous": previous, "Next": following % len(found), "Longest": longest}
    return {move: key_of(found.iloc[index]) for move, index in places.items()}


def facts(event: Event) -> dict[str, str]:
    """What the trace tells of an event, by topic."""
    site, of = event["line"], "backward of " if event["backward"] else ""
    known = {
        "Duration": duration((event["end_ns"] - event["start_ns"]) / 1000),
        "Line": f"{of}{site.file}:{site.line} in {site.name}" if site.file and event["kind"] != LINE else "",
        "Module": event["module"] and f"{of}{event['module']}",
        "Operator": event["operator"] if event["operator"] != event["full_name"] else "",
        "Shapes": event["inputs"],
        "Launch": event["launcher"] and f"{event['launcher']}, {_queued_text(event['queued_ns'])}",
    }
    if pd.notna(event["collective"]):
        amount = size(event["size_bytes"]) if pd.notna(event["size_bytes"]) else "unknown size"
        known["Collective"] = f"{event['collective']} of {amount}, group {event['group'] or 'unknown'}"
        waited = f"; this rank waited {duration(event['wait_ns'] / 1000)}" if event["wait_ns"] else ""
        known["Last to arrive"] = (
            f"rank {event['last_rank']:.0f}{waited}" if event["last_rank"] >= 0 else "not known"
        )
    return {topic: text for topic, text in known.items() if text}


def _queued_text(ns: int) -> str:
    return f"{duration(ns / 1000)} earlier" if ns >= 0 else "which seems later, since the clocks differ"


def details(run: Loaded, event: Event) -> dict[str, str]:
    """The `facts`, with the time and the source. It says so where the trace names no line."""
    site, known = event["line"], facts(event)
    source = source_of(run, {"file": site.file, "line": site.line, "function": site.name})
    if not site.file:
        known["Line"] = "not recorded"
    when = {"Start": f"{event['start_ns'] / 1e6:,.3f} ms, on rank {event['rank']}"}
    return {"Event": event["full_name"]} | when | known | ({"Source": source} if source else {})
