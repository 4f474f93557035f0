"""One file's ledger, as far as it can be told without its peers."""

from dataclasses import dataclass

import numpy as np

from tracekit.analysis.summary.moments import Moments
from tracekit.model.arrays import group, sum_by
from tracekit.model.columns import Array, Columns
from tracekit.model.intervals import Intervals
from tracekit.model.terms import Cause


@dataclass
class LedgerRows(Columns):
    step: Array
    phase: Array
    cause: Array
    time_ns: Array


@dataclass
class ExposedRows(Intervals):
    """Exposed communication, to be told apart into transfer, wait and bubble once the peers are known."""

    step: Array
    phase: Array


def ledger_rows(pieces: Moments) -> tuple[LedgerRows, ExposedRows]:
    communicates = pieces.cause == Cause.COMM_TRANSFER
    own = np.flatnonzero((pieces.step >= 0) & ~communicates)
    step, phase, cause = pieces.step[own], pieces.phase[own], pieces.cause[own]
    codes, first = group(step, phase, cause)
    time = sum_by(codes, pieces.end[own] - pieces.start[own], len(first))

    exposed = ExposedRows(pieces.start, pieces.end, pieces.step, pieces.phase)
    exposed = exposed.take(np.flatnonzero((pieces.step >= 0) & communicates))
    return LedgerRows(step[first], phase[first], cause[first], time), exposed.merged(
        exposed.step, exposed.phase
    )
