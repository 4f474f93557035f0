"""All of one file's avoidable work, together."""

from tracekit.model.activity import Activity
from tracekit.model.columns import Array
from tracekit.model.intervals import Intervals
from tracekit.model.segments import Segments
from tracekit.summary.avoidable.attention import attention_rows
from tracekit.summary.avoidable.collectives import RedundantRows, redundant_collectives
from tracekit.summary.avoidable.precision import precision_rows
from tracekit.summary.avoidable.recomputation import recomputation_rows
from tracekit.summary.avoidable.rows import AvoidableRows, no_rows
from tracekit.summary.avoidable.updates import update_rows
from tracekit.summary.collectives import CollectiveRows
from tracekit.summary.device import KernelKeys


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
