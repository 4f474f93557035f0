"""How long a pipeline's passes take at another size of microbatch, and under another division of the work."""

from copy import copy
from dataclasses import dataclass, replace

import numpy as np

from tracekit.model.arrays import ends_of_runs, pick, previous
from tracekit.model.columns import Array
from tracekit.model.terms import Cause
from tracekit.replay.graph import UNREACHED
from tracekit.replay.rewrites.batch import grows_with_the_microbatch, resize
from tracekit.replay.rewrites.draft import Draft
from tracekit.replay.rewrites.even_work import pass_of_parts
from tracekit.replay.rewrites.pipeline_grid import Grid
from tracekit.replay.rewrites.schedules import BACKWARD, FORWARD, WEIGHTS


@dataclass
class Measured:
    """The recorded schedule, replayed with microbatches of the new size. Times are laid out as `Grid.row`."""

    node_time: Array  # of each node of the draft
    work_ns: Array  # what grows with the microbatch
    fixed_ns: Array  # the rest of the pass: launches, gaps, and collectives of parameters or gradients
    delay_ns: Array  # from when its rank was free and its input computed, to its start
    host_ns: Array  # by run and position: the host's time for all of a rank's passes
    work_label: Array  # by run and position: the label with most of the rank's work
    fixed_label: Array  # and the one with most of the rest


def measure(draft: Draft, grid: Grid, size_ratio: float) -> Measured:
    passes, labels = draft.landmarks.passes, draft.labels
    grows, in_pipeline = grows_with_the_microbatch(draft), _step_of_parts(draft, grid) >= 0
    resized = _resized(draft, grid, size_ratio, grows[draft.parts.label] & in_pipeline)
    time, parts = resized.finished().solve(), resized.parts

    own = pass_of_parts(draft)
    is_work = grows[parts.label] & in_pipeline
    start, end = time[passes.start].astype(float), time[passes.end].astype(float)
    work_ns = np.minimum(_sums(own, parts.time_ns * is_work, len(passes)), end - start)
    # The loss is computed after the last stage's forward, outside its span, and counts as part of it.
    after_ns = _sums(draft.pass_at(draft.part_launches()), parts.time_ns * (is_work & (own < 0)), len(passes))
    with_loss = grid.row[:, -1, FORWARD].ravel()
    loss_ns = np.clip(start[with_loss + 1] - end[with_loss], 0, after_ns[with_loss])
    work_ns[with_loss] += loss_ns
    end[with_loss] += loss_ns

    rank_free = previous(end)
    rank_free[grid.first] = UNREACHED
    ready = np.maximum(pick(rank_free, grid.row, 0), inputs_of(pick(end, grid.row, UNREACHED), UNREACHED))
    step, step_count = _step_of_parts(draft, grid), len(draft.graph.step_start)
    on_host = labels.cause[parts.label] == Cause.HOST_DISPATCH
    return Measured(
        node_time=time,
        work_ns=pick(work_ns, grid.row, 0),
        fixed_ns=pick(end - start - work_ns, grid.row, 0),
        delay_ns=np.where((grid.row >= 0) & (ready > UNREACHED), pick(start, grid.row, 0) - ready, 0),
        host_ns=_sums(step, parts.time_ns * on_host, step_count)[grid.step],
        work_label=largest_label(draft, grows)[grid.step],
        fixed_label=largest_label(draft, np.isin(labels.cause, (Cause.HOST_DISPATCH, Cause.DEVICE_GAP)))[
            grid.step
        ],
    )


def inputs_of(values: Array, none: int) -> Array:
    """For each pass of a grid, the value of the pass on another stage that computes its input."""
    result = np.full_like(values, none)
    result[:, 1:, FORWARD] = values[:, :-1, FORWARD]
    result[:, :-1, BACKWARD] = values[:, 1:, BACKWARD]
    return result


def largest_label(draft: Draft, among: Array) -> Array:
    """For each step index, its label with the most time: one of `among`, if it has any."""
    labels = draft.labels
    in_order = np.lexsort((draft.graph.label_ns, among & ~labels.unexplained, among, labels.step))
    largest = in_order[ends_of_runs(labels.step[in_order]) & (labels.step[in_order] >= 0)]
    result = np.zeros(len(draft.graph.step_start), int)
    result[labels.step[largest]] = largest
    return result


def _sums(codes: Array, values: Array, size: int) -> Array:
    """The sum for each code, without the code -1."""
    return np.bincount(codes + 1, weights=values, minlength=size + 1)[1:]


def step_of_nodes(draft: Draft, grid: Grid) -> Array:
    """For each node launched from a rank's first pass to its last, the step index; else -1."""
    passes = draft.landmarks.passes
    step = pick(passes.step, draft.pass_at(draft.launched_at))
    last_launch = np.full(len(draft.graph.step_start) + 1, -2)
    last_launch[grid.step] = passes.host_end[grid.last]
    return np.where(draft.launched_at <= last_launch[step], step, -1)


def _step_of_parts(draft: Draft, grid: Grid) -> Array:
    return np.asarray(step_of_nodes(draft, grid)[draft.edges.source[draft.parts.edge]])


def _resized(draft: Draft, grid: Grid, size_ratio: float, growing_parts: Array) -> Draft:
    resized = copy(draft)
    in_pipeline = step_of_nodes(draft, grid)[draft.members.start[: len(draft.rows)]] >= 0
    resize(resized, size_ratio, growing_parts, in_pipeline)
    return resized


def redivided(measured: Measured, grid: Grid, *, chunks: int, input_share: float | None) -> Measured:
    """With `chunks` stages per rank, and with backward split if `input_share` says how."""
    if chunks == grid.chunks and grid.splits_backward == (input_share is not None):
        return measured

    def divide(ns: Array) -> Array:
        ns = ns.copy()
        ns[:, :, BACKWARD] += ns[:, :, WEIGHTS]
        ns[:, :, WEIGHTS] = 0
        if chunks != grid.chunks:
            per_rank = ns.reshape(len(ns), grid.chunks, grid.depth, *ns.shape[2:]).sum(axis=1)
            ns = np.tile(per_rank / chunks, (1, chunks, 1, 1))
        if input_share is not None:
            ns[:, 1:, WEIGHTS] = ns[:, 1:, BACKWARD] * (1 - input_share)  # the first stage's stays whole
            ns[:, :, BACKWARD] -= ns[:, :, WEIGHTS]
        return ns

    return replace(measured, work_ns=divide(measured.work_ns), fixed_ns=divide(measured.fixed_ns))


def durations(measured: Measured, count: int) -> tuple[Array, Array]:
    """The work and the fixed time of `count` microbatches, each of which takes its own part of the batch."""
    fixed_ns, recorded = measured.fixed_ns, measured.fixed_ns.shape[-1]
    edges, new_edges = np.arange(recorded + 1) / recorded, np.arange(count + 1) / count
    shared = np.minimum(edges[1:, None], new_edges[1:]) - np.maximum(edges[:-1, None], new_edges[:-1])
    work_ns = measured.work_ns @ (np.maximum(shared, 0) * count)

    # The first and the last pass also do what is done once per step, such as gathering or reducing.
    if count == 1:
        return work_ns, fixed_ns.max(axis=-1, keepdims=True)
    middle = fixed_ns[..., 1:-1] if recorded > 2 else fixed_ns.min(axis=-1, keepdims=True)
    like = np.arange(count - 2) * middle.shape[-1] // max(count - 2, 1)
    return work_ns, np.concatenate([fixed_ns[..., :1], middle[..., like], fixed_ns[..., -1:]], axis=-1)


def usual_delays(measured: Measured, grid: Grid, chunks: int) -> Array:
    """By stage and direction, the usual delay before a pass: its input's transfer, and host time."""
    known = (grid.row >= 0) & ~np.isin(grid.row, grid.first)

    # The mean over the runs keeps their noise. The median over the passes then drops the few delays that are
    # waits of the recorded order, such as that for a blocking send while the pipeline fills.
    runs = known.sum(axis=0)
    mean_ns = (measured.delay_ns * known).sum(axis=0) / np.maximum(runs, 1)

    def usual(stages: slice, direction: int, otherwise: float = 0.0) -> float:
        delays = mean_ns[stages, direction][runs[stages, direction] > 0]
        return max(float(np.quantile(delays, 0.5, method="lower")), 0) if len(delays) else otherwise

    # The first stage's forward, the last stage's backward and the weights' gradients receive nothing.
    local_ns = usual(slice(-1, None), BACKWARD)
    received_ns = usual(slice(0, -1), BACKWARD, otherwise=local_ns)
    result = np.empty((grid.depth * chunks, 3))
    result[:] = (
        usual(slice(1, None), FORWARD, received_ns),
        received_ns,
        usual(slice(None), WEIGHTS, local_ns),
    )
    result[0, FORWARD], result[-1, BACKWARD] = usual(slice(0, 1), FORWARD, local_ns), local_ns
    result[0, WEIGHTS] = 0
    if chunks == grid.chunks:
        for stage, direction in np.ndindex(result.shape):
            result[stage, direction] = usual(
                slice(stage, stage + 1), direction, float(result[stage, direction])
            )
    return result
