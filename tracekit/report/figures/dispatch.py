"""What the host does, and when the device has no work queued."""

import re

import numpy as np
import pandas as pd
import plotly.graph_objects as go

from tracekit.loaded import Loaded, job_of
from tracekit.model.terms import OWNER_TITLES
from tracekit.report.figures import charts, over_time, style
from tracekit.report.figures.style import COLOURS, Chart
from tracekit.tables.timeline.time_range import time_range
from tracekit.tables.timeline.timeline import HOST_HIDDEN
from tracekit.text import duration, told_apart

_HOST = COLOURS["host_dispatch"]
_LINE_LETTERS = 20
_PYTHON_FRAME = re.compile(r"(.*/)?(?P<file>[^/]+)\((?P<line>\d+)\): (?P<function>.+)")
_LEVELS_AT_ONCE = 10  # of the flame graph; zooming in brings the deeper ones
_IDLE_SCALE = [(0, "#AEB6C4"), (1, _HOST)]  # opaque, so that they look the same on a light and a dark page


def _host_bars(rows: pd.DataFrame, name: str) -> go.Figure:
    loader = rows["exposed_us"].where(rows["owner"] == "data_loader", 0)
    times = rows[["host_us", "exposed_us"]].assign(loader_us=loader).astype(float)
    means = times.groupby(rows[name]).sum() / rows["rank"].nunique()
    means = means.loc[(means["exposed_us"] + 0.1 * means["host_us"]).nlargest(12).index]
    parts = [
        ("device idle", _HOST, means["exposed_us"] - means["loader_us"]),
        ("device idle for data", COLOURS["data_loading"], means["loader_us"]),
        ("overlapped", style.colour_of(HOST_HIDDEN), (means["host_us"] - means["exposed_us"]).clip(lower=0)),
    ]
    return charts.time_bars(
        [OWNER_TITLES[one] for one in means.index] if name == "owner" else means.index, parts
    )


def _whose(rows: pd.DataFrame) -> str:
    count = rows["rank"].nunique()
    return f"mean of {count:,} ranks" if count > 1 else f"rank {rows['rank'].iloc[0]}"


def owners(run: Loaded) -> Chart | None:
    rows = run.dispatch()
    if not len(rows):
        return None
    guide = "Time with the device idle lengthens the step. Overlapped time, which is drawn faint, does not."
    return Chart(f"Host time by owner, {_whose(rows)}", _host_bars(rows, "owner"), guide)


def sites(run: Loaded) -> Chart | None:
    rows = run.host_sites()
    if not len(rows):
        return None
    guide = (
        "Time inside an operator counts towards the outermost one. "
        "Other time is named by its Python function, its annotation, or the calls around it."
    )
    return Chart(f"Host time by operator, {_whose(rows)}", _host_bars(rows, "site"), guide)


def queue(run: Loaded) -> Chart | None:
    """For a few ranks."""
    rows = run.queue_depth()
    if not len(rows):
        return None
    traces = [
        go.Scatter(
            x=own["start_us"].to_numpy() / 1000,
            y=own["mean_depth"].to_numpy(),
            name=f"rank {rank}",
            mode="lines",
            line={"shape": "hv", "width": 1.5, "color": style.SERIES[(index + 1) % len(style.SERIES)]},
            hovertemplate="%{y:.1f} queued",
        )
        for index, (rank, own) in enumerate(rows.groupby("rank"))
    ]
    x, marks = over_time.time_axis(run, time_range(job_of(run), None, None, 1))
    y = {"title": "kernels queued", "range": [0, 1.2 * max(rows["mean_depth"].max(), 1)]}
    figure = style.figure(traces, 260, x, y, hovermode="x unified", showlegend=True, **marks)
    guide = "These kernels are launched but not yet finished. Near zero, the device waits for the host."
    return Chart("Queue depth", figure, guide)


def flame(run: Loaded, rank: int) -> Chart | None:
    """As an icicle chart, whose labels the browser fits anew after each zoom."""
    rows = run.select(ranks=[rank]).flame()
    if not len(rows):
        return None
    host, exposed = rows["host_us"].to_numpy(float), rows["exposed_us"].to_numpy(float)
    outermost = (rows["depth"] == 0).to_numpy()
    # Entry 0 is the root, and each call's row is one further on.
    names = ["all host time", *rows["name"]]
    host, exposed = (np.append(us[outermost].sum(), us) for us in (host, exposed))
    caller = _callers(rows["depth"].tolist())
    in_callees = np.bincount(caller, host[1:], len(host))
    calls = go.Icicle(
        ids=[str(entry) for entry in range(len(names))],
        parents=["", *map(str, caller)],
        labels=list(map(_in_two_lines, names, told_apart(names, 2 * _LINE_LETTERS))),
        values=np.maximum(host - in_callees, 0),
        branchvalues="remainder",
        maxdepth=_LEVELS_AT_ONCE,
        tiling={"orientation": "v", "pad": 1},
        leaf={"opacity": 1},
        marker={"colors": np.minimum(exposed / host, 1), "colorscale": _IDLE_SCALE, "cmin": 0, "cmax": 1},
        root={"color": _IDLE_SCALE[0][1]},
        textfont={"color": "#1a1a1a", "size": 11},
        hovertext=[
            f"{style.label(name)}<br>{duration(us)} per step, {duration(idle)} with the device idle"
            for name, us, idle in zip(names, host, exposed, strict=True)
        ],
        hoverinfo="text",
    )
    levels = min(int(rows["depth"].max()) + 2, _LEVELS_AT_ONCE)
    figure = style.figure(
        [calls], 50 + 40 * max(levels, 3), {}, {}, uniformtext={"minsize": 9, "mode": "hide"}
    )
    guide = (
        "Callers stand above what they call, and width is host time. Orange means that the device was idle "
        "meanwhile, and grey that it was busy. Click a call to zoom in on it, and again to zoom out. "
        "In a CPU run, compute counts as the device's, and so is left out here."
    )
    return Chart(f"Flame graph of rank {rank}", figure, guide)


def _in_two_lines(name: str, shortened: str) -> str:
    """A label that does not fit its box is hidden, so it is kept narrow."""
    if frame := _PYTHON_FRAME.fullmatch(name):
        lines = style.label(frame["function"], _LINE_LETTERS), style.label(f"{frame['file']}:{frame['line']}")
    else:
        lines = style.label(shortened[:_LINE_LETTERS]), style.label(shortened[_LINE_LETTERS:])
    return "<br>".join(filter(None, lines))


def _callers(depths: list[int]) -> list[int]:
    """For calls in depth-first order and numbered from 1, the number of each one's caller; 0 for none."""
    latest_at_depth = {-1: 0}
    callers = []
    for number, depth in enumerate(depths, 1):
        callers.append(latest_at_depth[depth - 1])
        latest_at_depth[depth] = number
    return callers
