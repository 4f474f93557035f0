"""All of one file's avoidable work, together."""

from tracekit.analysis.summary.avoidable.attention import attention_rows
from tracekit.analysis.summary.avoidable.collectives import RedundantRows, redundant_collectives
from tracekit.analysis.summary.avoidable.precision import precision_rows
from tracekit.analysis.summary.avoidable.recomputation import recomputation_rows
from tracekit.analysis.summary.avoidable.rows import AvoidableRows, no_rows
from tracekit.analysis.summary.avoidable.updates import update_rows
from tracekit.analysis.summary.collectives import CollectiveRows
from tracekit.analysis.summary.device import KernelKeys
from tracekit.model.activity import Activity
from tracekit.model.columns import Array
from tracekit.model.intervals import Intervals
from tracekit.model.segments import Segments


def avoidable_work(
    activity: Activity,
    segments: Segments,
    collectives: CollectiveRows,
    keys: KernelKeys,
    key: Array,
    recomputing: Intervals,
) -> tuple[AvoidableRows, RedundantRows]:
    """The avoidable time on the device and the host, and the collectives that a step could do without."""
    redundant, serving_them = redundant_collectives(activity, segments, collectives)
    parts = [
        no_rows(activity),
        *serving_them,
        *recomputation_rows(activity, segments, recomputing),
        *attention_rows(activity),
        *precision_rows(activity, keys, key),
        *update_rows(activity),
    ]
    return AvoidableRows.concat(parts), redundant
