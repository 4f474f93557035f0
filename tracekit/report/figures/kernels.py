"""Which kernels take the time, and how each varies across the ranks."""

import zlib

import pandas as pd
import plotly.graph_objects as go

from tracekit.loaded import Loaded, job_of
from tracekit.model.terms import Mode
from tracekit.model.vocabulary.kernel_names import is_copy
from tracekit.report.figures import charts, style
from tracekit.report.figures.style import COLOURS, FEW_RANKS, TITLES, Chart
from tracekit.text import printable, shorten


def matching(run: Loaded, search: str = "") -> pd.DataFrame:
    """The rows of the table `kernels` whose name, operator or class holds every word of the search."""
    rows = run.kernels()
    text = rows["full_name"].str.cat(rows[["name", "operator", "class"]], sep=" ")
    for word in search.split():
        text = text[text.str.contains(word, case=False, regex=False)]
    return rows.loc[text.index]


def without_gloo(run: Loaded, rows: pd.DataFrame) -> pd.DataFrame:
    """gloo's operations wait side by side, so their sum can be many times the step. Keeps them if alone."""
    others = rows[rows["class"] != "communication"]
    return others if job_of(run).mode == Mode.CPU and len(others) else rows


def keys(run: Loaded) -> list[str]:
    """For each row of the table `kernels`, a name that stays the same under any filter."""
    rows = run.kernels()
    identities = rows["full_name"].str.cat(rows[["operator", "class"]], sep="\n")
    return [
        f"{shorten(printable(name), 60)}~{zlib.crc32(identity.encode(errors='replace')):08x}"
        for name, identity in zip(rows["name"], identities, strict=True)
    ]


def most_uneven(run: Loaded) -> int | None:
    """The row of the table `kernels` in which a rank loses most to its peers, if over 1% of a step."""
    rows, worst = run.kernels(), run.kernels_by_rank().head(1)
    if not len(worst) or worst["excess_us"].iloc[0] < 0.01 * run.typical_step_us:
        return None
    same = rows.index[_same(rows, worst.iloc[0])]
    return int(same[0]) if len(same) else None


def _same(rows: pd.DataFrame, kernel: "pd.Series[str]") -> "pd.Series[bool]":
    return (rows["full_name"] == kernel["full_name"]) & (rows["operator"] == kernel["operator"])


def top(run: Loaded, search: str = "") -> Chart | None:
    rows = without_gloo(run, matching(run, search))
    if not len(rows):
        return None
    kind = rows["class"].where(rows["class"] == "communication", "compute")
    kind = kind.mask(rows["name"].map(is_copy), "memory")
    us = rows["per_step_us"].groupby([rows["name"], kind]).sum().unstack(fill_value=0)
    us = us.loc[us.sum(axis=1).nlargest(12).index]
    kinds = [
        ("compute", "compute", COLOURS["compute"]),
        ("communication", "communication, waits included", style.NEUTRAL),
        ("memory", TITLES["memory"], COLOURS["memory"]),
    ]
    figure = charts.time_bars(
        us.index, [(title, colour, us[kind]) for kind, title, colour in kinds if kind in us]
    )
    guide = (
        "This is the mean time per rank, whether it is overlapped or not. "
        "In a CPU run, the self time of each operator takes the place of a kernel, and gloo is left out."
    )
    return Chart("Top kernels", figure, guide)


def spread(run: Loaded, row: int) -> Chart:
    """The durations of one row of the table `kernels`, rank by rank."""
    kernel, by_rank = run.kernels().iloc[row], run.kernels_by_rank()
    ranks = by_rank[_same(by_rank, kernel)].sort_values("mean_us")["rank"].tolist()
    guide = "The thick line reaches the 95th percentile; the thin one spans all calls."
    if len(ranks) > FEW_RANKS:
        guide += f" Of {len(ranks):,} ranks, the slowest four, the median and the fastest are shown."
        ranks = [ranks[0], ranks[len(ranks) // 2], *ranks[-4:]]
    ranks = sorted(ranks)
    tables = (run.select(ranks=[rank]).kernels() for rank in ranks)
    rows = pd.concat([table[_same(table, kernel)].head(1) for table in tables])
    unit, scale = style.time_unit(rows["max_us"].max())
    low, middle, high, most = (rows[f"{name}_us"].to_numpy(float) for name in ("min", "median", "p95", "max"))
    y, colour = list(range(len(ranks))), style.NEUTRAL
    hover = [
        f"rank {rank}, {count:,} calls: median {b}<br>shortest {a}, 95th percentile {c}, longest {d}"
        for rank, count, a, b, c, d in zip(
            ranks, rows["count"], *map(style.durations, (low, middle, high, most)), strict=True
        )
    ]
    bar = {"y": y, "orientation": "h", "marker_color": colour, "hovertext": hover, "hoverinfo": "text"}
    traces = [
        go.Bar(base=low / scale, x=(most - low) / scale, width=0.08, **bar),
        go.Bar(base=middle / scale, x=(high - middle) / scale, width=0.4, **bar),
        go.Scatter(
            x=middle / scale,
            y=y,
            mode="markers",
            marker={"size": 10, "color": style.SERIES[1]},
            hovertext=hover,
            hoverinfo="text",
        ),
    ]
    x = {"title": f"{unit} per call", "range": [0, 1.05 * max(most.max(), 1e-3) / scale]}
    y_axis = style.named_axis([f"rank {rank}" for rank in ranks])
    figure = style.figure(
        traces, style.rows_height(len(ranks)) - 30, x, y_axis, barmode="overlay", showlegend=False
    )
    return Chart(f"`{shorten(kernel['name'], 60)}`, rank by rank", figure, f"The dot is the median. {guide}")


def all_ranks(run: Loaded, row: int) -> Chart | None:
    rows = run.kernels_by_rank()
    rows = rows[_same(rows, run.kernels().iloc[row])].sort_values("rank")
    if len(rows) <= FEW_RANKS:
        return None
    figure = charts.across_ranks(rows["rank"], [("mean duration", style.NEUTRAL, rows["mean_us"])])
    figure.update_traces(line_width=1)
    return Chart("Its mean duration on every rank", figure, "A spike is a slow device or an unusual input.")
