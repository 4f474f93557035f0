"""A run's costs by line, which join its account with its memory."""

import pandas as pd

from tracekit.loaded.selection import Selection
from tracekit.tables.code.lines import line_costs


def line_costs_of(run: Selection) -> pd.DataFrame:
    """The table `lines`, with the checksum of each line's text."""
    job = run._job
    return job.remembered(f"lines of {job.shown_ranks}", lambda: line_costs(job, run._sources.each))
