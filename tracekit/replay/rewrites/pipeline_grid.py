"""The recorded passes of a pipeline, laid out by stage, direction and microbatch."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from tracekit.job.comm.representatives import components
from tracekit.job.comm.stages import pipelined, stages
from tracekit.job.comm.waits import waits
from tracekit.job.counted_steps import job_steps
from tracekit.job.job import Job
from tracekit.job.layout.pipeline import schedule
from tracekit.model.arrays import codes_of, max_by, min_by, position_in
from tracekit.model.columns import Array
from tracekit.replay.landmarks import ACTIONS, Passes
from tracekit.replay.rewrites.configuration import DoesNotApply
from tracekit.replay.rewrites.schedules import BACKWARD, FORWARD, WEIGHTS

_DIRECTION = np.array([{"F": FORWARD, "B": BACKWARD, "I": BACKWARD, "W": WEIGHTS}[one] for one in ACTIONS])
_OPTIONS = "--microbatches and --schedule"


@dataclass
class Grid:
    """A *run* is one step of one chain of ranks, from the first stage to the last."""

    step: Array  # step indices, by run and position in the chain
    row: Array  # rows of the passes, by run, stage, direction and microbatch; -1 where there is none
    first: Array  # the row of each rank's first pass, by run and position
    last: Array  # and of its last

    @property
    def depth(self) -> int:
        return int(self.step.shape[1])

    @property
    def chunks(self) -> int:
        return int(self.row.shape[1]) // self.depth

    @property
    def microbatches(self) -> int:
        return int(self.row.shape[3])

    @property
    def splits_backward(self) -> bool:
        return bool((self.row[:, :, WEIGHTS] >= 0).any())


def pipeline_grid(job: Job, passes: Passes) -> Grid:
    if not pipelined(job):
        raise DoesNotApply(f"{_OPTIONS} are for a pipeline, and the traces show none.")
    plan, steps, position = schedule(job), job_steps(job), stages(job)
    file = steps["file"].to_numpy()
    depth, stage_count = plan.depth, plan.depth * plan.chunks
    if depth < 2 or set(position) != set(range(depth)):
        raise DoesNotApply(f"{_OPTIONS} need a trace of every pipeline stage. Record all ranks.")
    stage = np.where(passes.stage >= 0, passes.stage, position[file[passes.step]])
    if (stage % depth != position[file[passes.step]]).any() or stage.max(initial=0) >= stage_count:
        raise DoesNotApply(
            f"{_OPTIONS} cannot predict from this schedule: its stages do not go round the ranks in order."
        )

    run = codes_of(_chains(job)[file], steps["key"].to_numpy())
    direction = _DIRECTION[passes.action]
    microbatch = position_in(codes_of(passes.step, stage, direction))  # in the order in which they ran
    row = np.full((run.max() + 1, stage_count, 3, max(plan.microbatches, microbatch.max(initial=0) + 1)), -1)
    row[run[passes.step], stage, direction, microbatch] = np.arange(len(passes))
    row = row[..., : plan.microbatches]
    step = np.full((len(row), depth), -1)
    step[run, position[file]] = np.arange(len(steps))

    # The first stage needs no input gradient. Its weights' part is therefore all of its backward.
    if (row[:, 0, BACKWARD] < 0).all():
        row[:, 0, [BACKWARD, WEIGHTS]] = row[:, 0, [WEIGHTS, BACKWARD]]
    present = row >= 0
    whole = (present[:, :, FORWARD] & present[:, :, BACKWARD]).all(axis=(1, 2)) & (np.bincount(run) == depth)
    whole &= present.sum(axis=(1, 2, 3)) == np.bincount(run[passes.step], minlength=len(row))
    if not whole[run[steps["counted"]]].all():
        raise DoesNotApply(
            f"{_OPTIONS} need a forward and a backward of every microbatch on every stage, and the "
            "sends between them, which these traces do not show. Record all ranks with `tracekit collect`."
        )
    every_pass = np.arange(len(passes))
    first, last = (extreme(passes.step, every_pass, len(steps)) for extreme in (min_by, max_by))
    return Grid(step[whole], row[whole], first=first[step[whole]], last=last[step[whole]])


def _chains(job: Job) -> Array:
    """For each file, a code that it shares with the files that it passes activations to and from."""
    rows = waits(job)
    sends = rows[rows["direct"] & rows["matched"]]
    stage = pd.Series(stages(job)[sends["file"]], sends.index)
    sends = sends[stage.groupby(sends["instance"]).transform("nunique") > 1]
    return components(sends["file"].to_numpy(), sends["instance"].to_numpy(), len(job.files))
