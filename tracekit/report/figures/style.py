"""The colours, units and frame that all charts share. Names from traces pass through `label`."""

import html
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import plotly.graph_objects as go

from tracekit.analysis.timeline import HOST_HIDDEN
from tracekit.text import duration, printable, shorten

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
TITLES = {
    "compute": "compute",
    "comm_transfer": "transfer",
    "comm_wait": "wait for a peer",
    "pipeline_bubble": "pipeline bubble",
    "memory": "copies",
    "data_loading": "data loading",
    "host_dispatch": "host dispatch",
    "device_gap": "device gaps",
    "unrecorded": "unrecorded",
    HOST_HIDDEN: "host, hidden",
}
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
    """An axis whose positions 0, 1, ... bear names, which may repeat."""
    texts = [label(name, width) for name in names]
    return {"tickvals": list(range(len(texts))), "ticktext": texts, "showgrid": False, **more}


def figure(
    traces: Iterable[Any], height: int, x: dict[str, Any], y: dict[str, Any], **layout: Any
) -> go.Figure:
    axis = {"automargin": True, "gridcolor": GRID, "zeroline": False, "ticklabelstandoff": 4}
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


def time_bars(
    names: Iterable[object], parts: Iterable[tuple[str, str, "pd.Series[float]"]], letters: int = 48
) -> go.Figure:
    """A row for each name, in which the parts (title, colour, microseconds a step) are stacked."""
    names = list(names)
    stack = [(title, colour, us.to_numpy(float)) for title, colour, us in parts if us.sum() > 0]
    total = sum((us for _, _, us in stack), np.zeros(len(names)))
    unit, scale = time_unit(total.max(initial=0))
    traces = [
        go.Bar(
            x=us / scale,
            y=np.arange(len(names)),
            orientation="h",
            name=label(title),
            marker=filled(colour),
            hovertext=[
                f"{label(name)}<br>{label(title)}: {duration(one)} ({one / max(whole, 1e-9):.0%})"
                for name, one, whole in zip(names, us.tolist(), total.tolist(), strict=True)
            ],
            hoverinfo="text",
        )
        for title, colour, us in stack
    ]
    sums = go.Scatter(
        x=total / scale,
        y=np.arange(len(names)),
        text=[f" {text}" for text in durations(total)],
        mode="text",
        textposition="middle right",
        showlegend=False,
        hoverinfo="skip",
        cliponaxis=False,
    )
    return figure(
        [*traces, sums],
        rows_height(len(names)),
        {"title": f"{unit} a step", "range": [0, 1.16 * total.max(initial=1e-3) / scale]},
        named_axis(names, letters, range=[len(names) - 0.5, -0.5]),
        barmode="stack",
        bargap=0.25,
        showlegend=True,
    )


def cause_parts(rows: pd.DataFrame) -> list[tuple[str, str, "pd.Series[float]"]]:
    """The causes that occur in a table with the ledger's columns."""
    present = [cause for cause in COLOURS if f"{cause}_us" in rows and rows[f"{cause}_us"].sum() > 0]
    return [(TITLES[cause], COLOURS[cause], rows[f"{cause}_us"]) for cause in present]


def heat_map(us: pd.DataFrame, colour: str, across: str, down: str, from_zero: bool = True) -> go.Figure:
    """Times by row and column. A small map spells out its values."""
    values = us.to_numpy(float)
    unit, scale = time_unit(float(np.nanmax(values, initial=0)))
    small = len(us.columns) <= FEW_RANKS and len(us) <= 2 * FEW_RANKS

    def axis(names: "pd.Index[Any]", title: str, most: int) -> dict[str, Any]:
        every = -(-len(names) // most)
        ticks = {"tickvals": list(range(0, len(names), every)), "ticktext": list(map(label, names[::every]))}
        return {"title": title, "showgrid": False, **ticks}

    hover = [[f"{down} {label(row)}, {across} {label(column)}" for column in us.columns] for row in us.index]
    most = max(float(np.nanmax(values, initial=0)), 1e-3)
    least = 0 if from_zero else float(np.nanmin(values, initial=0.75 * most))  # small differences stay faint
    cells = go.Heatmap(
        z=values / scale,
        colorscale=ramp(colour, 0.6 if small else 1),
        zmin=least / scale,
        zmax=most / scale,
        xgap=2 * (len(us.columns) <= 64),
        ygap=2 * (len(us) <= 64),
        customdata=hover,
        hovertemplate=f"%{{customdata}}: %{{z:.3~f}} {unit}<extra></extra>",
        hoverongaps=False,
        colorbar={"title": unit, "thickness": 10, "outlinewidth": 0},
    )
    traces = [cells]
    if small:  # as a trace of its own, the text takes the page's colour
        row, column = np.nonzero(np.isfinite(values))
        text = [f"{one:,.0f}" if one >= 99.95 else f"{one:.1f}" for one in values[row, column] / scale]
        traces.append(go.Scatter(x=column, y=row, text=text, mode="text", hoverinfo="skip"))
    return figure(
        traces,
        min(max(rows_height(len(us), 28), 200), 560),
        axis(us.columns, across, FEW_RANKS) | {"range": [-0.5, len(us.columns) - 0.5]},
        axis(us.index, down, 2 * FEW_RANKS) | {"range": [len(us) - 0.5, -0.5]},
        showlegend=False,
    )


def across_ranks(rank: "pd.Series[int]", parts: Iterable[tuple[str, str, "pd.Series[float]"]]) -> go.Figure:
    """`time_bars` for more ranks than can have a row each."""
    stack = list(parts)
    unit, scale = time_unit(max((float(us.max()) for _, _, us in stack), default=0))
    traces = [
        go.Scatter(
            x=rank.to_numpy(int),
            y=us.to_numpy(float) / scale,
            name=label(title),
            stackgroup="one",
            line={"width": 0, "shape": "hvh", "color": colour},
            fillcolor=colour,
            hovertemplate=f"%{{y:.3~f}} {unit}",
        )
        for title, colour, us in stack
    ]
    return figure(traces, 300, {"title": "rank", "tickformat": "d"}, {"title": unit}, hovermode="x unified")
