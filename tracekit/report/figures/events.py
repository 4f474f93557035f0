"""Single operators, kernels and collectives, for a range short enough to show them."""

from typing import Any

import pandas as pd

from tracekit.loaded import Loaded, each_of, job_of
from tracekit.model.terms import Mode
from tracekit.report.figures import over_time, style
from tracekit.report.figures.ledger import telling_ranks
from tracekit.report.figures.style import COLOURS, Chart
from tracekit.tables.timeline.events import HOST_CALL, events_in
from tracekit.tables.timeline.time_range import time_range
from tracekit.text import duration, size

MOST_EVENTS = 4000  # a browser draws about this many bars in a second
_LETTERS = 150  # that fit across the chart
_SHORTEST_LABEL = 6  # letters; a narrower bar shows its name on hover only
_ROW_PIXELS = 19
# For each kind of event: its title, its colour, and the colour of the text on it.
_KINDS = {
    HOST_CALL: ("operator or call on the CPU", "#AEB6C4", "#1a1a1a"),
    "compute": ("kernel", COLOURS["compute"], "white"),
    "communication": ("collective, with its wait", style.SERIES[1], "white"),
    "memory": ("copy or fill", COLOURS["memory"], "#1a1a1a"),
}


def single_events(run: Loaded, within: tuple[float, float]) -> Chart | None:
    """`within` is in microseconds. None where the range holds no events, or too many to draw."""
    job = job_of(run.select(ranks=telling_ranks(run)))
    shown = time_range(job, *within, bins=1)
    rows = events_in(job, each_of(run), shown, MOST_EVENTS)
    if rows is None or not len(rows):
        return None
    rows["on_device"] = rows["kind"] != HOST_CALL
    by_lane = rows.groupby(["rank", "on_device", "lane"])
    rows["y"] = by_lane.ngroup()
    # Bars are cut to the range, so that their names stay in view. The hover gives the whole duration.
    rows["start_us"] = rows["start_ns"].clip(lower=shown.start) / 1000
    rows["end_us"] = rows["end_ns"].clip(upper=shown.end) / 1000
    rows["letters"] = (rows["end_us"] - rows["start_us"]) / (within[1] - within[0]) * _LETTERS

    traces = [_bars(own, *_KINDS[str(kind)]) for kind, own in rows.groupby("kind")]
    lanes = _lane_names(by_lane.size().index.tolist(), "worker" if job.mode == Mode.CPU else "stream")
    x, marks = over_time.time_axis(run, shown)
    y = style.named_axis(lanes, range=[len(lanes) - 0.5, -1.7], fixedrange=True, tickfont={"size": 11})
    height = 110 + _ROW_PIXELS * len(lanes)
    figure = style.figure(traces, height, x, y, barmode="overlay", showlegend=True, **marks)
    figure.update_layout(dragmode="select", selectdirection="h")
    guide = "Calls on the CPU stand below their callers. Hover over an event for its whole duration."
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
        text=labels,
        textposition="inside",
        insidetextanchor="start",
        textangle=0,
        textfont={"color": text_colour, "size": 11},
        marker_line={"width": 0.5, "color": "rgba(128,128,128,0.6)"},
    )


def _hover(event: dict[Any, Any]) -> str:
    lines = [style.label(event["name"]), duration((event["end_ns"] - event["start_ns"]) / 1000)]
    if pd.isna(event["collective"]):
        return "<br>".join(lines)
    amount = size(event["size_bytes"]) if pd.notna(event["size_bytes"]) else "unknown size"
    lines.append(style.label(f"{event['collective']} of {amount}, group {event['group'] or 'unknown'}"))
    if event["last_rank"] < 0:
        lines.append("The last rank to arrive is not known")
    else:
        waited = f", and this rank waited {duration(event['wait_ns'] / 1000)}" if event["wait_ns"] else ""
        lines.append(f"Rank {event['last_rank']:.0f} arrived last{waited}")
    return "<br>".join(lines)
