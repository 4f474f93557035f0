"""Memory over the whole job."""

import numpy as np
import pandas as pd
import plotly.graph_objects as go

from tracekit.loaded import Loaded, watched_of
from tracekit.report.figures import style
from tracekit.report.figures.style import Chart
from tracekit_collectors.protocol.memory_log import DURING

_NEAR_LIMIT = 4  # A limit further above the use than this factor would flatten the lines.
_RISE_WITHIN_STEP = 1.1  # A reading within a step is drawn if it is this far above those between steps.


def over_the_job(run: Loaded) -> Chart | None:
    """For each sort of place, the rank that runs out first, or else the one that ends with most."""
    history = run.memory_history()
    if history["step"].nunique() < 2:
        return None
    highest = history["used_bytes"].max()
    unit, scale = ("GiB", 2**30) if highest >= 2**30 else ("MiB", 2**20)
    growing = [(growth.rank, growth.place) for growth in watched_of(run).memory.growths]
    traces = []
    sorts = history.groupby(history["place"].str.rstrip("0123456789"))
    for colour, (_, of_sort) in zip(style.SERIES, sorts, strict=False):
        last = of_sort.groupby(["rank", "place"])["used_bytes"].last()
        rank, place = next((key for key in growing if key in last.index), None) or last.nlargest(1).index[0]
        rows = of_sort[(of_sort["rank"] == rank) & (of_sort["place"] == place)]
        between, name = rows[rows["taken"] != DURING], f"{place} of rank {rank}"
        near_limit = between if between["limit_bytes"].min() <= _NEAR_LIMIT * highest else between[:0]
        series = (
            (name, between, "used_bytes", "lines", "solid"),
            (f"{name}, within a step", _rises(rows, between), "used_bytes", "markers", "solid"),
            (f"limit for {name}", near_limit, "limit_bytes", "lines", "dot"),
        )
        traces += [
            go.Scatter(
                x=shown["step"],
                y=shown[column] / scale,
                name=label,
                mode=mode,
                line={"color": colour, "dash": dash},
                hovertemplate=f"step %{{x}}: %{{y:.3~r}} {unit}<extra>{label}</extra>",
            )
            for label, shown, column, mode, dash in series
            if len(shown)
        ]
    return Chart(
        "Memory over the job",
        style.figure(traces, 300, {"title": "step"}, {"title": unit, "rangemode": "tozero"}, showlegend=True),
        "What is left at the end of a step, on the rank that runs out first or else ends with most. A line "
        "that keeps rising is a leak, or a cache that has yet to fill. `host` is the whole process, with "
        "Python and its libraries, and the profiled steps add to it.",
    )


def _rises(rows: pd.DataFrame, between: pd.DataFrame) -> pd.DataFrame:
    """The readings within a step that lie well above the line, as in an evaluation that fills the memory."""
    within = rows[rows["taken"] == DURING]
    level = np.interp(within["step"], between["step"], between["used_bytes"]) if len(between) else 0
    return within[within["used_bytes"] > _RISE_WITHIN_STEP * level]
