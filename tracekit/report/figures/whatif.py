"""What replay predicts."""

from typing import Any, NamedTuple

import pandas as pd
import plotly.graph_objects as go

from tracekit.errors import TracekitError
from tracekit.job.layout.layout import layout
from tracekit.loaded import Loaded, job_of
from tracekit.report.figures import charts, style
from tracekit.report.figures.style import TITLES, Chart
from tracekit.report.whole_job import with_all_ranks
from tracekit.text import duration


class Curve(NamedTuple):
    title: str
    values: tuple[int, ...]
    layouts: tuple[str, ...]  # the kinds of parallelism that have this setting


# By the option of `Run.whatif` that each varies.
CURVES = {
    "microbatches": Curve("microbatches", (1, 2, 4, 8, 16, 32, 64), ("PP",)),
    "bucket_mb": Curve("DDP bucket size, MB", (1, 5, 10, 25, 50, 100, 200), ("DDP",)),
    "data_parallel": Curve(
        "data-parallel ranks", (2, 4, 8, 16, 64, 256, 1024), ("DP", "DDP", "FSDP", "HSDP", "ZeRO")
    ),
}


def predicted(
    run: Loaded, /, speedup: tuple[tuple[str, float], ...] = (), **options: Any
) -> "pd.Series[Any]":
    """The one row of `Run.whatif`. `speedup` holds pairs, so that the arguments can be a cache's key."""
    return run.whatif(speedup=dict(speedup), **options).iloc[0]


def curves_that_fit(run: Loaded) -> list[str]:
    found = layout(job_of(run))
    return [option for option, curve in CURVES.items() if found.keys() & set(curve.layouts)]


def curve(run: Loaded, option: str, /, **others: Any) -> Chart:
    """The step time against one option, on top of the `others`. Raises if no value can be predicted."""
    title, values, _ = CURVES[option]
    by_value, refusals = {}, []
    for value in values:
        options: dict[str, Any] = others | {option: value}
        try:
            by_value[value] = predicted(run, **options)
        except TracekitError as error:
            refusals.append(error)
    if not by_value:
        raise refusals[0]
    rows = pd.DataFrame(by_value).T
    step, low, high, today = (
        rows[f"{name}_us"].to_numpy(float)
        for name in ("predicted_step", "predicted_low", "predicted_high", "replayed_step")
    )
    unit, scale = style.time_unit(high.max())
    line = go.Scatter(
        x=list(by_value),
        y=step / scale,
        mode="lines+markers",
        line_color=style.SERIES[1],
        error_y={"array": (high - step) / scale, "arrayminus": (step - low) / scale, "thickness": 1},
        hovertext=[
            f"{change}: {duration(us)}"
            for change, us in zip(rows["change"].map(style.label), step, strict=True)
        ],
        hoverinfo="text",
    )
    x = {"title": title, "type": "log", "tickvals": list(by_value)}
    y = {"title": f"{unit} per step", "range": [0, 1.1 * max(high.max(), today[0]) / scale]}
    figure = style.figure([line], 300, x, y, showlegend=False)
    figure.add_hline(
        today[0] / scale, line={"color": style.NEUTRAL, "dash": "dot"}, annotation_text="as recorded"
    )
    guide = "Each point includes the other changes above. Whiskers show the range to expect."
    if refusals:
        guide += f" Some values are left out. {refusals[-1]}"
    return Chart(f"Predicted step time against {title}", figure, guide)


def standard(run: Loaded) -> Chart:
    rows = run.whatif()
    figure = charts.time_bars(rows["change"], [("saved", style.SERIES[1], rows["saving_us"].clip(lower=0))])
    losses = " A change that loses time is shown as 0." if (rows["saving_us"] < 0).any() else ""
    guide = f"Each change is tried alone, so the savings do not add up.{losses} {rows['note'].iloc[0]}"
    return Chart(
        "What the standard changes would save", figure.update_layout(showlegend=False), guide.strip()
    )


def critical_path(run: Loaded) -> Chart | None:
    path = with_all_ranks(run).critical_path()
    if not len(path):
        return None
    name = path["name"].where(path["name"] != "", path["cause"].map(TITLES))
    us = path["time_us"].groupby([name, path["cause"] + "_us"]).sum().unstack(fill_value=0)
    us = us.loc[us.sum(axis=1).nlargest(10).index]
    guide = (
        "The critical path is the chain of work that sets the step time. "
        "Speeding up anything else gains nothing."
    )
    return Chart(
        "The critical path now",
        charts.time_bars(us.index, charts.cause_parts(us, style.titles_for(run))),
        guide,
    )
