"""`--prefetch`: FSDP2 launches each unit's all-gather so many units before it is needed."""

import numpy as np

from tracekit.job.counted_steps import job_steps
from tracekit.model.arrays import marked, min_by, pick, position_in
from tracekit.model.columns import Array
from tracekit.model.terms import Mode, Phase
from tracekit.model.vocabulary import comm_calls
from tracekit.replay.landmarks import Places
from tracekit.replay.rewrites.configuration import DoesNotApply
from tracekit.replay.rewrites.data_parallel import data_parallel, gather_rows
from tracekit.replay.rewrites.draft import Draft
from tracekit.text import plural, size


def prefetch(draft: Draft, depth: int) -> None:
    rows, needed = _gathers_and_their_use(draft)
    if draft.job.mode == Mode.CPU and _block_the_thread(draft, rows, needed):
        draft.notes.assumptions.append(
            "These all-gathers block the training thread, as FSDP's do on the CPU, "
            "so launching them earlier hides nothing."
        )
        return
    # A unit launches the gathers of the next `depth` units of its pass, once it has unpacked its own.
    index, position = np.arange(len(rows)), position_in(draft.pass_at(needed.host_start))
    launcher = index - np.minimum(position, depth)
    recorded_launcher = np.searchsorted(needed.host_end, draft.launch_of(rows), "right") - 1
    was_prefetched = draft.graph.labels_inside(comm_calls.PREFETCHING.match)[
        draft.graph.collective_label[rows]
    ]
    as_recorded = (was_prefetched & (recorded_launcher == launcher)) if depth else ~was_prefetched
    moved = (position > 0) & ~as_recorded

    # On a GPU the gather also waits until an earlier unit's buffer is free. Forward frees it one unit late.
    in_forward = draft.rows["phase"].to_numpy()[rows] == Phase.FORWARD
    units_back = np.where(in_forward, max(depth, 1) + 1, np.minimum(position, max(depth, 1)))
    buffer_free = np.where(units_back <= position, pick(needed.end, np.maximum(index - units_back, -1)), -1)
    launch = needed.host_end[launcher] if depth else needed.host_start
    _move(draft, rows[moved], needed.take(moved), launch=launch[moved], buffer_free=buffer_free[moved])
    if moved.any():
        draft.run_in_launch_order(data_parallel(draft.job).rows)

    draft.notes.assumptions.append(
        f"FSDP gathers {plural(depth, 'unit')} ahead in forward and in backward. "
        "Overlap slows neither the gathers nor compute."
    )
    # By default too, one further unit is on its way.
    recorded_depth = (
        max(int(np.median((index - recorded_launcher)[position > 0])), 1) if position.any() else 1
    )
    extra_bytes = (max(depth, 1) - recorded_depth) * np.nan_to_num(draft.costs.bytes[rows]).max()
    if extra_bytes > 0:
        draft.notes.costs_memory(
            f"The units gathered early take up to {size(extra_bytes)} more.", extra_bytes
        )


def _gathers_and_their_use(draft: Draft) -> tuple[Array, Places]:
    """FSDP's gathers in order of launch, and where each is unpacked."""
    rows, unpackings = gather_rows(draft.job), draft.landmarks.unpackings
    if not len(rows):
        raise DoesNotApply("--prefetch is for FSDP's all-gathers, and the traces have none.")
    rows = rows[np.argsort(draft.launch_of(rows), kind="stable")]
    steps, step = job_steps(draft.job), draft.rows["step_index"].to_numpy()[rows]
    paired = np.bincount(step, minlength=len(steps)) == np.bincount(unpackings.step, minlength=len(steps))
    if not paired[steps["counted"]].all():
        raise DoesNotApply(
            "--prefetch needs to see where each all-gather is used, from FSDP2's `FSDP::all_gather_copy_out` "
            "spans, and these traces do not have one for each. FSDP1 and compiled FSDP do not record them."
        )
    rows, unpackings = rows[paired[step]], unpackings.take(paired[unpackings.step])
    return rows[~draft.removed[rows]], unpackings.take(~draft.removed[rows])


def _block_the_thread(draft: Draft, rows: Array, needed: Places) -> bool:
    """Whether the thread waits for most gathers as it launches them, and not where it uses them."""
    edges = draft.edges.take(draft.kept & (draft.launched_at[draft.edges.target] == draft.edges.target))
    awaited_at = min_by(edges.source, edges.target, draft.node_count)[draft.members.end[rows]]
    at_once = (awaited_at == draft.launch_of(rows) + 1) & (awaited_at <= needed.host_start)
    return bool(at_once.mean() > 0.5)


def _move(draft: Draft, rows: Array, needed: Places, *, launch: Array, buffer_free: Array) -> None:
    start, end = draft.members.start[rows], draft.members.end[rows]
    source, target_launch = draft.edges.source, draft.launched_at[draft.edges.target]
    # Of all that the recording ties to a gather, only the wait in its own unpacking stays.
    gather = np.full(draft.node_count, -1)
    gather[end] = np.arange(len(rows))
    own = gather[source]
    in_unpacking = (target_launch >= pick(needed.host_start, own)) & (
        target_launch <= pick(needed.host_end, own)
    )
    draft.kept &= ((own < 0) | in_unpacking) & ~marked(start, draft.node_count)[draft.edges.target]

    draft.launched_at = draft.launched_at.copy()
    draft.launched_at[start] = draft.launched_at[end] = launch
    draft.connect(launch, start)
    if draft.job.mode == Mode.CPU:
        draft.connect(end, needed.host_start + 1)
    else:
        draft.connect(buffer_free, start)
        draft.connect(np.where(needed.start >= 0, end, -1), needed.start)
