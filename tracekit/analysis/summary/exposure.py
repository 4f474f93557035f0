"""Why one file's collectives could not be hidden under compute."""

import numpy as np

from tracekit.model.activity import Activity
from tracekit.model.arrays import group, last_before, pick, strings
from tracekit.model.columns import Array
from tracekit.model.intervals import union
from tracekit.model.terms import Mode, Owner, Phase, WorkKind

UNAVOIDABLE = ("first_all_gather", "last_reduction")


def exposure_of(activity: Activity, rows: Array, kind: Array) -> Array:
    """Which collectives have nothing to hide behind, and which were held up by unrelated compute."""
    work, step, phase = activity.work, activity.work_step[rows], activity.work_phase[rows]
    result = strings([""] * len(rows))
    gathers = np.flatnonzero((kind == "all_gather") & np.isin(phase, (Phase.FORWARD, Phase.BACKWARD)))
    first = gathers[group(step[gathers], phase[gathers])[1]]
    result[first] = "first_all_gather"

    # A lone reduction could be split, so only the last of several is out of reach.
    reduces = np.isin(kind, ("reduce_scatter", "all_reduce")) & (phase == Phase.BACKWARD)
    reductions = np.flatnonzero(reduces)[::-1]
    codes, last = group(step[reductions], kind[reductions])
    in_fsdp = activity.calls.scope[activity.work_path[rows[reductions[last]]]] == Owner.FSDP
    result[reductions[last[(np.bincount(codes, minlength=len(last)) > 1) | in_fsdp]]] = "last_reduction"

    if activity.mode == Mode.GPU:
        first = first[
            (phase[first] == Phase.FORWARD)
            & (activity.calls.scope[activity.work_path[rows[first]]] == Owner.FSDP)
        ]
        unrelated = (work.kind == WorkKind.COMPUTE) & np.isin(
            activity.work_phase, (Phase.FORWARD, Phase.DATA)
        )
        unrelated &= activity.calls.scope[activity.work_path] != Owner.FSDP
        before = union(work.start[unrelated], work.end[unrelated])
        start, end = work.start[rows[first]], work.end[rows[first]]
        held = before.covered(
            np.maximum(work.launch[rows[first]], pick(activity.steps.start, step[first])), start
        )
        just_ended = start - pick(before.end, last_before(before.end, start), 0) < (end - start) // 2
        result[first[just_ended & (held > (end - start) // 4)]] = "behind_compute"
    return result
