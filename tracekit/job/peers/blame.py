"""Who waited for whom, and who is at the root of it?"""

import numpy as np
import pandas as pd

from tracekit.job.comm.waits import waits
from tracekit.job.comparison import is_near_worst
from tracekit.job.counted_steps import counted_steps, job_steps, per_step, weights
from tracekit.job.job import Job, once
from tracekit.job.peers.excess import excess, main_fault
from tracekit.model.arrays import find
from tracekit.model.table import Table

_MOST_HOPS = 5  # one for each dimension of the largest meshes: data, tensor, context, expert and pipeline
_SMALLEST_FOLLOWED = 0.002  # of a step; following less would multiply the rows and change no answer
_NEEDS = "No wait shows. Waits are known only where collectives are matched in the traces of several ranks."

WAIT_MATRIX = Table(
    "wait_matrix",
    "Who waited for whom. With members unrecorded, the waits are lower bounds.",
    {
        "rank": "The rank that waited.",
        "waited_for": "The last rank to arrive.",
        "wait_us": "Time per counted step, hidden or not.",
        "lost_us": "The part not under compute.",
    },
    _NEEDS,
)
BLAME = Table(
    "blame",
    "Exposed waits, followed through ranks that were themselves waiting. Pipeline bubbles are left out.",
    {
        "rank": "The rank at the root.",
        "lost_us": "Time per counted step that others lost by it, summed over them.",
        "ranks_held": "How many ranks lost at least a quarter as much as the one that lost most.",
        "excess_us": "Time per step that its own work took beyond that of its baseline peer.",
        "cause": "The kind of fault behind most of that excess; empty without any.",
    },
    f"{_NEEDS} Waits between pipeline stages are not blamed.",
)


@once
def _direct(job: Job) -> pd.DataFrame:
    """Waits by step index and group. `culprit` is the step index of the rank that was waited for."""
    rows, steps = waits(job), job_steps(job)
    rows = rows[(rows["last_file"] >= 0) & (weights(job, rows["step_index"]) > 0)]
    by = ["step_index", "key", "rank", "group_id", "bubble", "last_file"]
    rows = rows.groupby(by)[["wait_ns", "lost_ns"]].sum().reset_index()
    key_count = steps["key"].max() + 1
    file_and_key = (steps["file"] * key_count + steps["key"]).to_numpy()
    rows["culprit"] = find(file_and_key, (rows["last_file"] * key_count + rows["key"]).to_numpy())
    return rows[rows["culprit"] >= 0]


@once
def root_waits(job: Job) -> pd.DataFrame:
    """`lost_ns` by the `step_index` that waited and the step index of the `culprit` at the root.

    A rank that was waited for keeps as much of the blame as its own excess explains. The rest moves on to
    the ranks that it waited for in its other groups, as far as it did wait for them.
    """
    direct = _direct(job)
    direct = direct[direct["lost_ns"] > 0]
    columns = ["step_index", "group_id", "culprit", "lost_ns"]
    # The same waits, as seen from a culprit: whom it waited for in turn.
    onward = direct[columns].set_axis(["culprit", "next_group", "next_culprit", "next_ns"], axis=1)
    unsettled = direct.loc[~direct["bubble"], columns].astype({"lost_ns": float})
    settled: list[pd.DataFrame] = []
    while len(unsettled) and len(settled) < _MOST_HOPS:
        kept, unsettled = _pass_blame_on(job, unsettled.reset_index(drop=True), onward)
        settled.append(kept)
    rows = pd.concat([*settled, unsettled]).groupby(["step_index", "culprit"])["lost_ns"].sum().reset_index()
    rank = job_steps(job)["rank"].to_numpy()
    return rows.assign(rank=rank[rows["step_index"]], root=rank[rows["culprit"]])[rows["lost_ns"] >= 1]


def _pass_blame_on(job: Job, blamed: pd.DataFrame, onward: pd.DataFrame) -> tuple[pd.DataFrame, pd.DataFrame]:
    """One hop: the blame that the culprits keep, and the blame that moves to those they waited for."""
    unexplained_ns = blamed["lost_ns"] - excess(job).total[blamed["culprit"]]
    step_ns = job_steps(job)["duration_ns"].to_numpy()[blamed["step_index"]]
    movable = blamed.assign(source=blamed.index, unexplained_ns=unexplained_ns)
    moves = movable[unexplained_ns > _SMALLEST_FOLLOWED * step_ns].merge(onward, on="culprit")
    in_another_group = (moves["next_group"] != moves["group_id"]) | (moves["group_id"] < 0)
    moves = moves[in_another_group & (moves["next_culprit"] != moves["step_index"])]

    waited_ns = moves.groupby("source")["next_ns"].transform("sum")
    moves = moves.assign(
        lost_ns=np.minimum(moves["unexplained_ns"], waited_ns) * moves["next_ns"] / waited_ns
    )
    moved_ns = moves.groupby("source")["lost_ns"].sum().reindex(blamed.index, fill_value=0)
    moved = moves.groupby(["step_index", "next_group", "next_culprit"])["lost_ns"].sum().reset_index()
    return (
        blamed.assign(lost_ns=blamed["lost_ns"] - moved_ns),
        moved.rename(columns={"next_group": "group_id", "next_culprit": "culprit"}),
    )


def wait_matrix(job: Job) -> pd.DataFrame:
    rows = _direct(job).assign(waited_for=lambda rows: job.rank[rows["last_file"]])
    return WAIT_MATRIX.frame(
        per_step(job, rows, ["rank", "waited_for"], ["wait_ns", "lost_ns"]).sort_values(
            "lost_ns", ascending=False
        )
    )


def blame(job: Job) -> pd.DataFrame:
    steps = job_steps(job)
    pairs = per_step(job, root_waits(job), ["root", "rank"], ["lost_ns"])
    pairs["ranks_held"] = is_near_worst(pairs["lost_ns"], pairs.groupby("root")["lost_ns"].transform("max"))
    rows = pairs.groupby("root")[["lost_ns", "ranks_held"]].sum().rename_axis("rank")
    over = (excess(job).total * steps["weight"]).groupby(steps["rank"]).sum()
    rows["excess_ns"] = over.reindex(rows.index)
    counted = counted_steps(job).groupby("rank").groups
    rows["cause"] = [
        main_fault(job, counted[rank].to_numpy()) if ns > 0 else "" for rank, ns in rows["excess_ns"].items()
    ]
    return BLAME.frame(rows.reset_index().sort_values("lost_ns", ascending=False))
