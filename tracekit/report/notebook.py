"""A run or a comparison as a notebook shows it: the verdict, and where the step goes.

The chart is plain HTML, so it needs no script or network, and survives in a saved notebook.
"""

import pandas as pd

from tracekit.diff.comparison import Compared
from tracekit.loaded import Loaded
from tracekit.report import overview, whole_run
from tracekit.report.figures import charts, compare, ledger, style
from tracekit.report.rendering import rendered


def run_html(run: Loaded) -> str:
    rows, titles = pd.DataFrame(), style.TITLES
    if whole_run.rests_on_traces(run):
        overview.check_chosen(run)
        rows, titles = ledger.named_rows(run), style.titles_for(run)
    return _html(whole_run.verdict(run), run.warnings()["message"].tolist(), rows, titles)


def comparison_html(comparison: Compared) -> str:
    return _html(comparison.verdict, comparison.notes, compare.ledger_rows(comparison), style.TITLES)


def _html(verdict: str, warnings: list[str], rows: pd.DataFrame, titles: dict[str, str]) -> str:
    """`rows` has the ledger's columns, and the name of each bar as its index."""
    parts = charts.cause_parts(rows, titles)
    totals = {name: sum(us[name] for _, _, us in parts) for name in rows.index}
    return rendered(
        "notebook.html.j2",
        verdict=verdict,
        warnings=warnings,
        parts=parts,
        totals=totals,
        longest=max([1e-3, *totals.values()]),
    )
