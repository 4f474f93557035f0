"""One file's ledger, as far as it can be told without its peers."""

from dataclasses import dataclass

from tracekit.model.arrays import group, sum_by
from tracekit.model.columns import Array, Columns
from tracekit.model.intervals import Intervals
from tracekit.model.segments import Segments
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


def ledger_rows(segments: Segments) -> tuple[LedgerRows, ExposedRows]:
    codes, first = group(segments.step, segments.phase, segments.cause)
    time_ns = sum_by(codes, segments.length, len(first))
    rows = LedgerRows(segments.step[first], segments.phase[first], segments.cause[first], time_ns)

    exposed = ExposedRows(segments.start, segments.end, segments.step, segments.phase)
    exposed = exposed.take((segments.step >= 0) & (segments.cause == Cause.COMM_TRANSFER))
    own = rows.take((rows.step >= 0) & (rows.cause != Cause.COMM_TRANSFER))
    return own, exposed.merged(exposed.step, exposed.phase)
