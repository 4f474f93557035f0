"""Divides a part of the account into spots: the pieces that a reader would fix one at a time."""

from collections.abc import Iterator
from itertools import takewhile

import numpy as np
import pandas as pd

from tracekit.findings.candidate import Candidate
from tracekit.job.account.cells import cells as all_cells
from tracekit.job.account.places import is_layer, line_places
from tracekit.job.counted_steps import mean_step_ns, weights
from tracekit.job.job import Job
from tracekit.model.arrays import codes_of, group, max_by, pick
from tracekit.model.columns import Array
from tracekit.model.frames import key_codes

# Of the step. The largest spots of the healthy jobs in benchmarks/mistakes.py stay below it.
LARGE_SHARE = 0.12
# A line that calls a model runs layers among dozens of operators; a formula or a loop's body runs a few.
_MOST_OPERATORS_IN_LINE = 8


def whole_account(job: Job) -> pd.DataFrame:
    """All cells as a part of the account, with `side_work`, and a code for their `place` and their `spot`.

    A spot is a place in the user's code as a whole. Where that `calls_model`, it is one operator there.
    """
    cells, places = all_cells(job), line_places(job)
    line, first = group(key_codes(cells["line"].array))
    row = places.index.get_indexer(pd.Index(cells["line"].to_numpy()[first]))
    place = pick(pd.factorize(places["place"])[0], row, -1)[line] + 1
    side_work = pick(places["side_work"].to_numpy(bool), row, False)[line]

    operator = key_codes(cells["operator"].array)
    pairs = group(line, operator)[1]
    operator_count = np.bincount(line[pairs], cells["operator"].to_numpy()[pairs] != "")[line]
    has_layers = np.bincount(line, is_layer(cells))[line] > 0
    is_whole = side_work | ((place > 0) & ~(has_layers & (operator_count > _MOST_OPERATORS_IN_LINE)))
    spot = codes_of(place, np.where(is_whole, -1, operator))
    return cells.assign(share=1.0, side_work=side_work, place=place, spot=spot, calls_model=~is_whole)


def largest_first(job: Job, cells: pd.DataFrame, spot: Array) -> Iterator[Candidate]:
    """The cells of each code in `spot`, in the order of their time on the rank where it is longest."""
    net_ns = (cells["time_ns"] - cells["profiler_ns"]) * weights(job, cells["step_index"])
    on_rank, first = group(spot, cells["rank"].to_numpy())
    rank_ns = np.bincount(on_rank, net_ns, len(first)).astype(np.int64)
    worst_ns = max_by(spot[first], rank_ns, spot.max(initial=-1) + 1)
    for code in np.argsort(-worst_ns, kind="stable")[: (worst_ns > 0).sum()]:
        yield Candidate(job, cells[spot == code])


def large_spots(job: Job, cells: pd.DataFrame, key: str = "spot") -> list[Candidate]:
    return list(takewhile(is_large, largest_first(job, cells, cells[key].to_numpy())))


def is_large(spot: Candidate) -> bool:
    return spot.exceeds_noise and spot.worst_ns >= LARGE_SHARE * mean_step_ns(spot.job)
