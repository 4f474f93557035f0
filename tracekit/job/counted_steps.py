"""Which steps are there, and which of them count towards the statistics?"""

from itertools import compress

import numpy as np
import pandas as pd

from tracekit.job.early_steps import has_odd_first_step, warm_up_keys
from tracekit.job.job import Job, once
from tracekit.model.arrays import codes_of, group, group_sizes, max_by, min_by, position_in, starts_of_runs
from tracekit.model.columns import Array
from tracekit.model.frames import group_sums
from tracekit.model.terms import Mode

# How unfit each flag makes a step. docs/report.md says when each is set.
_FLAGS = {
    "first_step": 1,
    "warm_up": 1,
    "one_off": 1,
    "fast_kind": 1,
    "partial": 8,
    "empty": 8,
    "missing_device_events": 4,
    "impossible_kernel": 4,
    "profiler_stall": 2,
}


@once
def job_steps(job: Job) -> pd.DataFrame:
    """Every step of every file: `job.gather("steps")` with these columns added.

    `key`: a code that one step shares on all ranks.
    `flags`: the names of the flags that are set.
    `chosen`, `counted`: whether the user asked for it, and whether it is also fit for the statistics.
    `file_left_out`: whether its file lacks so many device events that the others go on without it.
    `weight`: 1 over the number of the rank's counted steps; 0 for a step that is not counted.
    """
    steps = job.gather("steps")
    steps["duration_ns"] = steps["end"] - steps["start"]
    steps["key"] = _shared_step(steps)
    steps["warm_up"], steps["first_step"] = _early_steps(job, steps)
    names = zip(steps["window"].tolist(), steps["step"].tolist(), strict=True)
    unusual = np.array([job.unusual_steps.get(name, "") for name in names])
    steps["warm_up"] |= unusual == "warm_up"
    steps["one_off"], steps["fast_kind"] = unusual == "one_off", unusual == "fast_kind"
    flagged = steps[list(_FLAGS)].to_numpy().tolist()
    steps["flags"] = pd.Series([list(compress(_FLAGS, row)) for row in flagged], dtype=object)
    steps["chosen"] = True if job.chosen_steps is None else steps["step"].isin(job.chosen_steps)
    if steps["window"].isin(job.counted_windows).any():
        steps["chosen"] &= steps["window"].isin(job.counted_windows)
    steps["file_left_out"] = _without_device_records(job, steps)
    steps["counted"] = _counted(steps)
    steps["weight"] = steps["counted"] / steps.groupby("rank")["counted"].transform("sum").clip(lower=1)
    return steps


def _without_device_records(job: Job, steps: pd.DataFrame) -> "pd.Series[bool]":
    """For each step, whether its file is left out so that the other files keep a step to count.

    Leaving out steps is better than leaving out ranks, because a missing rank cannot be blamed or cleared.
    So apart from files with no device events at all, ranks are left out only if no step is sound on all.
    """
    is_blind = np.array([file.summary.mode == Mode.BLIND for file in job.files])
    left_out = pd.Series(is_blind[steps["file"]] & ~is_blind.all())
    candidates = steps[steps["chosen"] & ~left_out & ~steps["partial"] & ~steps["empty"]]
    unsound = _is_unsound(candidates)
    if not unsound.any():
        return left_out
    unsound_share = unsound.groupby(candidates["key"]).mean()
    if 0 < unsound_share.min() < 1:
        best_step = candidates["key"] == unsound_share.idxmin()
        left_out |= steps["rank"].isin(candidates["rank"][best_step & unsound])
    return left_out


def _is_unsound(steps: pd.DataFrame) -> "pd.Series[bool]":
    return steps["missing_device_events"] | steps["impossible_kernel"]


def _counted(steps: pd.DataFrame) -> Array:
    """A flag on any rank rules a step out on all ranks. If every step is flagged, the least unfit count."""
    flags, key = steps[list(_FLAGS)].to_numpy(), steps["key"].to_numpy()
    flagged_on_a_kept_file = np.zeros((key.max() + 1, len(_FLAGS)), bool)
    np.logical_or.at(flagged_on_a_kept_file, key, flags & ~steps["file_left_out"].to_numpy()[:, None])
    unfitness = (flags | flagged_on_a_kept_file[key]) @ np.array(list(_FLAGS.values()))
    chosen, rank = steps["chosen"].to_numpy(), codes_of(steps["rank"].to_numpy())
    least = min_by(rank[chosen], unfitness[chosen], rank.max() + 1)
    return np.asarray(chosen & (unfitness == least[rank]))


def _shared_step(steps: pd.DataFrame) -> Array:
    """One code for the same step on all ranks: by its number, or by its place where ranks share none.

    The codes are in order of window, and then of step.
    """
    window, number, file = (steps[name].to_numpy() for name in ("window", "step", "file"))
    files_with_number = group_sizes(codes_of(window, number))
    window_shares_numbers = max_by(window, files_with_number, window.max() + 1)[window] > 1
    label = np.where(window_shares_numbers, number, position_in(file))
    codes, first = group(window, label)
    return np.asarray(np.argsort(np.lexsort((label[first], window[first])))[codes])


def _early_steps(job: Job, steps: pd.DataFrame) -> tuple["pd.Series[bool]", "pd.Series[bool]"]:
    """For each step, whether it is warm-up, and whether it is a first step that is odd in some other way."""
    whole = steps[~steps["partial"] & ~steps["empty"] & ~_is_unsound(steps)]
    warming: list[int] = []
    odd: list[int] = []
    for _, window in whole.groupby("window"):
        warming += warm_up_keys(job, window)
        steady = window[~window["key"].isin(warming) & ~window["profiler_stall"]]
        if len(steady) and has_odd_first_step(job, steady):
            odd.append(steady["key"].min())
    return steps["key"].isin(warming), steps["key"].isin(odd) & starts_of_runs(steps["file"].to_numpy())


@once
def counted_steps(job: Job) -> pd.DataFrame:
    """The rows of `job_steps(job)` that count, under their step index."""
    steps = job_steps(job)
    return steps[steps["counted"]]


def counted_step_count(job: Job) -> int:
    """A step counts once, on however many ranks it ran."""
    return int(counted_steps(job)["key"].nunique())


def only_warm_up(job: Job) -> bool:
    """Whether no steady step is left to count."""
    return bool(counted_steps(job)["warm_up"].all())


def weights(job: Job, step_index: "pd.Series[int] | Array") -> Array:
    """What turns a sum over rows into a mean over a rank's counted steps; 0 outside them."""
    return np.asarray(_weights_and_zero(job)[np.asarray(step_index, np.int64)])


@once
def _weights_and_zero(job: Job) -> Array:
    return np.append(job_steps(job)["weight"].to_numpy(), 0.0)


def per_step(job: Job, rows: pd.DataFrame, by: list[str], values: list[str]) -> pd.DataFrame:
    """The mean of each of `values` per counted step, for each combination of `by`."""
    weight = weights(job, rows["step_index"])
    counted = np.flatnonzero(weight > 0)
    return pd.DataFrame(group_sums(rows, counted, by, values, weight[counted]), copy=False)


def per_rank(job: Job, rows: pd.DataFrame, column: str) -> "pd.Series[float]":
    """Each rank's mean of a column per counted step, for all ranks."""
    return pd.Series(
        means_by_rank(job, rows, [column])[column], pd.Index(job.ranks, name="rank"), name=column
    )


def means_by_rank(job: Job, rows: pd.DataFrame, columns: list[str]) -> dict[str, Array]:
    """`per_rank` for several columns, as arrays in the order of `job.ranks`."""
    weight = weights(job, rows["step_index"])
    place = np.searchsorted(job.ranks, rows["rank"].to_numpy(np.int64))
    weighted = {name: np.nan_to_num(rows[name].to_numpy(float)) * weight for name in columns}
    return {
        name: np.bincount(place, values, len(job.ranks)).astype(float) for name, values in weighted.items()
    }


@once
def mean_step_ns(job: Job) -> float:
    """The mean counted step over all ranks: what savings are measured against."""
    steps = job_steps(job)
    return float((steps["duration_ns"] * steps["weight"]).sum() / steps["weight"].sum())


@once
def typical_step_ns(job: Job) -> "pd.Series[float]":
    """Each rank's median counted step."""
    return counted_steps(job).groupby("rank")["duration_ns"].median()


@once
def spoiled_steps(job: Job) -> Array:
    """For each step index, whether records are missing or impossible in that step on any rank."""
    steps = job_steps(job)
    return _is_unsound(steps).groupby(steps["key"]).transform("any").to_numpy()


@once
def device_unseen(job: Job) -> bool:
    """Whether records are missing or impossible in steps that count, so that their times are unknown."""
    steps = job_steps(job)
    return bool((steps["counted"] & _is_unsound(steps)).any())
