"""The colours, units and frame that all charts share. Names from traces pass through `label`."""

import html
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
import plotly.graph_objects as go

from tracekit.loaded import Loaded
from tracekit.model.terms import CAUSE_WORDS
from tracekit.report.waiting import waits_are_known
from tracekit.tables.timeline.timeline import HOST_HIDDEN
from tracekit.text import duration, printable, shorten, told_apart

# Okabe and Ito's palette for colour-blind readers, with wine and grey. Each stands out on white and black.
COLOURS = {
    "compute": "#0072B2",
    "comm_transfer": "#009E73",
    "comm_wait": "#D55E00",
    "pipeline_bubble": "#E0A3C8",
    "memory": "#56B4E9",
    "data_loading": "#F0E442",
    "host_dispatch": "#E69F00",
    "device_gap": "#882255",
    "unrecorded": "#6E7480",
}
TITLES = {cause: words.title for cause, words in CAUSE_WORDS.items()} | {HOST_HIDDEN: "CPU work, overlapped"}
FORWARD = "#4A9BCB"  # compute, where forward is told from backward
NEUTRAL = "#8792A8"  # for what is no cause
SERIES = (NEUTRAL, "#7A5FD0", "#B08968", "#3FA7A7", "#C2578B", "#8FA33A")  # likewise
GRID = "rgba(128,128,128,0.2)"
ALMOST_OPAQUE = 0.99  # Plotly widens every opaque bar to a pixel, which would make tiny times look large
FEW_RANKS = 16  # that can each have a row


@dataclass(frozen=True)
class Chart:
    title: str
    figure: go.Figure
    guide: str  # how to read it; prose in which backticks mark code


def titles_for(run: Loaded) -> dict[str, str]:
    """What the causes are called in this run's charts."""
    if waits_are_known(run):
        return TITLES
    return TITLES | {"comm_transfer": "transfer, or wait for an unrecorded peer"}


def faded(colour: str, opacity: float = 0.3) -> str:
    return f"rgba({','.join(str(int(colour[i : i + 2], 16)) for i in (1, 3, 5))},{opacity})"


def filled(colour: str) -> dict[str, Any]:
    return {"color": colour, "line_width": 0, "opacity": ALMOST_OPAQUE}


def colour_of(state: str) -> str:
    return faded(COLOURS["host_dispatch"]) if state == HOST_HIDDEN else COLOURS[state]


def ramp(colour: str, strongest: float = 1) -> list[tuple[float, str]]:
    """From the page's own background, light or dark, to the colour."""
    return [(0, faded(colour, 0.04)), (1, faded(colour, strongest))]


def label(text: object, width: int = 90) -> str:
    """Text that Plotly will not take for markup."""
    return html.escape(shorten(printable(str(text)), width), quote=False)


def durations(us: Iterable[float]) -> list[str]:
    return [duration(one) if np.isfinite(one) else "" for one in us]


def time_unit(largest_us: float) -> tuple[str, float]:
    return ("s", 1e6) if largest_us >= 1e7 else ("ms", 1e3) if largest_us >= 1e3 else ("us", 1.0)


def named_axis(names: Iterable[object], width: int = 48, **more: Any) -> dict[str, Any]:
    """An axis whose positions 0, 1, ... run downwards and bear names, which may repeat."""
    texts = [label(name, width) for name in told_apart([str(name) for name in names], width)]
    return {
        "tickvals": list(range(len(texts))),
        "ticktext": texts,
        "showgrid": False,
        "range": [len(texts) - 0.5, -0.5],
        **more,
    }


def figure(
    traces: Iterable[Any], height: int, x: dict[str, Any], y: dict[str, Any], **layout: Any
) -> go.Figure:
    axis = {"automargin": True, "gridcolor": GRID, "zeroline": False, "ticklabelstandoff": 4}
    axis["exponentformat"] = "none"  # `2k` milliseconds would be hard to read
    frame = {
        "template": {},
        "height": height,
        "margin": {"l": 4, "r": 12, "t": 8, "b": 4},
        "paper_bgcolor": "rgba(0,0,0,0)",
        "plot_bgcolor": "rgba(0,0,0,0)",
        "legend": {"orientation": "h", "x": 0, "y": 1, "yanchor": "bottom", "traceorder": "normal"},
        "hovermode": "closest",
        "hoverlabel": {"namelength": -1, "align": "left"},
        "xaxis": axis | x,
        "yaxis": axis | y,
    }
    return go.Figure(list(traces), frame | layout)


def rows_height(rows: int, each: int = 26) -> int:
    return 90 + each * max(rows, 2)
