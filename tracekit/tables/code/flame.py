"""Through which calls did the host spend its time?"""

import numpy as np
import pandas as pd

from tracekit.job.counted_steps import per_step
from tracekit.job.job import Each, Job
from tracekit.model.activity import Activity
from tracekit.model.arrays import group, per_name, strings
from tracekit.model.columns import Array
from tracekit.model.segments import label_segments
from tracekit.model.site_names import plain_name
from tracekit.model.table import Table
from tracekit.model.terms import OWNER_TITLES, Owner
from tracekit.tables.details import counted, stacked, summed

_SMALLEST = 0.001  # of a rank's host time; smaller calls count only towards their callers

FLAME = Table(
    "flame",
    "The host's call tree, as means per counted step. Calls under 0.1% count only towards their callers.",
    {
        "rank": "The rank.",
        "depth": "0 for the outermost calls. Each call's row follows its caller's.",
        "name": "The Python frame, module, annotation, operator or runtime call; else the owner in brackets.",
        "offset_us": "Where it begins in a flame graph.",
        "host_us": "Host time with all that it called, less time blocked (and, in a CPU trace, compute).",
        "exposed_us": "Time that the device stood idle meanwhile.",
    },
    "The traces hold no host time: profile with CPU activity.",
)

Stack = tuple[str, ...]


def self_times(activity: Activity) -> pd.DataFrame:
    """The account's `host_ns` and exposed time, with the further key of the whole `stack`."""
    activity = activity.in_detail()
    segments = label_segments(activity)
    path, python = activity.thread.path[segments.piece], activity.user_code.stack_at(segments.start)
    owner = np.where(path > 0, -1, segments.owner)
    stack, first = group(python, path, owner)

    # The Python frames stand above the calls that the profiler recorded.
    code, of_path = activity.user_code, _stacks_of_paths(activity)
    frames = [*(tuple(str(code.frames[frame]) for frame in own) for own in code.stacks), ()]
    owners = [*((f"({OWNER_TITLES[word]})",) for word in Owner.words()), ()]  # for time outside all calls
    distinct = zip(python[first].tolist(), path[first].tolist(), owner[first].tolist(), strict=True)
    stacks = [frames[one] + of_path[calls] + owners[outside] for one, calls, outside in distinct]

    rows = stacked(
        summed({"step": segments.host_step, "stack": stack}, host_ns=segments.length * segments.host_time),
        summed({"step": segments.step, "stack": stack}, exposed_ns=segments.length * segments.exposed),
    )
    return rows.assign(stack=strings(stacks)[rows["stack"]])


def _stacks_of_paths(activity: Activity) -> list[Stack]:
    """The names along each call path. A call that is named as its caller is counts as part of it."""
    paths = activity.calls.paths
    names = per_name(activity.names, paths.name, plain_name)
    stacks: list[Stack] = [()]
    for parent, name in zip(paths.parent[1:].tolist(), names[1:], strict=True):
        callers = stacks[parent]
        stacks.append(callers if callers[-1:] == (name,) else (*callers, name))
    return stacks


def flame(job: Job, each: Each) -> pd.DataFrame:
    if not len(rows := counted(job, each, self_times)):
        return FLAME.frame()
    means = per_step(job, rows, ["rank", "stack"], ["host_ns", "exposed_ns"])
    by_rank: dict[int, dict[Stack, Array]] = {}  # host and exposed time, with all that was called
    for rank, stack, *times in means.itertuples(index=False):
        totals = by_rank.setdefault(rank, {})
        for depth in range(len(stack) + 1):
            totals[stack[:depth]] = totals.get(stack[:depth], 0) + np.array(times)
    return FLAME.frame(
        [{"rank": rank, **row} for rank, totals in by_rank.items() for row in _laid_out(totals)]
    )


def _laid_out(totals: dict[Stack, Array]) -> list[dict[str, object]]:
    """Depth first, and among the calls of one caller the costliest first."""
    host_ns = {stack: times[0] for stack, times in totals.items()}
    smallest_ns = max(_SMALLEST * host_ns.get((), 0), 1)
    shown = [stack for stack in totals if stack and host_ns[stack] >= smallest_ns]
    shown.sort(key=lambda stack: [(-host_ns[stack[: depth + 1]], name) for depth, name in enumerate(stack)])

    rows: list[dict[str, object]] = []
    next_offset: dict[Stack, float] = {(): 0.0}  # where the next call of each caller begins
    for stack in shown:
        caller = stack[:-1]
        offset = next_offset[stack] = next_offset[caller]
        next_offset[caller] += host_ns[stack]
        times = {"offset_ns": offset, "host_ns": host_ns[stack], "exposed_ns": totals[stack][1]}
        rows.append({"depth": len(caller), "name": stack[-1], **times})
    return rows
