"""All ranks on one clock."""

import numpy as np
import pandas as pd
import plotly.graph_objects as go

from tracekit.job.comm.waits import waits
from tracekit.loaded import Loaded, job_of, whole_critical_path
from tracekit.model.intervals import union
from tracekit.report.figures import style
from tracekit.report.figures.ledger import telling_ranks
from tracekit.report.figures.over_time import Marks, bars, lane_traces, mark_traces, time_axis
from tracekit.report.figures.style import FEW_RANKS, Chart
from tracekit.tables.timeline.time_range import TimeRange, intervals_of, time_range
from tracekit.tables.timeline.timeline import critical_lane, waiting_shares
from tracekit.text import rank_list

Range = tuple[float, float] | tuple[None, None]  # microseconds on the common clock

_LANES = {"host": (-0.3, 0.2), "compute": (-0.04, 0.28), "communication": (0.25, 0.26)}  # middle, height
_PATH_LANE = (-0.85, 0.28)  # above the first rank
_PATH_MARK = (-0.45, 0.06)  # above the rank that the path runs on
_PATH_COLOUR = "#9B5DE5"
_BARS = 1200  # shared among the ranks, for each lane and state


def lanes(
    run: Loaded, within: Range = (None, None), marked: tuple[Marks, ...] = (), draggable: bool = False
) -> Chart:
    ranks = telling_ranks(run)
    shown = time_range(job_of(run), within[0], within[1], min(max(_BARS // len(ranks), 120), 800))
    rows = run.select(ranks=ranks).timeline(
        start_us=shown.start / 1000, end_us=shown.end / 1000, bins=shown.bins
    )
    path = critical_lane(whole_critical_path(run), shown)
    place = {rank: row for row, rank in enumerate(ranks)}
    traces = lane_traces(_placed(rows, path, place), style.titles_for(run), shown)
    if len(here := path[path["rank"].isin(place)]):
        traces.append(_path_line(here, place, shown))
    rows_of = {rank: (row - 0.42, row + 0.42) for rank, row in place.items()}
    traces += [trace for one in marked for trace in mark_traces(one, rows_of, shown)]

    x, marks = time_axis(run, shown)
    present = [lane for lane in _LANES if lane != "communication" or len(waits(job_of(run)))]
    ticks = {_PATH_LANE[0]: "<b>critical path</b>"} if len(path) else {}
    for rank, row in place.items():
        words = {"host": "host", "compute": f"<b>rank {rank}</b>  compute", "communication": "comm"}
        ticks |= {row + _LANES[lane][0]: words[lane] for lane in present}
    y_axis = {
        "tickvals": list(ticks),
        "ticktext": list(ticks.values()),
        "tickfont": {"size": 11},
        "range": [len(ranks) - 0.5, -1.45 if len(path) else -0.9],
        "showgrid": False,
        "fixedrange": True,
    }
    height = 100 + (len(ranks) + 1) * (56 if len(ranks) > 4 else 80)
    # Magnified in the browser, packed pieces would show gaps that are not there.
    is_packed = bool((rows["pieces"] > 1).any())
    x["fixedrange"] = draggable or is_packed
    marks |= {"dragmode": "select" if draggable else "zoom", "selectdirection": "h", "showlegend": True}
    figure = style.figure(traces, height, x, y_axis, barmode="overlay", legend_tracegroupgap=0, **marks)
    guide = (
        "Host work is faint while it is hidden, strong while the device waits for it, and blank while the "
        "host is blocked. Communication under compute costs nothing."
    )
    if len(ranks) < len(run.ledger()):
        guide += " It shows the blamed ranks, and a sample of the others."
    if len(path):
        guide += " The top lane is the work that sets the step time, and a violet line marks its rank."
    if elsewhere := set(path["rank"]) - set(place):
        guide += f" It also runs through {rank_list(elsewhere)}, not shown here."
    if is_packed:
        guide += " Short pieces are packed into bars of their total length."
    guide += " Where pieces are too thin to draw, the height shows their share of the time."
    count = len(run.ledger())
    title = "Host, compute and communication"
    if len(ranks) < count:
        title += f" on {len(ranks)} of {count:,} ranks"
    return Chart(title, figure, guide)


def _placed(rows: pd.DataFrame, path: pd.DataFrame, place: dict[int, int]) -> pd.DataFrame:
    """The ranks' rows and the critical path's, with the `y` and `height` of their lanes."""
    lane = pd.DataFrame(_LANES, index=["middle", "height"]).T.loc[rows["lane"]].set_axis(rows.index)
    placed = rows.assign(y=rows["rank"].map(place) + lane["middle"], height=lane["height"])
    on_top = path.assign(y=_PATH_LANE[0], height=_PATH_LANE[1])
    return pd.concat([placed, on_top], ignore_index=True) if len(path) else placed


def _path_line(path: pd.DataFrame, place: dict[int, int], shown: TimeRange) -> go.Bar:
    """Over the rank that the critical path runs on."""
    pixel_ns, parts = (shown.end - shown.start) // 1000, []
    for rank, own in path.groupby("rank"):
        times = intervals_of(own)
        times = union(times.start, times.end + pixel_ns)
        parts.append(pd.DataFrame({"rank": rank, "start_us": times.start / 1000, "end_us": times.end / 1000}))
    rows, title = pd.concat(parts), "on the critical path"
    middle, height = _PATH_MARK
    return bars(rows, rows["rank"].map(place) + middle, height, title, _PATH_COLOUR, [title] * len(rows))


def waiting(run: Loaded, within: Range = (None, None)) -> Chart | None:
    """For more ranks than can have lanes."""
    shown = time_range(job_of(run), within[0], within[1], 240)
    if len(shown.files) <= FEW_RANKS:
        return None
    cells = go.Heatmap(
        z=np.rint(100 * waiting_shares(job_of(run), shown)).astype(np.uint8),
        x=shown.edges / 1e6,
        y=job_of(run).rank[shown.files],
        zmin=0,
        zmax=100,
        colorscale=style.ramp(style.SERIES[1]),
        showscale=False,
        hovertemplate="rank %{y}: waiting %{z}% of the time<extra></extra>",
    )
    x, marks = time_axis(run, shown)
    y = {"title": "rank", "autorange": "reversed", "showgrid": False, "tickformat": "d"}
    guide = (
        "Colour is time waiting for a peer or a stage; a blank row among coloured ones is the rank that they "
        f"wait for. Choose up to {FEW_RANKS} ranks to see their lanes."
    )
    return Chart("When every rank waits", style.figure([cells], 440, x, y, shapes=marks["shapes"]), guide)
