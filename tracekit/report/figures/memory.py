"""Tensor memory: over time, by rank, and at its peak."""

from collections.abc import Sequence

import pandas as pd
import plotly.graph_objects as go

from tracekit.loaded import Loaded
from tracekit.report.figures import style
from tracekit.report.figures.style import FEW_RANKS, Chart
from tracekit.text import size


def _unit(largest: float) -> tuple[str, int]:
    return ("GiB", 2**30) if largest >= 2**30 else ("MiB", 2**20)


def _size_bars(names: Sequence[str], sizes: "pd.Series[int]") -> go.Figure:
    unit, scale = _unit(sizes.max())
    bars = go.Bar(
        x=sizes.to_numpy(float) / scale,
        y=list(range(len(names))),
        orientation="h",
        marker_color=style.SERIES[1],
        text=list(map(size, sizes)),
        textposition="outside",
        hovertext=list(map(style.label, names)),
        hoverinfo="text",
    )
    x = {"title": unit, "range": [0, 1.16 * max(sizes.max(), 1) / scale]}
    return style.figure([bars], style.rows_height(len(names)) - 30, x, style.named_axis(names))


def peaks(run: Loaded) -> pd.DataFrame:
    """Each rank's peak, on its GPU if it has one; the highest first."""
    rows = run.memory_peaks()
    on_gpu = rows[rows["device"] != "cpu"]
    return (
        (on_gpu if len(on_gpu) else rows).sort_values("peak_bytes", ascending=False).drop_duplicates("rank")
    )


def by_rank(run: Loaded) -> Chart | None:
    rows = peaks(run)
    if len(rows) < 2:
        return None
    guide = "The fullest rank is the first to run out."
    if len(rows) > FEW_RANKS:
        guide += f" The fullest {FEW_RANKS} of {len(rows):,} are shown."
    rows = rows.head(FEW_RANKS).sort_values("rank")
    return Chart(
        "Peak by rank", _size_bars([f"rank {rank}" for rank in rows["rank"]], rows["peak_bytes"]), guide
    )


def over_time(run: Loaded) -> Chart | None:
    """Of the fullest rank, in the window of its peak."""
    if not len(found := peaks(run)):
        return None
    peak = found.iloc[0]
    rows = run.select(ranks=[peak["rank"]]).memory()
    rows = rows[(rows["device"] == peak["device"]) & (rows["window"] == peak["window"])]
    if rows["at_us"].isna().any():  # Old snapshots have no times.
        return None
    unit, scale = _unit(peak["peak_bytes"])
    traces = [
        go.Scatter(
            x=rows["at_us"].to_numpy(float) / 1000,
            y=rows[column].astype(float).to_numpy() / scale,
            name=name,
            mode="lines",
            line={"shape": "hv", "width": 1.5, "color": colour, "dash": dash},
            hovertemplate=f"%{{y:,.2f}} {unit}",
        )
        for column, name, colour, dash in (
            ("allocated_bytes", "in use", style.SERIES[1], "solid"),
            ("reserved_bytes", "reserved", style.NEUTRAL, "dash"),
        )
        if rows[column].notna().any()
    ]
    note = {
        "x": peak["at_us"] / 1000,
        "y": peak["peak_bytes"] / scale,
        "text": size(peak["peak_bytes"]),
        "ay": -20,
        "arrowcolor": style.NEUTRAL,
    }
    y = {"title": unit, "rangemode": "tozero"}
    figure = style.figure(
        traces,
        300,
        {"title": "ms on the host"},
        y,
        hovermode="x unified",
        showlegend=True,
        annotations=[note],
    )
    phase = f" in the {peak['phase']} phase," if peak["phase"] else ""
    guide = f"The peak falls{phase} in `{peak['operator'] or 'no operator'}`."
    if not peak["absolute"]:
        guide += " What was allocated before profiling is not included."
    return Chart(f"Memory over time, rank {peak['rank']} ({peak['device']})", figure, guide)


def at_peak(run: Loaded) -> Chart | None:
    """Of the fullest rank."""
    if not len(found := peaks(run)):
        return None
    rows = run.select(ranks=[found["rank"].iloc[0]]).memory_at_peak()
    rows = rows[rows["device"] == found["device"].iloc[0]].head(12)
    if not len(rows):
        return None
    rows = rows.assign(line=rows["line"].str.rpartition("/")[2])
    keys = rows[["line", "operator", "category", "phase"]].fillna("")
    names = [", ".join(filter(None, words)) for words in keys.to_numpy().tolist()]
    guide = "Memory is listed by what allocated it. What the forward phase holds is mostly activations."
    return Chart(
        f"Live at the peak, rank {found['rank'].iloc[0]}", _size_bars(names, rows["size_bytes"]), guide
    )
