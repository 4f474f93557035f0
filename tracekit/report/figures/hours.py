"""The job's wall time, by what it was doing."""

import plotly.graph_objects as go

from tracekit.job.history.wall_time import PART_WORDS, long_duration
from tracekit.loaded import Loaded
from tracekit.report.figures import style
from tracekit.report.figures.style import COLOURS, Chart


def wall_time(run: Loaded) -> Chart | None:
    rows = run.wall_time()
    rows = rows[rows["time_us"] > 0]
    if not len(rows):
        return None
    shares = rows["share"].to_numpy(float)
    bars = go.Bar(
        x=shares,
        y=list(range(len(rows))),
        orientation="h",
        marker_color=[COLOURS["compute"] if part == "training" else style.NEUTRAL for part in rows["part"]],
        text=[
            f"{long_duration(us)} ({share:.0%})" for us, share in zip(rows["time_us"], shares, strict=True)
        ],
        textposition="outside",
        hoverinfo="skip",
    )
    x = {"tickformat": ".0%", "range": [0, 1.25 * shares.max()], "fixedrange": True}
    y = style.named_axis([PART_WORDS[part] for part in rows["part"]], fixedrange=True)
    guide = "The parts add up to the wall time, from the launch to the exit, or until now."
    title = f"Where the job's {long_duration(rows['time_us'].sum())} went"
    return Chart(title, style.figure([bars], style.rows_height(len(rows)) - 40, x, y), guide)
