"""The axis and the bars of charts that lie on the common clock."""

from typing import Any

import numpy as np
import pandas as pd
import plotly.graph_objects as go

from tracekit.loaded import Loaded, job_of
from tracekit.model.intervals import Intervals, union
from tracekit.report.figures import style
from tracekit.report.figures.style import FEW_RANKS
from tracekit.tables.timeline.time_range import TimeRange, aligned_steps, time_range

_INVISIBLE = 2e-4  # of the range: a quarter of a pixel
_NOT_CHOSEN = "rgba(128,128,128,0.55)"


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
    return {"title": "ms", "range": [within.start / 1e6, within.end / 1e6], "tickformat": ",~f"}, marks


def _steps_left_out(run: Loaded, within: TimeRange) -> Intervals:
    """The parts of the range that lie between chosen steps."""
    job = job_of(run)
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


def visible(rows: pd.DataFrame, range_us: float) -> pd.DataFrame:
    """Without the bars that are a small fraction of a pixel wide, and would only slow the browser."""
    return rows[rows["time_us"] >= _INVISIBLE * range_us]


def hovers(rows: pd.DataFrame, title: str) -> list[str]:
    columns = (rows["rank"], rows["name"], rows["pieces"], style.durations(rows["whole_us"]))
    return [
        f"rank {rank}, {title}: {time}"
        + (f"<br>{style.label(name)}" if name else "")
        + (f" and {pieces - 1:,} more" if name and pieces > 1 else "")
        for rank, name, pieces, time in zip(*columns, strict=True)
    ]
