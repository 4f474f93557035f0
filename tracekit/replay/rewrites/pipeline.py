"""`--microbatches` and `--schedule`: the same batch through the same ranks, in other pieces or another order.

All that a rank launched from its first pass to its last is cut out of the graph. New passes take its place,
each of them one edge: it starts once its rank is free and its input has arrived. What followed the recorded
passes follows the new ones at the same distance.
"""

from dataclasses import dataclass, replace

import numpy as np

from tracekit.job.counted_steps import job_steps
from tracekit.job.layout.pipeline import schedule
from tracekit.model.arrays import marked, pick
from tracekit.model.columns import Array
from tracekit.replay.rewrites import schedules
from tracekit.replay.rewrites.configuration import Configuration, DoesNotApply
from tracekit.replay.rewrites.draft import Draft
from tracekit.replay.rewrites.pipeline_grid import Grid, pipeline_grid
from tracekit.replay.rewrites.pipeline_times import (
    Measured,
    durations,
    inputs_of,
    largest_label,
    measure,
    redivided,
    step_of_nodes,
    usual_delays,
)
from tracekit.replay.rewrites.schedules import Pass

_CHUNKS_WHEN_INTERLEAVED = 2  # the fewest that an interleaved schedule gains from
# The input's share of a split backward. A matrix product's two gradients cost the same, but attention's and
# the activations' backward have no weights.
_INPUT_SHARES = (0.5, 0.5, 0.7)
_DELAY_FACTORS = (0.5, 1, 1.5)  # the delay between two passes differs by this much from one order to another
_MOST_PASSES = 20_000_000  # over all ranks and steps; each takes some 200 bytes


@dataclass(frozen=True)
class _Plan:
    name: str
    depth: int
    chunks: int
    microbatches: int

    def order(self, position: int) -> list[Pass]:
        return schedules.order_on_rank(
            self.name, position, depth=self.depth, chunks=self.chunks, microbatches=self.microbatches
        )

    def held_share(self, position: int) -> float:
        """The share of the batch whose activations a rank holds at once."""
        return schedules.most_in_flight(self.order(position)) / (self.chunks * self.microbatches)


def reschedule(draft: Draft, wanted: Configuration) -> None:
    grid = pipeline_grid(draft.job, draft.landmarks.passes)
    recorded = _Plan(schedule(draft.job).name, grid.depth, grid.chunks, grid.microbatches)
    plan = _new_plan(recorded, wanted, runs=len(grid.step))
    measured = measure(draft, grid, size_ratio=recorded.microbatches / plan.microbatches)
    input_share = draft.outlook.pick(*_INPUT_SHARES) if plan.name == schedules.SPLITS_BACKWARD else None

    inside = _cut_out(draft, grid, measured)
    last_end = _add_passes(
        draft, grid, plan, redivided(measured, grid, chunks=plan.chunks, input_share=input_share)
    )
    _reattach(draft, grid, measured, inside, last_end)
    # The host must launch every pass, however short its kernels become.
    host_ns = measured.host_ns * plan.microbatches / recorded.microbatches
    if plan.microbatches > recorded.microbatches:
        draft.connect(
            draft.landmarks.passes.host_start[grid.first], last_end, (measured.fixed_label, host_ns)
        )
    # Later stages begin and end their steps early, by a lead that changes with the schedule.
    draft.pacing_steps = grid.step[:, 0]
    _note(draft, recorded, plan)
    _note_demand(draft, grid, recorded, plan)


def _new_plan(recorded: _Plan, wanted: Configuration, *, runs: int) -> _Plan:
    name = wanted.schedule or recorded.name
    if name not in schedules.SCHEDULES:
        raise DoesNotApply(
            f"The recorded schedule ({recorded.name or 'unknown'}) is none that --microbatches can predict. "
            f"Add --schedule with one of {', '.join(schedules.SCHEDULES)}."
        )
    chunks = 1 if name in schedules.ONE_STAGE_PER_RANK else max(recorded.chunks, _CHUNKS_WHEN_INTERLEAVED)
    if name == recorded.name:
        chunks = recorded.chunks
    plan = _Plan(name, recorded.depth, chunks, wanted.microbatches or recorded.microbatches)
    if 3 * runs * plan.depth * plan.chunks * plan.microbatches > _MOST_PASSES:
        raise DoesNotApply(f"{plan.microbatches:,} microbatches are too many to replay. Give fewer.")
    return plan


def _cut_out(draft: Draft, grid: Grid, measured: Measured) -> Array:
    """Drops the edges into the recorded passes. Returns each node's step index if it is cut out, else -1."""
    passes, members, time = draft.landmarks.passes, draft.members, measured.node_time
    inside = step_of_nodes(draft, grid)
    inside[passes.host_start[grid.first]] = inside[passes.start[grid.first]] = -1

    # Reductions that outlast a rank's last pass still meet their peers, so they stay.
    last_end = np.zeros(len(draft.graph.step_start) + 1, np.int64)
    last_end[grid.step] = time[passes.end[grid.last]]
    direct = draft.rows["direct"].to_numpy()[members.row]
    outlasts = ~direct & (time[members.end] > last_end[inside[members.start]])
    inside[members.start[outlasts]] = inside[members.end[outlasts]] = -1

    in_grid = marked(grid.step.ravel(), len(draft.graph.step_start))
    gone = (inside[members.start] >= 0) | (
        direct & pick(in_grid, draft.rows["step_index"].to_numpy()[members.row], False)
    )
    draft.unlink(
        np.flatnonzero(gone | np.isin(members.instance, members.instance[gone & (members.instance >= 0)]))
    )
    draft.kept &= inside[draft.edges.target] < 0
    return inside


def _add_passes(draft: Draft, grid: Grid, plan: _Plan, measured: Measured) -> Array:
    """Returns the node at which each rank's last pass ends, by run and position."""
    work_ns, fixed_ns = durations(measured, plan.microbatches)
    usual_ns = usual_delays(measured, grid, plan.chunks) * draft.outlook.pick(*_DELAY_FACTORS)
    delay_ns = np.broadcast_to(usual_ns[:, :, None], work_ns.shape).copy()
    start, end = (draft.add_nodes(np.full(work_ns.shape, -1)) for _ in range(2))
    before = np.full(work_ns.shape, -1)  # the end of the rank's previous pass
    runs = np.zeros(work_ns.shape, bool)
    last_end = np.zeros_like(grid.step)
    for position in range(plan.depth):
        stage, direction, microbatch = np.array(plan.order(position)).T
        own = (slice(None), stage, direction, microbatch)
        runs[own] = True
        before[own] = np.column_stack([np.full(len(end), -1), end[own][:, :-1]])
        last_end[:, position] = end[own][:, -1]
        if work_ns.shape == grid.row.shape and _is_recorded_order(grid.row[own]):
            delay_ns[own] = measured.delay_ns[own]

    # Each rank's first pass keeps its start, and with it all that the rank does first.
    opening = (slice(None), slice(plan.depth), schedules.FORWARD, 0)
    start[opening] = draft.landmarks.passes.start[grid.first]
    delay_ns[opening] = measured.delay_ns[opening]

    def by_stage(of_rank: Array) -> Array:
        return np.tile(of_rank, plan.chunks)[:, :, None, None]

    sends = marked(draft.graph.collective_label[draft.rows["direct"].to_numpy()], len(draft.labels))
    delay = by_stage(largest_label(draft, sends)[grid.step]), delay_ns
    draft.connect(before, start, delay)
    draft.connect(inputs_of(end, -1), start, delay)
    work, fixed = (by_stage(measured.work_label), work_ns), (by_stage(measured.fixed_label), fixed_ns)
    draft.connect(np.where(runs, start, -1), end, work, fixed)
    return last_end


def _is_recorded_order(rows: Array) -> bool:
    """Whether the passes, which are given by run and new order, also ran in that order."""
    return all((np.diff(one[one >= 0]) == 1).all() for one in rows)


def _reattach(draft: Draft, grid: Grid, measured: Measured, inside: Array, last_end: Array) -> None:
    new_end, recorded_end = np.zeros((2, len(draft.graph.step_start)), np.int64)
    new_end[grid.step] = last_end
    recorded_end[grid.step] = measured.node_time[draft.landmarks.passes.end[grid.last]]

    source = draft.edges.source.copy()
    from_recorded = np.flatnonzero(draft.kept & (source < len(inside)))
    leaving = from_recorded[inside[source[from_recorded]] >= 0]
    step = inside[source[leaving]]
    draft.offset_ns[leaving] += measured.node_time[source[leaving]] - recorded_end[step]
    source[leaving] = new_end[step]
    draft.edges = replace(draft.edges, source=source)


def _note(draft: Draft, recorded: _Plan, plan: _Plan) -> None:
    assumptions = draft.notes.assumptions
    if plan.microbatches != recorded.microbatches:
        assumptions.append(
            f"The same batch divides into {plan.microbatches:,} microbatches in place of "
            f"{recorded.microbatches:,}. Compute and the bytes of activations are in proportion to a "
            "microbatch's size; launches and latency are not."
        )
    if plan.chunks != recorded.chunks:
        parts = f"divide into {plan.chunks} equal stages" if plan.chunks > 1 else "form one stage"
        assumptions.append(f"Each rank's layers {parts}.")
    if plan.name == schedules.SPLITS_BACKWARD != recorded.name:
        assumptions.append("Half of a backward is for the input's gradient, and splitting it costs nothing.")
    if plan.name == "1F1B" and plan.microbatches < plan.depth and plan != recorded:
        assumptions.append("The framework allows fewer microbatches than stages; PyTorch's 1F1B does not.")
    assumptions.append("A pass starts the recorded delay after its rank is free and its input is computed.")

    if recorded.name in schedules.SCHEDULES and plan != recorded:
        was, new = recorded.held_share(0), plan.held_share(0)
        draft.notes.memory.append(
            f"The first rank holds the activations of {new:.0%} of the batch at once, "
            + ("as it does now." if f"{new:.0%}" == f"{was:.0%}" else f"in place of {was:.0%}.")
        )


def _note_demand(draft: Draft, grid: Grid, recorded: _Plan, plan: _Plan) -> None:
    notes = draft.notes
    if recorded.name not in schedules.SCHEDULES:
        notes.memory_is_unknown = True
        return
    scale = notes.demand.batch_scale
    by_position = [scale * plan.held_share(at) / recorded.held_share(at) for at in range(grid.depth)]
    ranks = job_steps(draft.job)["rank"].to_numpy()[grid.step]
    notes.demand = replace(
        notes.demand,
        batch_scale=scale * recorded.microbatches / plan.microbatches,
        activation_scale=dict(zip(ranks.ravel().tolist(), by_position * len(ranks), strict=True)),
    )
