"""What replay predicts."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import plotly.graph_objects as go

from tracekit.errors import TracekitError
from tracekit.job.layout.layout import layout
from tracekit.job.layout.pipeline import schedule
from tracekit.loaded import Loaded, job_of
from tracekit.replay.rewrites.data_parallel import data_parallel
from tracekit.report.figures import charts, style
from tracekit.report.figures.style import TITLES, Chart
from tracekit.report.whole_job import with_all_ranks
from tracekit.text import duration

_AXIS_REACH = 1.5  # times today's step or the best one; a far worse point would flatten the part that matters
_LEAST_GAIN = 0.005  # of the step; for less, no other value is called better than the recorded one


class Curve(NamedTuple):
    title: str
    values: tuple[int, ...]
    layouts: tuple[str, ...]  # the kinds of parallelism that have this setting


# By the option of `Run.whatif` that each varies.
CURVES = {
    "microbatches": Curve("microbatches", (1, 2, 4, 8, 16, 32, 64), ("PP",)),
    "bucket_mb": Curve("DDP bucket size, MiB", (1, 5, 10, 25, 50, 100, 200), ("DDP",)),
    "data_parallel": Curve(
        "data-parallel ranks", (2, 4, 8, 16, 64, 256, 1024), ("DP", "DDP", "FSDP", "HSDP", "ZeRO")
    ),
}


def predicted(
    run: Loaded, /, speedup: tuple[tuple[str, float], ...] = (), **options: Any
) -> "pd.Series[Any]":
    """The one row of `Run.whatif`. `speedup` holds pairs, so that the arguments can be a cache's key."""
    return run.whatif(speedup=dict(speedup), **options).iloc[0]


def headline_figures(row: "pd.Series[Any]") -> dict[str, str]:
    """The answer first. With another batch, that is the throughput, and a longer step may be a gain."""
    today, saving = max(row["replayed_step_us"], 1e-3), row["saving_us"]
    if np.isclose(row["throughput_ratio"] * row["predicted_step_us"], today):
        answer = {"Costs" if saving < 0 else "Saves": f"{duration(abs(saving))} ({abs(saving) / today:.0%})"}
    else:
        answer = {"Throughput": f"{row['throughput_ratio']:,.2f} times"}
    return answer | {
        "Predicted step": duration(row["predicted_step_us"]),
        "Replayed unchanged": duration(row["replayed_step_us"]),
        "Measured step": duration(row["measured_step_us"]),
    }


def curves_that_fit(run: Loaded) -> list[str]:
    found = layout(job_of(run))
    return [option for option, curve in CURVES.items() if found.keys() & set(curve.layouts)]


def _recorded_value(run: Loaded, option: str) -> float | None:
    job = job_of(run)
    if option == "bucket_mb":
        noted = job.noted("settings").get("bucket_cap_mb")
        return noted if isinstance(noted, int | float) and noted > 0 else None
    return (schedule(job).microbatches if option == "microbatches" else data_parallel(job).degree) or None


def curve(run: Loaded, option: str, /, **others: Any) -> Chart:
    """The step time against one option, on top of the `others`. Raises if no value can be predicted."""
    title, values, _ = CURVES[option]
    recorded = _recorded_value(run, option)
    by_value, refusals = {}, []
    for value in sorted({*values, recorded or values[0]}):
        options: dict[str, Any] = others | {option: value}
        try:
            by_value[value] = predicted(run, **options)
        except TracekitError as error:
            refusals.append(error)
    if not by_value:
        raise refusals[0]
    guide = "Each point includes the other changes above. Whiskers show the range to expect."
    rows = pd.DataFrame(by_value).T.infer_objects()
    if option == "data_parallel":
        guide += " Each rank keeps its batch, so the figures give the throughput against today's."
        labels = rows["throughput_ratio"].map("{:,.2f}x".format)
    else:
        step_us: dict[Any, float] = rows["predicted_step_us"].to_dict()
        best = min(step_us, key=step_us.__getitem__)
        if recorded in step_us and step_us[recorded] <= (1 + _LEAST_GAIN) * step_us[best]:
            best = recorded
        labels = pd.Series({best: f"best: {duration(step_us[best])}"}, rows.index)
    if refusals:
        guide += f" Some values are left out. {refusals[-1]}"
    return Chart(f"Predicted step time against {title}", _curve_figure(rows, labels, title, recorded), guide)


def _curve_figure(
    rows: pd.DataFrame, labels: "pd.Series[str]", title: str, recorded: float | None
) -> go.Figure:
    """A point beyond the axis is drawn at its top, as a triangle with its time."""
    step, low, high, today = (
        rows[f"{name}_us"].to_numpy(float)
        for name in ("predicted_step", "predicted_low", "predicted_high", "replayed_step")
    )
    top = min(max(high.max(), today[0]), _AXIS_REACH * max(today[0], step.min()))
    bottom, beyond = min(low[step <= top].min(), today[0]), step > top
    unit, scale = style.time_unit(top)
    times, values = style.durations(step), rows.index.tolist()
    line = go.Scatter(
        x=values,
        y=step / scale,
        mode="lines",
        line_color=style.SERIES[1],
        error_y={"array": (high - step) / scale, "arrayminus": (step - low) / scale, "thickness": 1},
        hoverinfo="skip",
    )
    points = go.Scatter(
        x=values,
        y=np.minimum(step, top) / scale,
        mode="markers+text",
        marker={"color": style.SERIES[1], "size": 9, "symbol": np.where(beyond, "triangle-up", "circle")},
        text=np.where(labels.notna(), labels, np.where(beyond, times, "")).tolist(),
        textposition="bottom right",
        cliponaxis=False,
        hovertext=[f"{title} {value:g}: {time}" for value, time in zip(values, times, strict=True)],
        hoverinfo="text",
    )
    ticks = [f"<b>{value:g}</b><br>recorded" if value == recorded else f"{value:g}" for value in values]
    x = {"title": title, "type": "log", "tickvals": values, "ticktext": ticks}
    margin = 0.08 * (top - bottom)
    y = {"title": f"{unit} per step", "range": [(bottom - margin) / scale, (top + margin / 2) / scale]}
    figure = style.figure([line, points], 320, x, y, showlegend=False)
    dotted = {"color": style.NEUTRAL, "dash": "dot"}
    return figure.add_hline(today[0] / scale, line=dotted, annotation_text="today's step")


def standard(run: Loaded, spell: Callable[[str], str] = str) -> Chart:
    """`spell` words a change, which comes as options of the command."""
    rows = run.whatif()
    saved = ("saved", style.SERIES[1], rows["saving_us"].clip(lower=0))
    figure = charts.time_bars(rows["change"].map(spell), [saved])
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
