"""The step time over the whole job."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
import plotly.graph_objects as go

from tracekit.errors import TracekitError
from tracekit.job.history.series import PARTS
from tracekit.loaded import Loaded
from tracekit.report.figures import style
from tracekit.report.figures.style import COLOURS, Chart
from tracekit.text import ranges

_COLOURS = {
    "data": COLOURS["data_loading"],
    "forward": style.FORWARD,
    "backward": COLOURS["compute"],
    "optimizer": style.SERIES[1],
    "checkpoint": style.SERIES[4],
    "other": style.NEUTRAL,
}


def step_history(
    run: Loaded,
    steps: Collection[int] | None = None,
    ranks: Collection[int] | None = None,
    windows: Mapping[int, Sequence[int]] | None = None,
    zoom: tuple[float, float] | None = None,
    draggable: bool = False,
) -> Chart | None:
    """`windows` holds the steps of those to mark. `zoom` is a range of steps."""
    history = run.step_history()
    if not len(history):
        return None
    history = _chosen(history, steps, ranks)
    # While a job runs, some ranks have merged rows that others have not. One rank's rows are the grid.
    furthest_rank = history.nlargest(1, "step")["rank"].item()
    grid = history[history["rank"] == furthest_rank][["step", "steps"]]
    rows = history.merge(grid).groupby(["step", "steps"]).mean().reset_index()
    if zoom and (in_view := rows["step"].between(zoom[0] - rows["steps"], zoom[1] + 1)).any():
        rows = rows[in_view]  # so that the other axis fits them
    unit, scale = style.time_unit(rows["duration_us"].max())
    # Each row's end is an edge too, so that steps that are not chosen stay blank.
    edges = np.union1d(rows["step"], rows["step"] + rows["steps"])
    at_edges = rows.set_index("step").reindex(edges, fill_value=0)
    traces = [
        go.Scatter(
            x=edges - 0.5,
            y=times / scale,
            name=part,
            stackgroup="parts",
            line={"width": 0, "shape": "hv"},
            fillcolor=_COLOURS[part],
            hovertemplate=f"{part}: %{{y:.3~r}} {unit}<extra></extra>",
        )
        for part in PARTS
        if (times := at_edges[f"{part}_us"].to_numpy()).any()
    ]
    if len(profiled := rows[rows["profiled"] > 0]):
        traces.append(
            go.Scatter(
                x=profiled["step"] + (profiled["steps"] - 1) / 2,
                y=profiled["duration_us"] / scale,
                name="profiled",
                mode="markers",
                marker={"color": COLOURS["comm_wait"], "symbol": "triangle-down", "size": 8},
                hovertemplate="step %{x:.0f} was slowed by the profiler<extra></extra>",
            )
        )
    x = {"title": "step", "range": [edges[0] - 0.5, edges[-1] - 0.5], "fixedrange": draggable}
    y = {"title": unit, "rangemode": "tozero", "fixedrange": draggable}
    dragging = {"dragmode": "select" if draggable else "zoom", "selectdirection": "h"}
    return Chart(
        "Every step of the job" if steps is None else "The chosen steps",
        style.figure(
            traces, 320, x, y, showlegend=True, annotations=_window_notes(windows or {}), **dragging
        ),
        "Each step is split into its parts by the host's clock, and averaged over the ranks. Forward "
        "includes any other code that runs between the batch and the backward pass. In a long job, old "
        "steps are averaged too.",
    )


def _chosen(
    history: pd.DataFrame, steps: Collection[int] | None, ranks: Collection[int] | None
) -> pd.DataFrame:
    """The rows of these ranks that hold any of these steps."""
    rows = history if ranks is None else history[history["rank"].isin(ranks)]
    if not len(rows):
        raise TracekitError(f"None of these ranks kept a step log. Choose among {ranges(history['rank'])}.")
    if steps is None:
        return rows
    wanted, end = np.sort(list(steps)), rows["step"] + rows["steps"]
    held = rows[np.searchsorted(wanted, end) > np.searchsorted(wanted, rows["step"])]
    if not len(held):
        logged = f"{rows['step'].min()}-{end.max() - 1}"
        raise TracekitError(f"There is no step {ranges(steps)} in the step log. Choose among {logged}.")
    return held


def _window_notes(windows: Mapping[int, Sequence[int]]) -> list[dict[str, Any]]:
    note = {"yref": "paper", "y": 1, "showarrow": False, "yanchor": "top"}
    return [{**note, "x": np.mean(steps), "text": f"window {window}"} for window, steps in windows.items()]
