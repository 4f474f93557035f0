"""The lines of the program that take the most of the step."""

from tracekit.loaded import Loaded, job_of, line_costs_of
from tracekit.report.figures import charts, style
from tracekit.report.figures.style import Chart

_MOST_LINES = 6
_SMALLEST_SHARE = 0.01


def costliest(run: Loaded) -> Chart | None:
    rows = line_costs_of(run)
    rows = rows[rows["share"] >= _SMALLEST_SHARE].head(_MOST_LINES)
    if not len(rows):
        return None
    names = [f"{row['file']}:{row['line']} in {row['function']}" for row in rows.to_dict("records")]
    figure = charts.time_bars(names, charts.cause_parts(rows, style.titles_for(run)), letters=60)
    ranks = job_of(run).shown_ranks
    whose = f"mean of {len(ranks):,} ranks" if len(ranks) > 1 else f"rank {min(ranks)}"
    guide = "Each bar is a line's own part of the mean step, by what the device did meanwhile."
    return Chart(f"The costliest lines, {whose}", figure, guide)
