"""All that the ranks' logs say of the job's time: its changes with their lines, its cycle and its parts."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, replace

from tracekit.job.history.change import SMALLEST_LOSS_US, Change
from tracekit.job.history.changes import changes_that_matter
from tracekit.job.history.cycles import Cycle, cycle_of
from tracekit.job.history.grown_lines import MOST_RANKS, with_grown_lines
from tracekit.job.history.known_work import with_known_work
from tracekit.job.history.rising_lines import rising_line
from tracekit.job.history.series import Series
from tracekit.job.history.spikes import longer_ones
from tracekit.job.history.wall_time import WallTime
from tracekit.read.live import LineSamples

_MOST_OF_LOSS = 0.75  # A drift that is taken for a jump seems to cost half as much as it does.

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
    changes = [part for change in changes for part in _told_apart(change, series, with_lines)]
    spikes = [change for change in changes if change.count]
    if rising := rising_line(series, samples_of(ranks[:MOST_RANKS]), spikes):
        changes = _with_rising_line(changes, with_lines(rising))
    cycle = cycle_of(series, changes, wall.totals if wall else None)
    rollouts = set(cycle.rollouts.spike_steps if cycle and cycle.rollouts else ())
    changes = [
        replace(change, is_beside_rollouts=bool(change.count) and rollouts >= set(change.spike_steps))
        for change in sorted(changes, key=lambda change: -change.lost_us)
        if cycle is None or not cycle.explains(change)
    ]
    if wall is not None:
        wall = with_known_work(wall, series, changes, cycle, samples_of([wall.rank]).get(wall.rank))
    return History(series, changes, cycle, wall)


def _told_apart(change: Change, series: Series, with_lines: Callable[[Change], Change]) -> list[Change]:
    """Splits off the longest of some periodic spikes, if they run a line that the others do not."""
    longer = longer_ones(series, change) if change.period and change.lines else None
    if longer is not None:
        longer = with_lines(longer)
        if longer.lines and longer.lines[0].site != change.lines[0].site:
            lines = tuple(line for line in change.lines if line.site != longer.lines[0].site)
            return [replace(change, lost_us=change.lost_us - longer.lost_us, lines=lines), longer]
    return [change]


def _with_rising_line(changes: list[Change], rising: Change) -> list[Change]:
    """Step times are more exact, so their account of the line stands if it is of one whole change."""
    if not rising.lines or rising.lost_us < SMALLEST_LOSS_US:
        return changes
    lasting = [change for change in changes if change.count is None]
    alike = [one for one in lasting if rising.lines[0].site in (line.site for line in one.lines)]
    is_one = len(alike) == 1 and alike[0].ongoing
    if is_one and (alike[0].kind == rising.kind or alike[0].lost_us >= _MOST_OF_LOSS * rising.lost_us):
        return changes
    if rising.kind == "slowdown" and any(one.kind == "drift" for one in alike):
        return changes  # A drift that begins late looks most like a jump.
    unexplained = [one for one in lasting if not one.lines and one.last_step >= rising.first_step]
    return [*(one for one in changes if one not in (*alike, *unexplained)), rising]
