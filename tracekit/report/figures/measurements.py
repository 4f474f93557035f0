"""What `bench` and `tune` measured: each command's or setting's change in the step."""

import pandas as pd
import plotly.graph_objects as go

from tracekit.model.table import Table
from tracekit.read.measurements import SavedBench, SavedTuning, Timed
from tracekit.report.figures import style
from tracekit.report.figures.style import COLOURS, Chart

_TIMED = {
    "step_us": "The mean step, without a profiler.",
    "change": "The change in the step, with its 95% interval.",
    "training": "Whether the losses and parameters are the `same`, are `close`, `differ`, or are `unknown`.",
}
_COMMANDS = Table(
    "commands",
    "Each command is measured against the first.",
    {
        "name": "The command's name.",
        **_TIMED,
        "speed": "What the interval proves of the step.",
        "peak_bytes": "The most memory that a rank used.",
        "launches": "How often it was launched.",
    },
)
_TRIALS = Table(
    "trials",
    "Each setting is measured on top of those that were kept before it.",
    {
        "name": "The setting and its value.",
        "predicted": "The change in the step that the finding's whole fix promised.",
        **_TIMED,
        "outcome": "Whether it was kept, or why not.",
    },
    "No setting was tried.",
)
_PROVED, _UNPROVED = "a proved gain", "no proved gain"


def results(saved: SavedBench | SavedTuning) -> tuple[pd.DataFrame, Table]:
    about = _COMMANDS if isinstance(saved, SavedBench) else _TRIALS
    return about.frame(_rows(saved)), about


def _rows(saved: SavedBench | SavedTuning) -> pd.DataFrame:
    if isinstance(saved, SavedBench):
        return pd.DataFrame(
            _timed(one)
            | {
                "name": one.name,
                "speed": one.speed,
                "peak_bytes": one.peak_bytes,
                "launches": one.launches,
                "is_gain": one.win,
                "predicted_ratio": None,
            }
            | ({"change": "", "training": "", "ratio": None} if one is saved.results[0] else {})
            for one in saved.results
        )
    return pd.DataFrame(
        _timed(one)
        | {
            "name": f"{one.setting} unset" if one.value is None else f"{one.setting}={one.value}",
            "predicted": "" if one.predicted_ratio is None else f"{one.predicted_ratio - 1:+.1%}",
            "outcome": one.outcome.replace("_", " "),
            "is_gain": one.kept,
            "predicted_ratio": one.predicted_ratio,
        }
        for one in saved.trials
    )


def _timed(one: Timed) -> dict[str, object]:
    change = "" if one.ratio is None else f"{one.ratio - 1:+.1%}"
    if one.ratio_low is not None and one.ratio_high is not None:
        change += f" ({one.ratio_low - 1:+.1%} to {one.ratio_high - 1:+.1%})"
    elif change:
        change += " (no interval)"
    return {name: getattr(one, name) for name in Timed.__struct_fields__} | {"change": change}


def changes(saved: SavedBench | SavedTuning) -> Chart | None:
    rows = _rows(saved)
    if not len(rows) or rows["ratio"].isna().all():
        return None
    rows = rows[rows["ratio"].notna()].reset_index(drop=True)
    change = rows[["ratio", "ratio_low", "ratio_high", "predicted_ratio"]].astype(float) - 1
    traces = [
        go.Bar(
            x=own["ratio"].to_numpy(),
            y=own.index.to_numpy(),
            orientation="h",
            name=_PROVED if is_gain else _UNPROVED,
            marker_color=COLOURS["comm_transfer"] if is_gain else style.faded(style.NEUTRAL, 0.5),
            error_x={
                "array": (own["ratio_high"] - own["ratio"]).to_numpy(),
                "arrayminus": (own["ratio"] - own["ratio_low"]).to_numpy(),
                "color": style.NEUTRAL,
            },
            hovertext=rows["change"][own.index].tolist(),
            hoverinfo="text",
        )
        for is_gain, own in change.groupby(rows["is_gain"])
    ]
    if change["predicted_ratio"].notna().any():
        marker = {"symbol": "diamond", "size": 10, "color": style.SERIES[1]}
        predicted = change["predicted_ratio"].to_numpy()
        traces.append(
            go.Scatter(x=predicted, y=rows.index.to_numpy(), mode="markers", name="predicted", marker=marker)
        )
    names = [
        f"{name} (training {training})" if training in ("differs", "unknown") else name
        for name, training in zip(rows["name"], rows["training"], strict=True)
    ]
    x = {
        "title": "change in the step",
        "tickformat": "+.0%",
        "zeroline": True,
        "zerolinecolor": style.NEUTRAL,
    }
    height = style.rows_height(len(rows), 34)
    figure = style.figure(
        traces, height, x, style.named_axis(names), showlegend=True, barmode="overlay", bargap=0.4
    )
    guide = (
        "A bar to the left means faster, and whiskers give the 95% interval over the launches. A gain is "
        "proved only if the interval lies below zero and training is the same or close."
    )
    return Chart("The measured change", figure, guide)
