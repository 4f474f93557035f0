"""Corrects a rank's totals of the wall time by what only the whole log shows, such as its rollouts."""

from collections.abc import Sequence

import numpy as np

from tracekit.job.history.change import Change
from tracekit.job.history.cycles import Cycle
from tracekit.job.history.series import Series
from tracekit.job.history.wall_time import WallTime
from tracekit.read.live import LineSamples
from tracekit_collectors.protocol.step_log import is_stall


def with_known_work(
    wall: WallTime,
    series: Series,
    changes: Sequence[Change],
    cycle: Cycle | None,
    samples: LineSamples | None,
) -> WallTime:
    if len(series.rows):  # Nothing marks where the first step begins.
        wall = wall.moved(float(series.column("level_us")[0]), "start_up", "training")
    if cycle is not None and cycle.rollouts is not None:
        wall = _with_rollouts(wall, series, cycle.rollouts)
    for change in changes:
        if change.evaluates and change.count and not change.calls_eval:
            wall = _moved(wall, series, change, "evaluation", change.lost_us - wall.part_us["evaluation"])
            if samples is not None and _comes_after_last_step(change, series, samples):
                wall = wall.moved(change.lost_us / change.count, "shutdown", "evaluation")
    return wall


def _with_rollouts(wall: WallTime, series: Series, rollouts: Change) -> WallTime:
    """A rank times only those that call `generate`. The first one comes before any step has ended."""
    each_us = rollouts.lost_us / (rollouts.count or 1)
    timed_first_us = 1e6 * wall.totals.before_first_step.get("generation", 0)
    if rollouts.period is None:
        count, profiled = rollouts.count or 1, 0
    else:
        steps = np.arange(rollouts.last_step, 0, -rollouts.period)
        count, profiled = len(steps), int((~series.has_row_for(steps)).sum())
    untimed_us = max(count * each_us + timed_first_us - wall.part_us["generation"], 0)
    source = "evaluation" if rollouts.calls_eval else "profiling"
    wall = wall.moved(untimed_us * profiled / count, source, "generation")
    wall = _moved(wall, series, rollouts, "generation", untimed_us * (1 - profiled / count))
    return wall if timed_first_us else wall.moved(each_us, "start_up", "generation")


def _moved(wall: WallTime, series: Series, spikes: Change, part: str, us: float) -> WallTime:
    """Takes their time from the parts to which a rank gave it, since it did not know what they were."""
    rows = series.rows[series.rows["slowest_step"].isin(spikes.spike_steps)]
    slowest_us, level_us = rows["slowest_us"].to_numpy(), rows["level_us"].to_numpy()
    are_stalls = is_stall(slowest_us / 1e6, level_us / 1e6, series.on_accelerator)
    shares = {
        "evaluation": (rows["evaluated"] > 0).mean() if part != "evaluation" else 0,
        "stalls": np.average(are_stalls, weights=slowest_us - level_us),
        "training": 1,
    }
    for source, share in shares.items():
        taken_us = min(max(us, 0) * share, wall.part_us[source])
        wall, us = wall.moved(taken_us, source, part, spikes.count), us - taken_us
    return wall


def _comes_after_last_step(change: Change, series: Series, samples: LineSamples) -> bool:
    stacks = np.unique(np.array(samples.stack)[np.array(samples.step) > series.last_step])
    lines = {samples.lines[line][:2] for stack in stacks for line in samples.stacks[stack].lines}
    return any((line.site.file, line.site.line) in lines for line in change.lines)
