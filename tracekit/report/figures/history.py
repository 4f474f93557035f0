"""The step time over the whole job."""

import numpy as np
import plotly.graph_objects as go

from tracekit.job.history.series import PARTS
from tracekit.loaded import Loaded
from tracekit.report.figures import style
from tracekit.report.figures.style import COLOURS, Chart

_COLOURS = {
    "data": COLOURS["data_loading"],
    "forward": style.FORWARD,
    "backward": COLOURS["compute"],
    "optimizer": style.SERIES[1],
    "checkpoint": style.SERIES[4],
    "other": style.NEUTRAL,
}


def step_history(run: Loaded) -> Chart | None:
    history = run.step_history()
    if not len(history):
        return None
    # While a job runs, some ranks have merged rows that others have not. One rank's rows are the grid.
    furthest_rank = history.nlargest(1, "step")["rank"].item()
    grid = history[history["rank"] == furthest_rank][["step", "steps"]]
    rows = history.merge(grid).groupby(["step", "steps"]).mean().reset_index()
    unit, scale = style.time_unit(rows["duration_us"].max())
    edges = np.append(rows["step"], rows["step"].iloc[-1] + rows["steps"].iloc[-1]) - 0.5
    traces = [
        go.Scatter(
            x=edges,
            y=np.append(times, times[-1]) / scale,
            name=part,
            stackgroup="parts",
            line={"width": 0, "shape": "hv"},
            fillcolor=_COLOURS[part],
            hovertemplate=f"{part}: %{{y:.3~r}} {unit}<extra></extra>",
        )
        for part in PARTS
        if (times := rows[f"{part}_us"].to_numpy()).any()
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
    return Chart(
        "Every step of the job",
        style.figure(traces, 320, {"title": "step"}, {"title": unit, "rangemode": "tozero"}),
        "Each step is split into its parts by the host's clock, and averaged over the ranks. Forward "
        "includes any other code that runs between the batch and the backward pass. In a long job, old "
        "steps are averaged too.",
    )
