"""All ranks on one clock."""

import numpy as np
import plotly.graph_objects as go

from tracekit.job.comm.waits import waits
from tracekit.loaded import Loaded, job_of, whole_critical_path
from tracekit.report.figures import style
from tracekit.report.figures.ledger import telling_ranks
from tracekit.report.figures.over_time import bars, hovers, time_axis, visible
from tracekit.report.figures.style import FEW_RANKS, Chart
from tracekit.tables.timeline.time_range import time_range
from tracekit.tables.timeline.timeline import critical_lane, waiting_shares
from tracekit.text import rank_list

Range = tuple[float, float] | tuple[None, None]  # microseconds on the common clock

_LANES = {"host": (-0.3, 0.2), "compute": (-0.04, 0.28), "communication": (0.25, 0.26)}  # middle, height
_PATH_LANE = (-0.85, 0.28)  # above the first rank
_PATH_MARK = (-0.45, 0.06)  # above the rank that the path runs on
_PATH_COLOUR = "#9B5DE5"
_BARS = 1200  # shared among the ranks, for each lane and state


def lanes(run: Loaded, within: Range = (None, None), draggable: bool = False) -> Chart:
    ranks = telling_ranks(run)
    shown = time_range(job_of(run), within[0], within[1], min(max(_BARS // len(ranks), 120), 800))
    rows = run.select(ranks=ranks).timeline(
        start_us=shown.start / 1000, end_us=shown.end / 1000, bins=shown.bins
    )
    path = critical_lane(whole_critical_path(run), shown)
    place = {rank: row for row, rank in enumerate(ranks)}
    rows, path = (visible(own, (shown.end - shown.start) / 1000) for own in (rows, path))
    traces = []
    for state, title in style.titles_for(run).items():
        colour = style.colour_of(state)
        own = rows[rows["state"] == state]
        on_path = path[path["state"] == state]
        if len(own):
            middle, height = _LANES[own["lane"].iloc[0]]
            y = own["rank"].map(place) + middle
            traces.append(bars(own, y, height, title, colour, hovers(own, title), legendgroup=state))
        if len(on_path):
            middle, height = _PATH_LANE
            top, hover = np.full(len(on_path), middle), hovers(on_path, title)
            traces.append(
                bars(on_path, top, height, title, colour, hover, legendgroup=state, showlegend=False)
            )
    if len(here := path[path["rank"].isin(place)]):
        middle, height = _PATH_MARK
        y, hover = here["rank"].map(place) + middle, ["on the critical path"] * len(here)
        traces.append(bars(here, y, height, "on the critical path", _PATH_COLOUR, hover))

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
    figure = style.figure(traces, height, x, y_axis, barmode="overlay", legend_tracegroupgap=0, **marks)
    figure.update_layout(dragmode="select" if draggable else "zoom", selectdirection="h")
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
    if (rows["pieces"] > 1).any():
        guide += " Pieces too short to see are packed into bars of their total length."
    count = len(run.ledger())
    title = "Host, compute and communication"
    if len(ranks) < count:
        title += f" on {len(ranks)} of {count:,} ranks"
    return Chart(title, figure, guide)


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
