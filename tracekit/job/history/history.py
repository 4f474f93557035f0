"""All that the ranks' logs say of the job's time: its changes with their lines, its cycle and its parts."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from tracekit.job.history.change import SMALLEST_LOSS_US, Change
from tracekit.job.history.changes import changes_that_matter
from tracekit.job.history.cycles import Cycle, cycle_of
from tracekit.job.history.grown_lines import MOST_RANKS, with_grown_lines
from tracekit.job.history.rising_lines import rising_line
from tracekit.job.history.series import Series
from tracekit.job.history.wall_time import WallTime
from tracekit.read.live import LineSamples
from tracekit_collectors.protocol.step_log import is_stall

SamplesOf = Callable[[Collection[int]], Mapping[int, LineSamples]]  # of those among the ranks that have any


@dataclass(frozen=True)
class History:
    series: Series | None = None
    changes: Sequence[Change] = ()  # the costliest first, and none that is only the cycle
    cycle: Cycle | None = None
    wall: WallTime | None = None

    def periodic_spike_in(self, step: int) -> Change | None:
        rollouts = [self.cycle.rollouts] if self.cycle and self.cycle.rollouts else []
        return next((one for one in (*self.changes, *rollouts) if one.period and one.holds(step)), None)


def history_of(series: Series | None, wall: WallTime | None, samples_of: SamplesOf) -> History:
    if series is None:
        return History(wall=wall)
    ranks = series.by_rank["rank"].unique().tolist()

    def with_lines(change: Change) -> Change:
        return with_grown_lines(
            change, series, samples_of([*dict.fromkeys([*change.ranks, *ranks])][:MOST_RANKS])
        )

    changes = [with_lines(change) for change in changes_that_matter(series)]
    spikes = [change for change in changes if change.count]
    if rising := rising_line(series, samples_of(ranks[:MOST_RANKS]), spikes):
        changes = _with_rising_line(changes, with_lines(rising))
    cycle = cycle_of(series, changes, wall.totals if wall else None)
    changes = [change for change in changes if cycle is None or not cycle.explains(change)]
    if wall is not None and cycle is not None and cycle.rollouts is not None:
        wall = _with_rollouts(wall, series, cycle.rollouts)
    for change in changes:
        if wall is not None and change.evaluates and change.count and not change.calls_eval:
            wall = _moved(wall, series, change, "evaluation", change.lost_us - wall.part_us["evaluation"])
    return History(series, changes, cycle, wall)


def _with_rising_line(changes: list[Change], rising: Change) -> list[Change]:
    """Step times are more exact, so their account of the line stands if it is of one change of that kind."""
    if not rising.lines or rising.lost_us < SMALLEST_LOSS_US:
        return changes
    lasting = [change for change in changes if change.count is None]
    alike = [one for one in lasting if rising.lines[0].site in (line.site for line in one.lines)]
    if [(one.kind, one.ongoing) for one in alike] == [(rising.kind, True)]:
        return changes
    if rising.kind == "slowdown" and any(one.kind == "drift" or not one.ongoing for one in alike[-1:]):
        return changes  # A late drift and a slowdown that has passed both look most like a jump.
    unexplained = [one for one in lasting if not (one.lines or one.busy_cores) and one.ongoing]
    kept = [one for one in changes if one not in (*alike, *unexplained)]
    return sorted([*kept, rising], key=lambda change: -change.lost_us)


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
    wall = wall.moved(
        untimed_us * profiled / count, "evaluation" if rollouts.calls_eval else "profiling", "generation"
    )
    wall = _moved(wall, series, rollouts, "generation", untimed_us * (1 - profiled / count))
    return wall if timed_first_us else wall.moved(each_us, "start_up", "generation")


def _moved(wall: WallTime, series: Series, spikes: Change, part: str, us: float) -> WallTime:
    """Takes their time from the parts to which a rank gave it, since it did not know what they were."""
    rows = series.rows[series.rows["slowest_step"].isin(spikes.spike_steps)]
    slowest_us, level_us = rows["slowest_us"].to_numpy(), rows["level_us"].to_numpy()
    are_stalls = is_stall(slowest_us / 1e6, level_us / 1e6, series.on_accelerator)
    stalled_share = np.average(are_stalls, weights=slowest_us - level_us)
    for source, share in (("evaluation", spikes.calls_eval), ("stalls", stalled_share), ("training", 1)):
        taken_us = min(max(us, 0) * share, wall.part_us[source])
        wall, us = wall.moved(taken_us, source, part, spikes.count), us - taken_us
    return wall
