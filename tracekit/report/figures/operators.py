"""Device time by operator, annotation, module and source line; and the roofline."""

import numpy as np
import pandas as pd
import plotly.graph_objects as go

from tracekit.loaded import Loaded
from tracekit.report.figures import charts, style
from tracekit.report.figures.style import COLOURS, Chart
from tracekit.tables.device.gpu_peaks import parse_peaks
from tracekit.text import duration

# For each table: the columns that name a row, and those of its forward and backward device time.
BREAKDOWNS = {
    "operators": (["operator", "shapes"], "device_us", "backward_device_us"),
    "annotations": (["annotation"], "device_us", "backward_device_us"),
    "modules": (["module"], "forward_us", "backward_us"),
    "source_lines": (["source", "operator"], "device_us", "backward_us"),
}
_TICKS = [digit * 10.0**power for power in range(-3, 5) for digit in (1, 2, 5)]
_POINTS = 300
_COVERED = 0.95  # of their time; tiny operators lie far below the roof, and would stretch the axes


def device_time(run: Loaded, table: str = "operators") -> Chart | None:
    keys, forward, backward = BREAKDOWNS[table]
    rows = run.table(table)
    if not len(rows):
        return None
    rows = rows.loc[(rows[forward] + rows[backward]).nlargest(12).index]
    parts = [("its own", style.FORWARD, rows[forward]), ("its backward", COLOURS["compute"], rows[backward])]
    names = [" ".join(words) for words in rows[keys].fillna("").to_numpy().tolist()]
    guide = "This is kernel time per rank, without communication. Backward is listed with its forward."
    if table in ("annotations", "modules"):
        guide += " A row includes those nested in it."
    return Chart(f"Device time by {table[:-1].replace('_', ' ')}", charts.time_bars(names, parts, 64), guide)


def flops(run: Loaded, peaks: str = "") -> pd.DataFrame:
    """`peaks` is written as for `--peaks`."""
    return run.flops(parse_peaks(peaks) if peaks else None)


def utilisation(run: Loaded, peaks: str = "") -> pd.DataFrame:
    return run.utilisation(parse_peaks(peaks) if peaks else None)


def roofline(run: Loaded, peaks: str = "") -> Chart | None:
    rows = flops(run, peaks)
    rows = rows[(rows["tflop_per_s"] > 0) & (rows["flop_per_byte"] > 0)]
    if not len(rows):
        return None
    rows = rows.nlargest(_POINTS, "device_us")
    rows = rows[rows["device_us"].cumsum() - rows["device_us"] < _COVERED * rows["device_us"].sum()]
    roofs = (
        rows[["precision", "peak_tflop_per_s", "peak_gb_per_s"]]
        .dropna(subset="peak_tflop_per_s")
        .drop_duplicates()
    )
    ridges = (1000 * roofs["peak_tflop_per_s"] / roofs["peak_gb_per_s"]).dropna().tolist()
    low = min([rows["flop_per_byte"].min(), *ridges]) / 2
    high = max([rows["flop_per_byte"].max(), *ridges]) * 2
    traces = []
    for index, (precision, own) in enumerate(rows.groupby("precision")):
        colour, name = style.SERIES[(index + 1) % len(style.SERIES)], style.label(precision)
        for _, peak, gb_per_s in roofs[roofs["precision"] == precision].itertuples(index=False):
            x = np.array([low, np.fmax(1000 * peak / gb_per_s, low), high])
            hover = f"{name} peak: {peak:,.0f} TFLOP/s"
            line = {"mode": "lines", "line_color": colour, "showlegend": False, "hoverinfo": "text"}
            traces.append(go.Scatter(x=x, y=np.fmin(x * gb_per_s / 1000, peak), hovertext=hover, **line))
        columns = own["operator"], own["shapes"], own["tflop_per_s"], own["device_us"]
        size = 6 + 22 * np.sqrt(own["device_us"].to_numpy(float) / rows["device_us"].max())
        traces.append(
            go.Scatter(
                x=own["flop_per_byte"].to_numpy(float),
                y=own["tflop_per_s"].to_numpy(float),
                mode="markers",
                name=name,
                marker={"size": size, "color": colour, "opacity": 0.7, "symbol": index},
                hovertext=[
                    f"{style.label(a)}<br>{style.label(b)}<br>{c:.3g} TFLOP/s, {duration(d)} per step"
                    for a, b, c, d in zip(*columns, strict=True)
                ],
                hoverinfo="text",
            )
        )
    log = {"type": "log", "tickvals": _TICKS, "ticktext": [f"{tick:,g}" for tick in _TICKS]}
    speeds = pd.concat([rows["tflop_per_s"], roofs["peak_tflop_per_s"]]).astype(float)
    across = {"title": "FLOPs per byte", "range": np.log10([low, high]), **log}
    up = {"title": "TFLOP/s", "range": np.log10([speeds.min() / 3, speeds.max() * 2]), **log}
    figure = style.figure(traces, 380, across, up, showlegend=True)
    guide = "A mark is one of the costliest operators and shapes; its area grows with its time. " + (
        "Large marks far under their line have most to gain. Left of the bend, memory is the limit."
        if ridges
        else "This device's peaks are not all known, so the roof is missing or has no slope."
    )
    return Chart("Roofline", figure, guide)
