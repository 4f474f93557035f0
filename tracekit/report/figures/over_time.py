"""The axis and the bars of charts that lie on the common clock."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import plotly.graph_objects as go

from tracekit.loaded import Loaded, job_of
from tracekit.model.columns import Array
from tracekit.model.intervals import Intervals, union
from tracekit.report.figures import style
from tracekit.report.figures.style import FEW_RANKS
from tracekit.tables.timeline.time_range import TimeRange, aligned_steps, time_range

_PIXELS = 700  # across a chart in a small window
_WIDE_PIXELS = 10  # Only these are bars, which can be hovered anywhere, but are slow to draw.
_DENSITY_BINS = 350
_WORK = ("compute", "memory", "comm_transfer")
_LEAST_OF_WORK = 0.15  # of the lane's height, so that even one short kernel shows
_BOX = [
    "start_ms",
    "end_ms",
    "top",
    "bottom",
    "floor",
]  # the columns of an array of boxes, with their lane's floor
_FEW_MARKS = 20  # More would hide the lanes behind their frames.
_NOT_CHOSEN = "rgba(128,128,128,0.55)"


@dataclass(frozen=True, eq=False)
class Marks:
    """Times to point out on some ranks, in nanoseconds on the common clock."""

    title: str
    by_rank: Mapping[int, Intervals]
    colour: str = "#E5177B"


def extent(run: Loaded) -> tuple[float, float]:
    """The chosen steps of the first window, in microseconds."""
    whole = time_range(job_of(run), None, None, 1)
    return whole.start / 1000, whole.end / 1000


def step_ranges(run: Loaded) -> dict[int, tuple[float, float]]:
    """When each chosen step of the first window ran on any rank, in microseconds."""
    steps = job_of(run).shown(aligned_steps(job_of(run)))
    steps = (
        steps[steps["window"] == steps["window"].min()].groupby("step").agg({"start": "min", "end": "max"})
    )
    return {step: (start / 1000, end / 1000) for step, start, end in steps.itertuples()}


def time_axis(run: Loaded, within: TimeRange) -> tuple[dict[str, Any], dict[str, Any]]:
    """The axis in milliseconds, and the layout that marks where steps begin."""
    steps = job_of(run).shown(aligned_steps(job_of(run)))
    steps = steps[steps["window"] == within.window].groupby("step")[["start", "end"]].median()
    steps = steps[(steps["end"] > within.start) & (steps["start"] < within.end)]
    left_out = _steps_left_out(run, within)
    steps = steps.iloc[:: max(-(-len(steps) // FEW_RANKS), 1)]
    line = {
        "type": "line",
        "yref": "paper",
        "y0": 0,
        "y1": 1,
        "line": {"color": style.NEUTRAL, "dash": "dot", "width": 1},
    }
    note = {"yref": "paper", "y": 1, "showarrow": False, "xanchor": "left", "yanchor": "top"}
    marks: dict[str, Any] = {
        "shapes": [{**line, "x0": ns / 1e6, "x1": ns / 1e6} for ns in steps["start"] if ns >= within.start],
        "annotations": [
            {**note, "x": max(start, within.start) / 1e6, "text": f"step {step}"}
            for step, start, end in steps.itertuples()
            if min(end, within.end) - max(start, within.start) > 0.04 * (within.end - within.start)
        ],
    }
    for start, end in zip(left_out.start / 1e6, left_out.end / 1e6, strict=True):
        shade = {"type": "rect", "yref": "paper", "y0": 0, "y1": 1, "line": {"width": 0}}
        marks["shapes"].append({**shade, "x0": start, "x1": end, "fillcolor": _NOT_CHOSEN})
        marks["annotations"].append({**note, "x": start, "text": "not among the chosen steps"})
    low, high = within.start / 1e6, within.end / 1e6
    # Nothing is loaded beyond the range, so a chart that could be dragged there would look idle.
    limits = {"range": [low, high], "minallowed": low, "maxallowed": high}
    return {"title": "ms", "tickformat": ",~f", **limits}, marks


def _steps_left_out(run: Loaded, within: TimeRange) -> Intervals:
    """The parts of the range that lie between chosen steps."""
    job = job_of(run)
    if job.chosen_steps is None:
        return union(np.zeros(0, int), np.zeros(0, int))
    steps = job.shown(aligned_steps(job))
    steps = steps[steps["window"] == within.window]
    everything = Intervals(np.array([within.start]), np.array([within.end]))
    return everything - union(steps["start"].to_numpy(), steps["end"].to_numpy())


def bars(
    rows: pd.DataFrame, y: Any, height: Any, name: str, colour: str, hover: list[str], **more: Any
) -> go.Bar:
    start, end = rows["start_us"].to_numpy(float) / 1000, rows["end_us"].to_numpy(float) / 1000
    return go.Bar(
        base=start,
        x=end - start,
        y=np.asarray(y, float),
        width=height,
        orientation="h",
        name=name,
        marker=style.filled(colour),
        unselected={"marker": {"opacity": style.ALMOST_OPAQUE}},
        hovertext=np.array(hover, object),
        hoverinfo="text",
        **more,
    )


def lane_traces(rows: pd.DataFrame, titles: Mapping[str, str], within: TimeRange) -> list[Any]:
    """Draws rows of the table `timeline` that also have the `y` and `height` of their lane.

    Pieces thinner than a pixel are drawn as their density: the share of the time that they fill.
    """
    pixels = 1000 * rows["time_us"] / (within.end - within.start) * _PIXELS
    wide, narrow = rows[pixels >= _WIDE_PIXELS], rows[(pixels >= 1) & (pixels < _WIDE_PIXELS)]
    density = _density(rows[pixels < 1], within)
    traces: list[Any] = []
    for state, title in titles.items():
        colour, named = style.colour_of(state), {"name": title, "legendgroup": state}
        own_wide, own_narrow, thin = (one[one["state"] == state] for one in (wide, narrow, density))
        if len(own_wide):
            y, height = own_wide["y"], own_wide["height"].to_numpy(float)
            traces.append(
                bars(own_wide, y, height, title, colour, _hovers(own_wide, title), legendgroup=state)
            )
        if len(own_narrow) or len(thin):
            boxes = np.concatenate([_boxes(own_narrow), thin[_BOX].to_numpy(float)])
            shares = [f"{title}: {share:.1%} of the time here, in short pieces" for share in thin["share"]]
            outline = _filled(_joined_outlines(boxes), colour)
            traces.append(go.Scatter(outline | named, showlegend=not len(own_wide), hoverinfo="skip"))
            traces.append(_hover_points(boxes, _hovers(own_narrow, title) + shares).update(named))
    return traces


def _boxes(rows: pd.DataFrame) -> Array:
    top, bottom = rows["y"] - rows["height"] / 2, rows["y"] + rows["height"] / 2
    return np.column_stack([rows["start_us"] / 1000, rows["end_us"] / 1000, top, bottom, bottom]).astype(
        float
    )


def _hover_points(boxes: Array, texts: list[str]) -> go.Scatter:
    x, y = boxes[:, :2].mean(axis=1), boxes[:, 2:4].mean(axis=1)
    return go.Scatter(
        x=x, y=y, mode="none", hovertext=np.array(texts, object), hoverinfo="text", showlegend=False
    )


def _density(rows: pd.DataFrame, within: TimeRange) -> pd.DataFrame:
    """A box for each state in each bin of each lane. They are stacked from the bottom of the lane."""
    width_us = (within.end - within.start) / 1000 / min(_DENSITY_BINS, within.bins)  # no finer than packed
    rows = rows.assign(bin=(rows["start_us"] - within.start / 1000) // width_us)
    boxes = rows.groupby(["y", "height", "bin", "state"])["time_us"].sum().astype(float).reset_index()
    share = (boxes["time_us"] / width_us).clip(upper=1)
    drawn = share.clip(lower=_LEAST_OF_WORK * boxes["state"].isin(_WORK))
    reach = drawn.groupby([boxes["y"], boxes["bin"]]).cumsum()
    floor, start_ms = boxes["y"] + boxes["height"] / 2, (within.start / 1000 + boxes["bin"] * width_us) / 1000
    return boxes.assign(
        share=share,
        floor=floor,
        start_ms=start_ms,
        end_ms=start_ms + width_us / 1000,
        bottom=floor - boxes["height"] * (reach - drawn).clip(upper=1),
        top=floor - boxes["height"] * reach.clip(upper=1),
    )


def mark_traces(marks: Marks, rows_of: Mapping[int, tuple[float, float]], within: TimeRange) -> list[Any]:
    """A frame around each marked time, over its rank's rows. Each is at least a few pixels wide."""
    boxes, least_ns = [], (within.end - within.start) / _DENSITY_BINS
    for rank, times in marks.by_rank.items():
        if rank in rows_of:
            times = times.take((times.end > within.start) & (times.start < within.end))
            seen = union(times.start, np.maximum(times.end, times.start + round(least_ns)))
            boxes += [
                (start / 1e6, end / 1e6, *rows_of[rank])
                for start, end in zip(seen.start, seen.end, strict=True)
            ]
    if not boxes:
        return []
    left, right, top, bottom = np.array(boxes).T
    gap = np.full(len(boxes), np.nan)
    corners = np.array([[left, right, right, left, left, gap], [top, top, bottom, bottom, top, gap]])
    outline = _filled(corners.T.reshape(-1, 2), style.faded(marks.colour, 0.08))
    line = {"color": marks.colour, "width": 2 if len(boxes) < _FEW_MARKS else 0.7}
    return [go.Scatter(outline | {"line": line}, name=marks.title, hoverinfo="skip")]


def _joined_outlines(boxes: Array) -> Array:
    """Points that join a lane's boxes along its floor. Plotly is slow to fill many separate shapes."""
    parts = []
    for lane_floor in np.unique(boxes[:, -1]):
        left, right, top, bottom, floor = boxes[boxes[:, -1] == lane_floor].T
        corners = np.array([[left, left, right, right, left, left], [floor, top, top, bottom, bottom, floor]])
        parts += [corners.T.reshape(-1, 2), np.full((1, 2), np.nan)]
    return np.concatenate(parts)


def _filled(points: Array, colour: str) -> dict[str, Any]:
    """The properties of a scatter trace that fills these outlines."""
    return {
        "x": points[:, 0],
        "y": points[:, 1].astype(np.float32),
        "mode": "lines",
        "fill": "toself",
        "fillcolor": colour,
        "line": {"width": 0, "color": colour, "simplify": False},
    }


def _hovers(rows: pd.DataFrame, title: str) -> list[str]:
    columns = (rows["rank"], rows["name"], rows["pieces"], style.durations(rows["whole_us"]))
    return [
        f"rank {rank}, {title}: {time}"
        + (f"<br>{style.label(name)}" if name else "")
        + (f" and {pieces - 1:,} more" if name and pieces > 1 else "")
        for rank, name, pieces, time in zip(*columns, strict=True)
    ]
