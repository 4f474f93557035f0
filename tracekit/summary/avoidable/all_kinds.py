"""All of one file's avoidable work, together."""

from tracekit.model.activity import Activity
from tracekit.model.intervals import Intervals
from tracekit.summary.avoidable.attention import attention_rows
from tracekit.summary.avoidable.collectives import RedundantRows, redundant_collectives
from tracekit.summary.avoidable.precision import float64_rows, precision_rows
from tracekit.summary.avoidable.recomputation import recomputation_rows
from tracekit.summary.avoidable.rows import AvoidableRows, no_rows, summed
from tracekit.summary.avoidable.updates import update_rows
from tracekit.summary.cells import Account
from tracekit.summary.collectives import CollectiveRows


def avoidable_work(
    activity: Activity, account: Account, collectives: CollectiveRows, recomputing: Intervals
) -> tuple[AvoidableRows, RedundantRows]:
    """The avoidable time on the device and the host, and the collectives that a step could do without."""
    segments = account.segments
    redundant, serving_them = redundant_collectives(activity, segments, collectives)
    parts = [
        no_rows(activity),
        *serving_them,
        *recomputation_rows(activity, segments, recomputing),
        *attention_rows(activity),
        *precision_rows(activity, account.kernel_keys, account.work_key),
        float64_rows(account.attribution),
        *update_rows(activity),
    ]
    return summed(AvoidableRows.concat(parts), activity, account), redundant
