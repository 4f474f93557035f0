"""Memory over the whole job."""

import plotly.graph_objects as go

from tracekit.loaded import Loaded
from tracekit.report.figures import style
from tracekit.report.figures.style import Chart

_NEAR_LIMIT = 4  # A limit further above the use than this factor would flatten the lines.


def over_the_job(run: Loaded) -> Chart | None:
    """For each place, the rank that ends with most."""
    history = run.memory_history()
    if history["step"].nunique() < 2:
        return None
    unit, scale = ("GiB", 2**30) if history["used_bytes"].max() >= 2**30 else ("MiB", 2**20)
    history["sort"] = history["place"].str.rstrip("0123456789")
    traces = []
    for colour, (_, of_sort) in zip(style.SERIES, history.groupby("sort"), strict=False):
        last = of_sort.groupby(["rank", "place"]).tail(1).nlargest(1, "used_bytes").iloc[0]
        rows = of_sort[(of_sort["rank"] == last["rank"]) & (of_sort["place"] == last["place"])]
        name = f"{last['place']} of rank {last['rank']}"
        lines = {name: ("used_bytes", "solid")}
        if rows["limit_bytes"].min() <= _NEAR_LIMIT * history["used_bytes"].max():
            lines[f"limit for {name}"] = ("limit_bytes", "dot")
        traces += [
            go.Scatter(
                x=rows["step"],
                y=rows[column] / scale,
                name=label,
                mode="lines",
                line={"color": colour, "dash": dash},
                hovertemplate=f"step %{{x}}: %{{y:.3~r}} {unit}<extra>{label}</extra>",
            )
            for label, (column, dash) in lines.items()
        ]
    return Chart(
        "Memory over the job",
        style.figure(traces, 300, {"title": "step"}, {"title": unit, "rangemode": "tozero"}, showlegend=True),
        "What is left at the end of a step, on the rank that ends with most. A line that keeps rising is a "
        "leak, and one that levels off is a cache. The profiled steps take more host memory.",
    )
