"""Useful against needless work."""

import pandas as pd

from tracekit.loaded import Loaded, job_of
from tracekit.report.figures import charts, style
from tracekit.report.figures.style import COLOURS, Chart
from tracekit.report.needless import useful_split

_SMALLEST_SHARE = 0.002  # of the step; less would be in the legend, but not to be seen
_KINDS = {
    "unused_compute": ("unused results", style.SERIES[1]),
    "repeated_compute": ("repeats", style.SERIES[3]),
    "padding": ("padding", style.SERIES[4]),
}


def split(run: Loaded) -> Chart | None:
    found = useful_split(job_of(run))
    if found is None:
        return None
    rest_ns = max(found.step_ns - found.useful_ns - sum(found.needless_ns.values()), 0)
    parts = [
        ("trains the model, at most", COLOURS["compute"], found.useful_ns),
        *(
            (*_KINDS[kind], ns)
            for kind, ns in found.needless_ns.items()
            if ns >= _SMALLEST_SHARE * found.step_ns
        ),
        ("waits, overhead and side work", style.NEUTRAL, rest_ns),
    ]
    figure = charts.time_bars(
        ["step"], [(title, colour, pd.Series([ns / 1000])) for title, colour, ns in parts]
    )
    guide = (
        "The inspected steps show what nothing reads, what is computed again, and what is padding. This "
        "counts all padding, as packing would remove it. What trains the model may still be done wastefully."
    )
    return Chart("Useful against needless work", figure.update_layout(height=130), guide)
