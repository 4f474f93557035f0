"""What each share of an edge's time was spent on. A what-if is a factor for each label."""

import zlib
from dataclasses import dataclass

import numpy as np

from tracekit.model.activity import Activity
from tracekit.model.arrays import codes_of, distinct, group, strings
from tracekit.model.columns import Array, Columns
from tracekit.model.paths import CallPaths
from tracekit.model.segments import Segments
from tracekit.model.terms import Cause

_MIX = np.uint64(0x9E3779B97F4A7C15)  # 2**64 over the golden ratio, the usual multiplier for hashing


@dataclass
class Labels(Columns):
    step: Array  # -1 outside the steps, where nothing is ever changed
    cause: Array
    owner: Array  # -1 for device work
    phase: Array
    path: Array
    name: Array  # the kernel, or on the host the site
    operator: Array
    communicates: Array  # launched by, or spent in, a call that starts a collective
    unexplained: Array
    key: Array  # equal for the same work on any rank


@dataclass
class Vocabulary:
    """The names that one rank's labels use."""

    names: Array
    paths: CallPaths


class LabelMaker:
    def __init__(self, activity: Activity, sites: Array) -> None:
        calls = activity.calls
        used = distinct(np.concatenate([calls.paths.name, activity.work.name]), len(activity.names))
        self._own_id = np.full(len(activity.names) + 1, -1, np.int32)
        self._own_id[used] = np.arange(len(used))
        self._first_site = len(used)
        names = strings([*(activity.names[name] for name in used.tolist()), *map(str, sites)])
        paths = CallPaths(calls.paths.parent, self._own_id[calls.paths.name], calls.paths.levels)
        self.vocabulary = Vocabulary(names, paths)
        self._name_key = np.array(
            [*(zlib.crc32(name.encode(errors="replace")) for name in names), 0], np.uint64
        )
        self._path_key = np.zeros(len(paths), np.uint64)
        for level in paths.levels:
            self._path_key[level] = (
                self._path_key[paths.parent[level]] + self._name_key[paths.name[level]]
            ) * _MIX
        self._activity = activity
        self._made: list[Labels] = []

    def host(self, segments: Segments, site: Array, segment: Array) -> Array:
        """The label of each listed `segment`, with the cause and the owner that the ledger gives it."""
        thread = self._activity.thread
        place = codes_of(thread.phase, thread.path)[segments.piece]
        like, sample = group(segments.host_step, segments.host_cause, segments.owner, place, site)
        like = like[segment]
        used = distinct(like, len(sample))
        chosen = sample[used]
        piece = segments.piece[chosen]
        label = np.empty(len(sample), np.int32)
        label[used] = self._add(
            step=segments.host_step[chosen],
            cause=segments.host_cause[chosen],
            owner=segments.owner[chosen],
            phase=thread.phase[piece],
            path=thread.path[piece],
            name=self._first_site + site[chosen],
            each=True,
        )
        return np.asarray(label[like])

    def work(self, rows: Array, cause: Array, each: bool = False) -> Array:
        """With `each`, every row gets a label of its own."""
        activity = self._activity
        return self._add(
            step=activity.work_step[rows],
            cause=cause,
            owner=np.full(len(rows), -1),
            phase=activity.work_phase[rows],
            path=activity.work_path[rows],
            name=self._own_id[activity.work.name[rows]],
            each=each,
        )

    def delay(self, step: Array, *, unexplained: bool) -> Array:
        none, empty_path = np.full(len(step), -1), np.zeros(len(step), int)
        cause = np.full(len(step), Cause.DEVICE_GAP)
        return self._add(
            step=step,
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
        key = (self._path_key[path] + self._name_key[name]) * _MIX + np.uint64(unexplained)
        self._made.append(
            Labels(
                step=columns["step"][first].astype(np.int32),
                cause=columns["cause"][first].astype(np.int8),
                owner=columns["owner"][first].astype(np.int8),
                phase=columns["phase"][first].astype(np.int8),
                path=path.astype(np.int32),
                name=name.astype(np.int32),
                operator=self._own_id[calls.operator[path]],
                communicates=calls.communicates[path],
                unexplained=np.full(len(first), unexplained),
                key=key.view(np.int64),
            )
        )
        return codes + made_before
