"""What communication costs, how much of it is hidden, and how fast it is."""

import numpy as np
import pandas as pd
import plotly.graph_objects as go

from tracekit.loaded import Loaded
from tracekit.report.figures import charts, style
from tracekit.report.figures.ledger import telling_ranks
from tracekit.report.figures.style import COLOURS, FEW_RANKS, Chart
from tracekit.report.waiting import waits_are_known
from tracekit.text import duration, size

_TRANSFER = COLOURS["comm_transfer"]
_HIDDEN = ("hidden under compute", style.faded(_TRANSFER))
_ABOUT_EQUAL = 1.02
_SYMBOLS = ("circle", "square", "diamond", "triangle-up", "x", "star", "cross")


def overlap_by_rank(run: Loaded) -> Chart | None:
    overlap = run.overlap()
    if not len(overlap):
        return None
    exposed = run.ledger().set_index("rank").filter(regex="comm_|bubble")
    hidden = overlap.groupby("rank")["hidden_us"].sum().reindex(exposed.index, fill_value=0)
    shown = telling_ranks(run)
    parts = [*charts.cause_parts(exposed.loc[shown], style.titles_for(run)), (*_HIDDEN, hidden[shown])]
    guide = (
        f"Per rank and step, {duration(exposed.sum(axis=1).mean())} is exposed and lengthens the step "
        f"(strong colours). Another {duration(hidden.mean())} is hidden under compute (faint)."
    )
    return Chart("Overlap by rank", charts.time_bars([f"rank {rank}" for rank in shown], parts), guide)


def overlap_by_module(run: Loaded) -> Chart | None:
    overlap = run.overlap()
    if not len(overlap):
        return None
    rows = overlap.groupby(["phase", "kind", "module"])[["hidden_us", "exposed_us", "unavoidable_us"]].sum()
    rows = (
        (rows / overlap["rank"].nunique()).sort_values(["exposed_us", "hidden_us"], ascending=False).head(12)
    )
    names = [" ".join(filter(None, [f"{phase}:", kind, module])) for phase, kind, module in rows.index]
    parts = [
        ("exposed", style.SERIES[1], rows["exposed_us"] - rows["unavoidable_us"]),
        ("cannot be overlapped", style.NEUTRAL, rows["unavoidable_us"]),
        (*_HIDDEN, rows["hidden_us"]),
    ]
    guide = (
        "These are means over the ranks, and include waits. "
        "The first all-gather and the last reduction of a pass have no compute to overlap with."
    )
    guide += _counted_twice(run, overlap["exposed_us"].sum() / overlap["rank"].nunique())
    return Chart("Overlap by phase and module", charts.time_bars(names, parts), guide)


def _counted_twice(run: Loaded, summed_us: float) -> str:
    """Explains a sum of the collectives' exposed times that exceeds the step's."""
    exposed_us = run.ledger().filter(regex="comm_|bubble").sum(axis=1).mean()
    if summed_us <= _ABOUT_EQUAL * exposed_us:
        return ""
    return (
        f" Collectives that run at once each count that time, so the exposed parts add up to "
        f"{duration(summed_us)}. The step loses only {duration(exposed_us)} to them."
    )


def collectives(run: Loaded) -> Chart | None:
    rows = run.communication()
    if not len(rows):
        return None
    sizes = [size(count) if np.isfinite(count) else "" for count in rows["size_bytes"].to_numpy(float)]
    names = [
        " ".join(filter(None, [kind, amount, dimension and f"over {dimension}"]))
        for kind, amount, dimension in zip(rows["kind"], sizes, rows["dimension"], strict=True)
    ]
    by_group = rows.groupby([pd.Series(names), "group"])[["duration_us", "wait_us", "transfer_us"]].sum()
    means = by_group.groupby(level=0).mean().nlargest(12, "duration_us")
    parts = [
        (style.titles_for(run)["comm_transfer"], _TRANSFER, means["transfer_us"]),
        ("wait for a peer or stage", COLOURS["comm_wait"], means["wait_us"]),
    ]
    guide = "This is the time per member, overlapped or not. Collectives that run at once each count it. "
    if waits_are_known(run):
        guide += "A faster network shortens only the transfer. A wait is caused by a late peer."
    else:
        guide += "Some peers are not recorded, so the traces cannot tell whether a faster network would help."
    return Chart("Collectives", charts.time_bars(means.index, parts), guide)


def bandwidth(run: Loaded) -> Chart | None:
    rows = run.communication()
    rows = rows[(rows["bus_gb_per_s"] > 0) & (rows["size_bytes"] > 0)]
    if not len(rows):
        return None
    traces = [
        go.Scatter(
            x=own["size_bytes"].to_numpy(float),
            y=own["bus_gb_per_s"].to_numpy(float),
            mode="markers",
            name=style.label(kind),
            marker={
                "size": 10,
                "color": style.SERIES[index % len(style.SERIES)],
                "symbol": _SYMBOLS[index % len(_SYMBOLS)],
            },
            hovertext=[
                f"{style.label(kind)}, {size(count)}: {speed:.3g} GB/s<br>group {style.label(name)}"
                for count, speed, name in zip(
                    own["size_bytes"], own["bus_gb_per_s"], own["group"], strict=True
                )
            ],
            hoverinfo="text",
            cliponaxis=False,
        )
        for index, (kind, own) in enumerate(rows.groupby("kind"))
    ]
    low, high = int(np.log2(rows["size_bytes"].min())) - 1, int(np.log2(rows["size_bytes"].max())) + 2
    ticks = [2**power for power in range(max(low, 0), high + 1, 1 + 2 * (high - low) // FEW_RANKS)]
    x = {
        "title": "size",
        "type": "log",
        "tickvals": ticks,
        "ticktext": [size(tick).replace(".0", "") for tick in ticks],
    }
    x["range"] = [low * np.log10(2), high * np.log10(2)]
    figure = style.figure(
        traces,
        320,
        x,
        {"title": "bus bandwidth, GB/s", "range": [0, 1.15 * rows["bus_gb_per_s"].max()]},
        showlegend=True,
    )
    guide = (
        "Each point is a group's median, timed from the last member's arrival to the last member's end. "
        "Small messages are bound by latency; a low point at a large size is a slow link."
    )
    return Chart("Bandwidth against size", figure, guide)
