"""The chain of work, through all ranks, that sets the length of the steps."""

import numpy as np
import pandas as pd

from tracekit.job.counted_steps import job_steps
from tracekit.model.arrays import group, marked, strings
from tracekit.model.columns import NEVER, Array
from tracekit.model.intervals import union
from tracekit.model.table import Table
from tracekit.model.terms import Cause, Owner
from tracekit.model.vocabulary.kernel_names import short_name
from tracekit.replay.simulate import Outcome, Replay

_NEEDS = "Replay needs the device's events, and they are missing."
_CAUSE = "A cause of the ledger. Waits and bubbles never appear: the path follows what was waited for."
_ROUNDING = 1e-4  # of the step; a path that falls short by no more than this spans the step
CRITICAL_PATH = Table(
    "critical_path",
    "The critical path of the counted steps, as means per step.",
    {
        "rank": "The rank that the path runs on.",
        "cause": _CAUSE,
        "owner": "For host time, its owner.",
        "operator": "The operator that launched the kernel, or that the host was in.",
        "name": "The kernel; for host time, the site.",
        "time_us": "Time on the path per step.",
        "share": "Its share of the step.",
        "unexplained": "Whether it is a recorded delay that was played back, not simulated.",
    },
    _NEEDS,
)
CRITICAL_SEGMENTS = Table(
    "critical_segments",
    "The critical path in order of time, from each window's first step to its last counted one.",
    {
        "window": "The profiling window.",
        "rank": "The rank that the path runs on.",
        "start_us": "Start, on the window's common clock.",
        "end_us": "End.",
        "cause": f"What most of it is. {_CAUSE}",
    },
    _NEEDS,
)


def _leading_steps(replay: Replay, outcome: Outcome) -> pd.DataFrame:
    """The steps, as replayed, of the file in each window whose last counted step ends last."""
    steps, node = job_steps(replay.job), replay.graph.step_start
    steps = steps[["file", "window", "counted"]].assign(
        start=outcome.time[node], end=outcome.time[node + 1], node=node + 1
    )
    last = steps[steps["counted"]].sort_values("end", kind="stable").drop_duplicates("window", keep="last")
    steps = steps[steps["file"].isin(last["file"])]
    return steps[steps["node"] <= steps["file"].map(last.set_index("file")["node"])]


def _path_edges(outcome: Outcome, ends: Array) -> Array:
    """The edges that set the times of the nodes `ends`, all the way back to the start."""
    edges, time = outcome.graph.edges, outcome.time
    tight = np.flatnonzero(time[edges.source] + outcome.weight == time[edges.target])
    # In a tie the device wins, because work that starts during its launch call counts as issued just then.
    source = edges.source[tight]
    tight = tight[np.lexsort((source, time[source], outcome.graph.launched_at[source] != source))]
    into = np.full(len(time), -1, np.int32)  # of each node: the edge that set its time
    into[edges.target[tight]] = tight
    # Pointer doubling: after k rounds the 2**k nodes before each end are known.
    jump = np.where(into >= 0, edges.source[into], np.arange(len(time), dtype=np.int32))
    on_path = np.zeros(len(time), bool)
    on_path[ends] = True
    while not on_path[reached := jump[on_path]].all():
        on_path[reached] = True
        jump = jump[jump]
    return np.asarray(into[on_path & (into >= 0)])


def _path_parts(outcome: Outcome, steps: pd.DataFrame) -> tuple[Array, Array, Array]:
    """The edge, label and time of every part on the path."""
    last_nodes = steps.groupby("window")["node"].max().to_numpy()
    on_path = marked(_path_edges(outcome, last_nodes), len(outcome.weight))
    parts = outcome.graph.parts.take(on_path[outcome.graph.parts.edge])
    factor = np.where(parts.time_ns > 0, outcome.factor[parts.label], 1)
    return parts.edge, parts.label, parts.time_ns * factor


def _label_times(replay: Replay, outcome: Outcome, steps: pd.DataFrame) -> Array:
    """Each label's time on the path, per counted step."""
    graph = outcome.graph
    edge, label, time = _path_parts(outcome, steps)
    edge_start, edge_end = outcome.time[graph.edges.source[edge]], outcome.time[graph.edges.target[edge]]
    window = replay.job.window[graph.label_file[label]]
    counted = steps[steps["counted"]]
    for number, own in counted.groupby("window"):
        counted_time = union(own["start"].to_numpy(), own["end"].to_numpy())
        in_window = window == number
        start, end = edge_start[in_window], edge_end[in_window]
        counted_share = counted_time.covered(start, end) / np.maximum(end - start, 1)
        time[in_window] *= np.where(end > start, counted_share, counted_time.contains(start))
    return np.bincount(label, weights=time, minlength=len(replay.labels)) / len(counted)


def _spelled(replay: Replay, ids: Array, *, file: Array, on_device: Array) -> Array:
    """The name for each id in its file's vocabulary. Kernels get their short names."""
    codes, first = group(file, ids)
    names = []
    for row in first:
        name = replay.graph.vocabularies[file[row]].names[ids[row]] if ids[row] >= 0 else ""
        names.append(short_name(name) if on_device[row] else name)
    return np.asarray(strings(names)[codes])


def critical_path(replay: Replay, outcome: Outcome) -> pd.DataFrame:
    job = replay.job
    steps = _leading_steps(replay, outcome)
    label_ns = _label_times(replay, outcome, steps)
    used = np.flatnonzero(label_ns)
    labels, file = replay.labels.take(used), replay.graph.label_file[used]
    on_device = labels.owner < 0
    rows = pd.DataFrame(
        {
            "rank": job.rank[file],
            "cause": Cause.spell(labels.cause),
            "owner": Owner.spell(np.where(labels.cause == Cause.COMPUTE, -1, labels.owner)),
            "operator": _spelled(replay, labels.operator, file=file, on_device=on_device),
            "name": _spelled(replay, labels.name, file=file, on_device=on_device),
            "unexplained": labels.unexplained,
            "time_ns": label_ns[used],
        }
    )
    counted = steps[steps["counted"]]
    step_ns = (counted["end"] - counted["start"]).mean()
    missing_ns = step_ns - label_ns.sum()
    if missing_ns > _ROUNDING * step_ns:  # the path begins on a rank whose trace begins late
        rank = job.rank[counted["file"].iloc[0]]
        rows.loc[len(rows)] = [rank, Cause.UNRECORDED.word, "", "", "before the recording", True, missing_ns]
    rows = rows.groupby(list(rows.columns.drop("time_ns")), sort=False)["time_ns"].sum().reset_index()
    rows["share"] = rows["time_ns"] / max(step_ns, 1)
    return CRITICAL_PATH.frame(rows.sort_values("time_ns", ascending=False))


def critical_segments(replay: Replay, outcome: Outcome) -> pd.DataFrame:
    graph, job = outcome.graph, replay.job
    steps = _leading_steps(replay, outcome)
    edge, label, time = _path_parts(outcome, steps)
    # Each edge goes by the label of its largest part.
    by_edge_then_time = np.lexsort((np.rint(time), edge))
    largest = by_edge_then_time[np.diff(edge[by_edge_then_time], append=-1) != 0]
    edge, label = edge[largest], label[largest]
    file = graph.label_file[label]
    rows = pd.DataFrame(
        {"window": job.window[file], "rank": job.rank[file], "cause": replay.labels.cause[label]}
    )
    opening = rows["window"].map(steps.groupby("window")["start"].min())
    rows["start_ns"] = np.maximum(outcome.time[graph.edges.source[edge]], opening)
    rows["end_ns"] = outcome.time[graph.edges.target[edge]]
    rows = rows[rows["end_ns"] > rows["start_ns"]].sort_values(["window", "start_ns"])
    # After a negative edge the path runs over the same time again. That time is listed once.
    reached = rows.groupby("window")["end_ns"].cummax().groupby(rows["window"]).shift(fill_value=-NEVER)
    rows["start_ns"] = np.maximum(rows["start_ns"], reached)
    rows = rows[rows["end_ns"] > rows["start_ns"]]
    keys = rows[["window", "rank", "cause"]]
    opens_a_segment = (keys != keys.shift()).any(axis=1)
    merged = rows.groupby(opens_a_segment.cumsum()).agg(
        {"window": "first", "rank": "first", "cause": "first", "start_ns": "min", "end_ns": "max"}
    )
    return CRITICAL_SEGMENTS.frame(merged.assign(cause=Cause.spell(merged["cause"].to_numpy())))
