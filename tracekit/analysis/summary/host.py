"""One file's host time by owner and site."""

from dataclasses import dataclass

import numpy as np

from tracekit.analysis.summary.moments import Moments
from tracekit.analysis.summary.sites import NAMED_BY_OWN_SPAN
from tracekit.model.activity import Activity
from tracekit.model.arrays import group, sum_by
from tracekit.model.columns import Array, Columns


@dataclass
class HostRows(Columns):
    step: Array
    owner: Array
    site: Array
    operator: Array  # whether the site is an operator
    calls: Array
    host_ns: Array
    exposed_ns: Array


def host_rows(activity: Activity, moments: Moments, site_names: Array, site: Array) -> HostRows:
    calls, thread = activity.calls, activity.thread
    is_operator = np.zeros(len(site_names), bool)
    in_operator = (calls.outer_operator[thread.path] >= 0) & ~np.isin(thread.owner, NAMED_BY_OWN_SPAN)
    is_operator[site[in_operator]] = True

    length = moments.end - moments.start
    spent, exposed = moments.host_masks()
    outermost = calls.by_path("operator") & (calls.outer_operator[calls.paths.parent] < 0)
    begins = calls.start[: calls.training][outermost[calls.path[: calls.training]]]
    called = np.searchsorted(moments.start, begins[begins < moments.end[-1]])
    called = called[moments.host_step[called] >= 0]

    rows = np.concatenate([np.flatnonzero(spent), np.flatnonzero(exposed), called])
    step = np.concatenate([moments.host_step[spent], moments.step[exposed], moments.host_step[called]])
    owner, where = moments.owner[rows], site[moments.stretch[rows]]
    codes, first = group(step, owner, where)
    by_host, by_device, by_call = np.split(codes, np.cumsum([spent.sum(), exposed.sum()]))
    return HostRows(
        step[first],
        owner[first],
        site_names[where[first]],
        is_operator[where[first]],
        np.bincount(by_call, minlength=len(first)),
        sum_by(by_host, length[spent], len(first)),
        sum_by(by_device, length[exposed], len(first)),
    )
