"""The kinds of chart that several pages draw."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd
import plotly.graph_objects as go

from tracekit.report.figures.style import (
    COLOURS,
    FEW_RANKS,
    durations,
    figure,
    filled,
    label,
    named_axis,
    ramp,
    rows_height,
    time_unit,
)
from tracekit.text import duration


def time_bars(
    names: Iterable[object], parts: Iterable[tuple[str, str, "pd.Series[float]"]], letters: int = 48
) -> go.Figure:
    """A row for each name, in which the parts (title, colour, microseconds per step) are stacked."""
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
        {"title": f"{unit} per step", "range": [0, 1.16 * total.max(initial=1e-3) / scale]},
        named_axis(names, letters),
        barmode="stack",
        bargap=0.25,
        showlegend=True,
    )


def cause_parts(rows: pd.DataFrame, titles: dict[str, str]) -> list[tuple[str, str, "pd.Series[float]"]]:
    """The causes that occur in a table with the ledger's columns."""
    present = [cause for cause in COLOURS if f"{cause}_us" in rows and rows[f"{cause}_us"].sum() > 0]
    return [(titles[cause], COLOURS[cause], rows[f"{cause}_us"]) for cause in present]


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
    x = {"title": "rank", "tickformat": "d"}
    return figure(traces, 300, x, {"title": unit}, hovermode="x unified", showlegend=True)
