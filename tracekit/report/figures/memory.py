"""Tensor memory: by rank, over time, and what is alive at a moment."""

import math
from collections.abc import Sequence

import pandas as pd
import plotly.graph_objects as go

from tracekit.findings.memory_wording import place_text
from tracekit.loaded import Loaded
from tracekit.loaded.memory import alive_at, memory_of
from tracekit.model.allocations import Category, Source
from tracekit.report.figures import style
from tracekit.report.figures.style import FEW_RANKS, Chart
from tracekit.summary.allocations import column_of
from tracekit.tables.device.tensor_memory import Recorded, memory_at_peak
from tracekit.text import duration, size

_BARS = 12
# From the bottom of a stack: what stays comes first.
_COLOURS = {
    Category.PARAMETERS: "#0072B2",
    Category.OPTIMIZER_STATE: "#56B4E9",
    Category.OTHER: "#999999",
    Category.UNKNOWN: "#C8C8C8",
    Category.COMMUNICATION: "#CC79A7",
    Category.GATHERED: "#7E57C2",
    Category.GRADIENTS: "#009E73",
    Category.ACTIVATIONS: "#E69F00",
    Category.BACKWARD: "#8C6D31",
    Category.TEMPORARIES: "#D55E00",
}


def _unit(largest: float) -> tuple[str, int]:
    return ("GiB", 2**30) if largest >= 2**30 else ("MiB", 2**20)


def peaks(run: Loaded) -> list[Recorded]:
    """Each rank's peak, on its GPU if it has one; the highest first."""
    records = memory_of(run)
    on_gpu = [one for one in records if one.memory.device != "cpu"]
    rising = sorted(on_gpu or records, key=lambda one: one.memory.peak.used_bytes)
    return sorted({one.rank: one for one in rising}.values(), key=lambda one: -one.memory.peak.used_bytes)


def by_rank(run: Loaded) -> Chart | None:
    found = peaks(run)
    if len(found) < 2:
        return None
    guide = "The fullest rank is the first to run out."
    if len(found) > FEW_RANKS:
        guide += f" The fullest {FEW_RANKS} of {len(found):,} are shown."
    unit, scale = _unit(found[0].memory.peak.used_bytes)
    found = sorted(found[:FEW_RANKS], key=lambda one: one.rank)
    held = [one.memory.peak.by_category for one in found]
    bars = [
        go.Bar(
            x=[own[category] / scale for own in held],
            y=list(range(len(found))),
            orientation="h",
            name=category.value,
            marker_color=colour,
            hovertemplate=f"%{{x:,.2f}} {unit}",
        )
        for category, colour in _COLOURS.items()
        if any(own[category] for own in held)
    ]
    names = style.named_axis([f"rank {one.rank}" for one in found])
    height = style.rows_height(len(found))
    return Chart(
        "Peak by rank",
        style.figure(bars, height, {"title": unit}, names, barmode="stack", showlegend=True),
        guide,
    )


def over_time(run: Loaded) -> Chart | None:
    """Of the fullest rank, in the recording of its peak."""
    if not (found := peaks(run)):
        return None
    rank, _, memory = found[0]
    levels, peak = pd.DataFrame(memory.levels), memory.peak
    if levels["at_ns"].isna().any():  # Old snapshots have no times.
        return None
    unit, scale = _unit(peak.used_bytes)

    def line(column: str, name: str, **look: object) -> go.Scatter:
        x, y = levels["at_ns"].to_numpy(float) / 1e6, levels[column].to_numpy(float) / scale
        return go.Scatter(x=x, y=y, name=name, mode="lines", hovertemplate=f"%{{y:,.2f}} {unit}", **look)

    traces = [
        line(
            column_of(category),
            category.value,
            stackgroup="used",
            fillcolor=colour,
            line={"shape": "hv", "width": 0, "color": colour},
        )
        for category, colour in _COLOURS.items()
        if column_of(category) in levels
    ]
    if memory.most_reserved_bytes:
        traces.append(
            line("reserved_bytes", "reserved", line={"shape": "hv", "color": style.NEUTRAL, "dash": "dash"})
        )
    note = {
        "x": peak.time_ns / 1e6,
        "y": peak.used_bytes / scale,
        "text": size(peak.used_bytes),
        "ay": -20,
        "arrowcolor": style.NEUTRAL,
    }
    y = {"title": unit, "rangemode": "tozero"}
    figure = style.figure(
        traces,
        340,
        {"title": "ms on the host"},
        y,
        hovermode="x unified",
        showlegend=True,
        annotations=[note],
    )
    return Chart(f"Memory over time, rank {rank} ({memory.device})", figure, _guide(found[0]))


def _guide(recorded: Recorded) -> str:
    memory = recorded.memory
    capacity, origin = memory.limits.capacity_bytes, memory.peak_origin
    of = "" if math.isnan(capacity) else f" of {size(capacity)}"
    phase = f" in the {origin.phase} phase" if origin.phase else ""
    guide = f"The peak is {size(memory.peak.used_bytes)}{of}{phase}{place_text(origin)}."
    if memory.source == Source.INSPECTED:
        return f"{guide} This is step {memory.peak_step}, which was inspected, and so ran slower than others."
    return guide if memory.absolute else f"{guide} What was allocated before profiling is not included."


def moments_ms(run: Loaded) -> tuple[float, float, float] | None:
    """The start, the peak and the end of that recording. None if only its peak can be shown."""
    if not (found := peaks(run)) or (memory := found[0].memory).source == Source.SNAPSHOT:
        return None
    start, end = memory.levels["at_ns"][[0, -1]] / 1e6
    return (float(start), memory.peak.time_ns / 1e6, float(end)) if end > start else None


def alive(run: Loaded, at_ms: float | None = None) -> pd.DataFrame:
    """The table `memory_at_peak` of the fullest rank, at its peak or at another moment."""
    found = peaks(run)[:1]
    return memory_at_peak(found) if at_ms is None or not found else alive_at(run, found[0], 1000 * at_ms)


def at_peak(run: Loaded, at_ms: float | None = None) -> Chart | None:
    """Of the fullest rank; with `at_ms`, at that moment instead."""
    if not len(rows := alive(run, at_ms)):
        return None
    # A module tells most of what has no line, and an operator of what has neither.
    place = rows["line"].str.rpartition("/")[2].where(rows["line"] != "", rows["module"])
    rows = rows.assign(place=place.where(place != "", rows["operator"]))
    sums = (
        rows.groupby(["category", "place"], as_index=False)[["size_bytes"]]
        .sum()
        .nlargest(_BARS, "size_bytes")
    )
    names = [", ".join(filter(None, words)) for words in sums[["place", "category"]].to_numpy().tolist()]
    figure = _size_bars(names, sums["size_bytes"], [_COLOURS[Category(one)] for one in sums["category"]])
    when = "the peak" if at_ms is None else duration(1000 * at_ms)
    guide = f"{size(rows['size_bytes'].sum())} in all, by the line that allocated it, or else its module."
    return Chart(f"Live at {when}, rank {rows['rank'].iloc[0]}", figure, guide)


def _size_bars(names: Sequence[str], sizes: "pd.Series[int]", colours: list[str]) -> go.Figure:
    unit, scale = _unit(sizes.max())
    bars = go.Bar(
        x=sizes.to_numpy(float) / scale,
        y=list(range(len(names))),
        orientation="h",
        marker_color=colours,
        text=list(map(size, sizes)),
        textposition="outside",
        hovertext=list(map(style.label, names)),
        hoverinfo="text",
    )
    x = {"title": unit, "range": [0, 1.16 * max(sizes.max(), 1) / scale]}
    return style.figure([bars], style.rows_height(len(names)) - 30, x, style.named_axis(names))
