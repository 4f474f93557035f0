"""One file's host time by owner, site and line."""

from dataclasses import dataclass

import numpy as np

from tracekit.model.activity import Activity
from tracekit.model.arrays import count_before, first_rows, group, previous, sum_by
from tracekit.model.columns import Array, Columns
from tracekit.model.segments import Segments
from tracekit.model.site_names import SegmentSites
from tracekit.model.sites import SiteKind
from tracekit.model.terms import Owner
from tracekit.summary.profiler_cost import ProfilerCost, cost_until

# The Python from one operator to the next, through a module's call and its hooks, takes tens of microseconds.
_LONGEST_GLUE_NS = 300_000


@dataclass
class HostRows(Columns):
    step: Array
    owner: Array
    site: Array  # of Sites
    line: Array  # the Site of the user's code that was running, or NO_SITE
    operator: Array  # whether the site is an operator
    calls: Array  # of outermost operators
    host_ns: Array  # in the host's step
    exposed_ns: Array  # in the device's step
    profiler_ns: Array  # the profiler's own part of `host_ns`
    stall_ns: Array  # the part of `host_ns` in Python that ran for long without calling an operator


def host_rows(activity: Activity, segments: Segments, sites: SegmentSites, cost: ProfilerCost) -> HostRows:
    # Like segments are summed first, which leaves thousands of rows out of a million.
    line, is_spent, is_exposed = (
        activity.user_code.line_at(segments.start),
        segments.host_time,
        segments.exposed,
    )
    like, sample = group(
        segments.host_step, segments.step, segments.owner, sites.code, line, is_spent, is_exposed
    )
    spent, exposed = np.flatnonzero(is_spent[sample]), np.flatnonzero(is_exposed[sample])
    calls = like[_operator_calls(activity, segments)]
    called = calls[first_rows(calls)]

    # The three kinds are grouped together, so that they share their rows.
    segment = sample[np.concatenate([spent, exposed, called])]
    in_exposed = slice(len(spent), len(spent) + len(exposed))
    step = segments.host_step[segment]
    step[in_exposed] = segments.step[segment[in_exposed]]
    owner, site, line = segments.owner[segment], sites.code[segment], line[segment]
    row, first = group(step, owner, site, line)
    spent_row, exposed_row, called_row = np.split(row, [in_exposed.start, in_exposed.stop])

    def while_spent(by_segment: Array) -> Array:
        return sum_by(spent_row, sum_by(like, by_segment, len(sample))[spent], len(first))

    is_operator = np.array([one.kind == SiteKind.OPERATOR for one in sites.distinct], bool)
    length = sum_by(like, segments.length, len(sample))
    host_ns = sum_by(spent_row, length[spent], len(first))
    return HostRows(
        step=step[first],
        owner=owner[first],
        site=sites.distinct[site[first]],
        line=activity.user_code.site_of(line[first]),
        operator=is_operator[site[first]],
        calls=sum_by(called_row, np.bincount(calls, minlength=len(sample))[called], len(first)),
        host_ns=host_ns,
        exposed_ns=sum_by(exposed_row, length[exposed], len(first)),
        profiler_ns=np.minimum(while_spent(_profiler_ns(activity, segments, cost)), host_ns),
        stall_ns=while_spent(segments.length * _is_python_stall(activity)[segments.piece]),
    )


def _profiler_ns(activity: Activity, segments: Segments, cost: ProfilerCost) -> Array:
    """By segment. An event's cost lies just before it begins; what does not fit there lies inside it."""
    due_ns = np.diff(cost_until(activity, cost, segments.end), prepend=0)
    fitting_ns = np.minimum(due_ns, segments.length)
    return np.asarray(fitting_ns + previous(due_ns - fitting_ns))


def _is_python_stall(activity: Activity) -> Array:
    """For each piece of the training thread's time, whether it is Python that is more than glue."""
    thread = activity.thread
    return np.asarray((thread.owner == Owner.PYTHON) & (thread.end - thread.start > _LONGEST_GLUE_NS))


def _operator_calls(activity: Activity, segments: Segments) -> Array:
    """The segment with which each outermost operator begins, within the steps."""
    calls = activity.calls
    is_outermost = calls.by_path("operator") & (calls.outer_operator[calls.paths.parent] < 0)
    start = calls.start[: calls.training].compress(is_outermost[calls.path[: calls.training]])
    segment = count_before(segments.start, start[start < segments.end[-1]])
    return np.asarray(segment[segments.host_step[segment] >= 0])
