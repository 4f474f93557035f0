"""Where the step goes: by rank, by step and by phase."""

import pandas as pd
import plotly.graph_objects as go

from tracekit.loaded import Loaded
from tracekit.report import overview
from tracekit.report.figures import charts, style
from tracekit.report.figures.style import FEW_RANKS, Chart
from tracekit.report.waiting import waited_for_text


def telling_ranks(run: Loaded, most: int = FEW_RANKS) -> list[int]:
    """All ranks; or, of more than `most`, the blamed ones and a spread from least to most waiting."""
    return [int(rank) for rank in overview.ledger_rows(run, most)["rank"] if rank != "mean"]


def suspect_rank(run: Loaded) -> int:
    """The rank to look at first: the one most to blame, else the one that waits least."""
    ledger = run.ledger().set_index("rank")
    fewest_first = sorted(run.findings()["ranks"], key=len)
    blamed = (rank for ranks in fewest_first for rank in ranks if rank in ledger.index)
    return int(next(blamed, ledger["comm_wait_us"].sort_values(kind="stable").index[0]))


def step_labels(steps: pd.DataFrame) -> "pd.Series[str]":
    """`12`; `2:12` where there are several windows; starred where left out."""
    window = steps["window"].astype(str) + ":" if steps["window"].nunique() > 1 else ""
    return window + steps["step"].astype(str) + steps["counted"].map({True: "", False: "*"})


def named_rows(run: Loaded) -> pd.DataFrame:
    """The ledger of the telling ranks, indexed by the name of each one's bar."""
    rows, count = overview.ledger_rows(run, FEW_RANKS), len(run.ledger())
    return rows.set_axis(
        [f"mean of {count:,}" if rank == "mean" else f"rank {rank}" for rank in rows["rank"]]
    )


def by_rank(run: Loaded) -> Chart:
    rows, count = named_rows(run), len(run.ledger())
    guide = "Each bar splits the mean step by cause. Communication under compute counts as compute."
    if "comm_wait_us" in rows:
        guide += f" {waited_for_text(run)}".rstrip()
    if count > FEW_RANKS:
        guide += " It shows the blamed ranks, and a sample of the others."
    return Chart(
        "Where the step goes",
        charts.time_bars(rows.index, charts.cause_parts(rows, style.titles_for(run))),
        guide,
    )


def all_ranks(run: Loaded) -> Chart | None:
    rows = run.ledger()
    if len(rows) <= FEW_RANKS:
        return None
    guide = "This is the same split for every rank. Look for spikes and blocks; drag to zoom in."
    return Chart(
        "All ranks", charts.across_ranks(rows["rank"], charts.cause_parts(rows, style.titles_for(run))), guide
    )


def by_step(run: Loaded) -> Chart:
    steps = run.steps().sort_values(["window", "step"], kind="stable")
    by = steps.filter(like="_us").groupby(step_labels(steps), sort=False)
    means, longest = by.mean(), by["duration_us"].max()
    unit, scale = style.time_unit(longest.max())
    traces = [
        go.Bar(
            y=us.to_numpy() / scale,
            name=title,
            marker=style.filled(colour),
            hovertext=[
                f"step {name}<br>{title}: {text}"
                for name, text in zip(us.index, style.durations(us), strict=True)
            ],
            hoverinfo="text",
        )
        for title, colour, us in charts.cause_parts(means, style.titles_for(run))
    ]
    text = style.durations(means["duration_us"])
    mode = "text" if len(means) <= 8 else "none"
    traces.append(
        go.Scatter(
            y=means["duration_us"].to_numpy() / scale,
            text=text,
            mode=mode,
            textposition="top center",
            showlegend=False,
            hoverinfo="skip",
        )
    )
    every = -(-len(means) // FEW_RANKS)
    margin = max(4 - len(means), 0) / 2 + 0.5
    x = {
        "title": "window:step" if steps["window"].nunique() > 1 else "step",
        "tickvals": list(range(0, len(means), every)),
        "ticktext": list(means.index[::every]),
        "range": [-margin, len(means) - 1 + margin],
        "showgrid": False,
    }
    y = {"title": unit, "range": [0, 1.12 * max(means["duration_us"].max(), 1e-3) / scale]}
    guide = "Each bar is one step, as a mean over the ranks."
    if not steps["counted"].all():
        guide += " Starred steps are left out of the statistics."
    return Chart("Step times", style.figure(traces, 320, x, y, barmode="stack", showlegend=True), guide)


def by_phase(run: Loaded) -> Chart | None:
    phases = run.phases()
    if not len(phases):
        return None
    rows = phases.filter(like="_us").groupby(phases["phase"], sort=False).sum() / phases["rank"].nunique()
    figure = charts.time_bars(rows.index, charts.cause_parts(rows, style.titles_for(run)))
    figure.update_layout(height=320)
    return Chart("Phases", figure, "This splits the mean step by the phase that launched the work.")
