"""What each share of an edge's time was spent on. A what-if is a factor for each label.

A label is a part of one cell of the account, which gives it its line and module. It adds the call path.
"""

from dataclasses import dataclass

import numpy as np

from tracekit.model.activity import Activity
from tracekit.model.arrays import distinct, group, starts_of_runs, strings
from tracekit.model.columns import Array, Columns
from tracekit.model.intervals import Intervals
from tracekit.model.paths import CallPaths
from tracekit.model.segments import CAUSE_OF_WORK
from tracekit.model.terms import Cause
from tracekit.summary.cells import Account


class Labels(Columns):
    step: Array  # -1 outside the steps, where nothing is ever changed
    cell: Array  # among its own file's cells, or -1
    cause: Array
    owner: Array  # -1 for device work
    phase: Array
    path: Array
    name: Array  # the kernel, or on the host the site
    operator: Array
    communicates: Array  # launched by, or spent in, a call that starts a collective
    unexplained: Array


class HostLabels(Intervals):
    label: Array


@dataclass
class Vocabulary:
    """The names that one rank's labels use."""

    names: Array
    paths: CallPaths


class LabelMaker:
    def __init__(self, activity: Activity, account: Account) -> None:
        calls, sites = activity.calls, account.sites.distinct
        used = distinct(np.concatenate([calls.paths.name, activity.work.name]), len(activity.names))
        self._own_id = np.full(len(activity.names) + 1, -1, np.int32)
        self._own_id[used] = np.arange(len(used))
        self._first_site = len(used)
        names = strings([*(activity.names[name] for name in used.tolist()), *map(str, sites)])
        paths = CallPaths(calls.paths.parent, self._own_id[calls.paths.name], calls.paths.levels)
        self.vocabulary = Vocabulary(names, paths)
        self._activity, self._account = activity, account
        self._made: list[Labels] = []

    def host(self) -> HostLabels:
        """The training thread's time, with the cause and the owner that the account gives it."""
        thread, account = self._activity.thread, self._account
        segments, site = account.segments, account.sites.code
        like, sample = group(account.host_entry, thread.path[segments.piece])
        piece = segments.piece[sample]
        label = self._add(
            step=segments.host_step[sample],
            cell=account.cell_of_entry[account.host_entry[sample]],
            cause=segments.host_cause[sample],
            owner=segments.owner[sample],
            phase=thread.phase[piece],
            path=thread.path[piece],
            name=self._first_site + site[sample],
            each=True,
        )
        first = np.flatnonzero(starts_of_runs(like))  # Most segments end for the device's sake.
        start = segments.start[first]
        return HostLabels(start, np.append(start[1:], segments.end[-1]), label.astype(np.int32)[like[first]])

    def work(self, rows: Array, each: bool = False) -> Array:
        """With `each`, every row gets a label of its own."""
        activity = self._activity
        return self._add(
            step=activity.work_step[rows],
            cell=self._account.work_cell[rows],
            cause=CAUSE_OF_WORK[activity.work.kind[rows]],
            owner=np.full(len(rows), -1),
            phase=activity.work_phase[rows],
            path=activity.work_path[rows],
            name=self._own_id[activity.work.name[rows]],
            each=each,
        )

    def delay(self, step: Array, cell: Array, *, unexplained: bool) -> Array:
        none, empty_path = np.full(len(step), -1), np.zeros(len(step), int)
        cause = np.full(len(step), Cause.DEVICE_GAP)
        return self._add(
            step=step,
            cell=cell,
            cause=cause,
            owner=none,
            phase=none,
            path=empty_path,
            name=none,
            unexplained=unexplained,
        )

    def labels(self) -> Labels:
        return Labels.concat(self._made)

    def _add(self, *, each: bool = False, unexplained: bool = False, **columns: Array) -> Array:
        """Makes a label for each distinct row of the columns, and returns the label of every row."""
        if each:
            codes = first = np.arange(len(columns["step"]))
        else:
            codes, first = group(*columns.values())
        calls, made_before = self._activity.calls, sum(map(len, self._made))
        path, name = columns["path"][first], columns["name"][first]
        self._made.append(
            Labels(
                step=columns["step"][first].astype(np.int32),
                cell=columns["cell"][first].astype(np.int32),
                cause=columns["cause"][first].astype(np.int8),
                owner=columns["owner"][first].astype(np.int8),
                phase=columns["phase"][first].astype(np.int8),
                path=path.astype(np.int32),
                name=name.astype(np.int32),
                operator=self._own_id[calls.operator[path]],
                communicates=calls.communicates[path],
                unexplained=np.full(len(first), unexplained),
            )
        )
        return codes + made_before
