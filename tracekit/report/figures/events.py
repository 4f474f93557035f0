"""Single lines, operators, kernels and collectives, for a range short enough to show them."""

from typing import Any

import numpy as np
import pandas as pd

from tracekit.loaded import Loaded, each_of, job_of
from tracekit.model.intervals import union
from tracekit.model.terms import Mode
from tracekit.report.event_search import Event, event_with_key, facts, key_of, matches
from tracekit.report.figures import over_time, style
from tracekit.report.figures.over_time import Marks
from tracekit.report.figures.style import COLOURS, Chart
from tracekit.tables.timeline.events import HOST_CALL, LINE, events_in
from tracekit.tables.timeline.time_range import time_range

MOST_EVENTS = 4000  # a browser draws about this many bars in a second
_LETTERS = 150  # that fit across the chart
_SHORTEST_LABEL = 6  # letters; a narrower bar shows its name on hover only
_ROW_PIXELS = 19
_LEAST_MARGIN_US = 100  # around a chosen event, so that its neighbours show
_MATCH_COLOUR = "#00A6A6"
# For each kind of event: its title, its colour, and the colour of the text on it.
_KINDS = {
    LINE: ("line of Python", "#D9C7A8", "#1a1a1a"),
    HOST_CALL: ("operator or call on the CPU", "#AEB6C4", "#1a1a1a"),
    "compute": ("kernel", COLOURS["compute"], "white"),
    "communication": ("collective, with its wait", style.SERIES[1], "white"),
    "memory": ("copy or fill", COLOURS["memory"], "#1a1a1a"),
}


def range_around(event: Event) -> tuple[float, float]:
    start, end = event["start_ns"] / 1000, event["end_ns"] / 1000
    margin = max(end - start, _LEAST_MARGIN_US)
    return start - margin, end + margin


def search_marks(run: Loaded, search: str, event_key: str) -> tuple[Marks, ...]:
    """All matches, and the chosen event."""
    marks = []
    if search:
        by_rank = matches(run, search).groupby("rank")
        times = {
            own["rank"].iloc[0]: union(own["start_ns"].to_numpy(), own["end_ns"].to_numpy())
            for _, own in by_rank
        }
        marks.append(Marks("matches", times, _MATCH_COLOUR))
    if event := event_with_key(run, event_key):
        span = union(np.array([event["start_ns"]]), np.array([event["end_ns"] + 1]))
        marks.append(Marks("chosen event", {event["rank"]: span}, "#FF2D2D"))
    return tuple(marks)


def single_events(run: Loaded, within: tuple[float, float], marked: tuple[Marks, ...] = ()) -> Chart | None:
    """For a few ranks. `within` is in microseconds. None where the range holds no events, or too many."""
    job = job_of(run)
    shown = time_range(job, *within, bins=1)
    rows = events_in(job, each_of(run), shown, MOST_EVENTS)
    if rows is None or not len(rows):
        return None
    rows["on_device"] = ~rows["kind"].isin([HOST_CALL, LINE])
    by_lane = rows.groupby(["rank", "on_device", "lane"])
    rows["y"] = by_lane.ngroup()
    # Bars are cut to the range, so that their names stay in view. The hover gives the whole duration.
    rows["start_us"] = rows["start_ns"].clip(lower=shown.start) / 1000
    rows["end_us"] = rows["end_ns"].clip(upper=shown.end) / 1000
    rows["letters"] = (rows["end_us"] - rows["start_us"]) / (within[1] - within[0]) * _LETTERS

    traces = [_bars(own, *_KINDS[str(kind)]) for kind, own in rows.groupby("kind")]
    extents = rows.groupby("rank")["y"].agg(["min", "max"]).itertuples()
    rows_of = {rank: (first - 0.5, last + 0.5) for rank, first, last in extents}
    traces += [trace for one in marked for trace in over_time.mark_traces(one, rows_of, shown)]
    lanes = _lane_names(by_lane.size().index.tolist(), "worker" if job.mode == Mode.CPU else "stream")
    x, marks = over_time.time_axis(run, shown)
    y = style.named_axis(lanes, range=[len(lanes) - 0.5, -1.7], fixedrange=True, tickfont={"size": 11})
    height = 110 + _ROW_PIXELS * len(lanes)
    marks |= {"dragmode": "pan", "showlegend": True}  # Both axes are fixed, so only clicks remain.
    figure = style.figure(traces, height, x | {"fixedrange": True}, y, barmode="overlay", **marks)
    guide = "Calls stand below their callers. Hover or click for an event's line, module, shapes and launch."
    return Chart("Single events", figure, guide)


def _lane_names(lanes: list[tuple[int, bool, int]], device_noun: str) -> list[str]:
    names = []
    for place, (rank, on_device, lane) in enumerate(lanes):
        opens_rank = place == 0 or lanes[place - 1][0] != rank
        if on_device:
            names.append(f"rank {rank} {device_noun} {lane}")
        else:
            names.append(f"rank {rank} CPU" if opens_rank else "")
    return names


def _bars(rows: pd.DataFrame, title: str, colour: str, text_colour: str) -> Any:
    events = rows.to_dict("records")
    labels = [
        style.label(event["name"], int(event["letters"])) if event["letters"] >= _SHORTEST_LABEL else ""
        for event in events
    ]
    bars = over_time.bars(rows, rows["y"], 0.9, title, colour, [_hover(event) for event in events])
    return bars.update(
        text=np.array(labels, object),
        customdata=np.array([key_of(event) for event in events], object),
        textposition="inside",
        insidetextanchor="start",
        textangle=0,
        textfont={"color": text_colour, "size": 11},
        marker_line={"width": 0.5, "color": "rgba(128,128,128,0.6)"},
    )


def _hover(event: Event) -> str:
    lines = [event["name"], *(f"{topic}: {text}" for topic, text in facts(event).items())]
    return "<br>".join(map(style.label, lines))
