"""Two runs, before and after."""

import numpy as np
import pandas as pd
import plotly.graph_objects as go

from tracekit.diff.comparison import Compared
from tracekit.loaded import Loaded
from tracekit.report.figures import charts, style
from tracekit.report.figures.style import COLOURS, TITLES, Chart
from tracekit.text import signed, told_apart

WHY_FINDINGS_DIFFER = (
    "A finding can name another time than its cause above. It counts the whole activity on the ranks that "
    "have it, also where the device was busy meanwhile, and leaves out the profiler's own cost. A cause "
    "counts only what lengthened the step, as a mean over all ranks."
)


def ledger_rows(comparison: Compared) -> pd.DataFrame:
    """The rows `before` and `after`, with the ledger's columns."""
    causes = comparison.table("causes")
    rows = causes.set_index(causes["cause"] + "_us")[["before_us", "after_us"]].T
    return rows.set_axis(["before", "after"])


def ledgers(comparison: Compared) -> Chart:
    rows = ledger_rows(comparison)
    figure = charts.time_bars(rows.index, charts.cause_parts(rows, TITLES))
    figure.update_layout(height=style.rows_height(len(rows) + 1))  # The legend may take two lines.
    return Chart(
        "Where the step goes", figure, "Each bar is the mean step of one run, averaged over its ranks."
    )


def changes(comparison: Compared, name: str) -> Chart | None:
    """One of the comparison's tables of times."""
    rows = comparison.table(name)
    rows = rows[rows["status"] != "same"].head(12)
    if not len(rows):
        return None
    keys = rows.iloc[:, : list(rows.columns).index("before_us")]
    names = [", ".join(filter(None, words)) for words in keys.to_numpy().tolist()]
    colours = [COLOURS[cause] for cause in names] if name == "causes" else [style.SERIES[1]] * len(names)
    names = [TITLES[cause] for cause in names] if name == "causes" else names
    change, noise = rows["change_us"].to_numpy(float), pd.to_numeric(rows["noise_us"]).to_numpy(float)
    unit, scale = style.time_unit(np.abs(change).max())
    columns = names, style.durations(rows["before_us"]), style.durations(rows["after_us"]), rows["status"]
    bars = go.Bar(
        x=change / scale,
        y=np.arange(len(rows)),
        orientation="h",
        marker_color=[
            style.faded(one, 0.3 if status == "noise" else 1)
            for one, status in zip(colours, rows["status"], strict=True)
        ],
        error_x={"array": noise / scale, "color": style.NEUTRAL, "thickness": 1},
        hovertext=[f"{style.label(a)}<br>from {b} to {c}: {d}" for a, b, c, d in zip(*columns, strict=True)],
        hoverinfo="text",
    )
    x = {"title": f"change, {unit} per step", "zeroline": True, "zerolinecolor": style.NEUTRAL}
    labels = [
        f"{text}  {signed(us)}" for text, us in zip(told_apart(names, 36), change.tolist(), strict=True)
    ]
    figure = style.figure([bars], style.rows_height(len(rows)), x, style.named_axis(labels))
    guide = (
        "A bar to the right means slower. Whiskers show the step-to-step noise; a faint bar lies within it."
    )
    return Chart(f"What changed: {name}", figure, guide)


def findings(comparison: Compared, before: Loaded, after: Loaded) -> list[tuple[str, str, str]]:
    """The status, title and evidence of the findings of both runs."""
    both = pd.concat([before.findings(), after.findings()])
    evidence = dict(zip(both["title"], both["evidence"], strict=True))
    rows = comparison.table("findings")[["status", "title"]].itertuples(index=False)
    return [(status, title.rstrip("."), evidence[title]) for status, title in rows]
