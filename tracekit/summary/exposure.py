"""Why one file's collectives could not be hidden under compute."""

import numpy as np

from tracekit.model.activity import Activity
from tracekit.model.arrays import first_rows, group, is_among, last_before, pick, strings
from tracekit.model.columns import Array
from tracekit.model.intervals import union
from tracekit.model.records.graphs import in_graph
from tracekit.model.terms import Mode, Owner, Phase, WorkKind

UNAVOIDABLE = ("first_all_gather", "last_reduction")
# An all-gather was held up by compute if it started within the first share of its own duration after that
# compute ended, and had waited for at least the second share. Shorter delays are ordinary launch gaps.
_STARTS_WITHIN = 1 / 2
_WAITED_AT_LEAST = 1 / 4


def exposure_of(activity: Activity, rows: Array, kind: Array, in_fsdp: Array) -> Array:
    """Which collectives have nothing to hide behind, and which were held up by unrelated compute."""
    step, phase = activity.work_step[rows], activity.work_phase[rows]
    in_pass = _pass_numbers(activity)[rows]
    exposure = strings([""] * len(rows))

    gathers = np.flatnonzero((kind == "all_gather") & is_among(phase, (Phase.FORWARD, Phase.BACKWARD)))
    first_gathers = gathers[first_rows(step[gathers], phase[gathers], in_pass[gathers])]
    exposure[first_gathers] = "first_all_gather"

    reduces = np.isin(kind, ("reduce_scatter", "all_reduce")) & (phase == Phase.BACKWARD)
    latest_first = np.flatnonzero(reduces)[::-1]
    codes, first = group(step[latest_first], in_pass[latest_first], kind[latest_first])
    last_reductions = latest_first[first]
    # A lone reduction could be split, so only the last of several is out of reach.
    one_of_several = np.bincount(codes, minlength=len(first)) > 1
    exposure[last_reductions[one_of_several | in_fsdp[last_reductions]]] = "last_reduction"

    if activity.mode == Mode.GPU:
        opening = first_gathers[(phase[first_gathers] == Phase.FORWARD) & in_fsdp[first_gathers]]
        opening = opening[
            ~in_graph(activity.calls, activity.work)[rows[opening]]
        ]  # nothing shows what is unrelated
        opening = opening[first_rows(step[opening])]  # only this one follows the optimizer
        exposure[opening[_behind_unrelated_compute(activity, rows[opening])]] = "behind_compute"
    return exposure


def _pass_numbers(activity: Activity) -> Array:
    """For each row of work, a number that rises whenever forward and backward take turns.

    With gradient accumulation a step has several passes, each with a first and a last collective.
    """
    rows = np.flatnonzero(is_among(activity.work_phase, (Phase.FORWARD, Phase.BACKWARD)))
    rows = rows[np.lexsort((activity.work.end[rows], activity.work.launch[rows]))]  # a graph has one launch
    numbers = np.zeros(len(activity.work), np.int64)
    numbers[rows] = np.cumsum(np.diff(activity.work_phase[rows], prepend=-1) != 0)
    return numbers


def _behind_unrelated_compute(activity: Activity, rows: Array) -> Array:
    """For each row of work, whether it was launched, but could start only when other compute had ended."""
    work = activity.work
    is_early = is_among(activity.work_phase, (Phase.FORWARD, Phase.DATA))
    outside_fsdp = activity.calls.scope[activity.work_path] != Owner.FSDP
    is_unrelated = (work.kind == WorkKind.COMPUTE) & is_early & outside_fsdp
    unrelated = union(work.start[is_unrelated], work.end[is_unrelated])

    start = work.start[rows]
    duration = work.end[rows] - start
    queued_since = np.maximum(work.launch[rows], pick(activity.steps.start, activity.work_step[rows]))
    waited_ns = unrelated.covered(queued_since, start)
    since_compute_ns = start - pick(unrelated.end, last_before(unrelated.end, start), 0)
    return np.asarray(
        (since_compute_ns < _STARTS_WITHIN * duration) & (waited_ns > _WAITED_AT_LEAST * duration)
    )
