"""Between the account and the graph: each of replay's labels lies in one cell."""

import numpy as np
import pandas as pd

from tracekit.job.account.cells import cells
from tracekit.job.recorded_cells import first_cell
from tracekit.model.arrays import pick
from tracekit.model.columns import Array
from tracekit.replay.simulate import Edit, Replay


def label_cells(replay: Replay) -> Array:
    """For each label, its row of `cells(job)`, or -1. Waits for peers have no label: replay produces them."""
    own = replay.labels.cell
    return np.where(own >= 0, first_cell(replay.job)[replay.graph.label_file] + own, -1)


def scaled_cells(replay: Replay, rows: pd.DataFrame, factor: float | Array = 0.0) -> Edit:
    """The edit that multiplies the time of some rows of `cells(job)`, by one factor or by one for each."""
    factors = np.ones(len(cells(replay.job)))
    factors[rows.index.to_numpy()] = factor
    return Edit(pick(factors, label_cells(replay), 1.0))
