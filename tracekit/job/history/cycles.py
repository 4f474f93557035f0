"""An iteration that is more than one update: a rollout and its updates, or optimizers that take turns."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from pathlib import PurePosixPath

import pandas as pd

from tracekit.job.history.change import Change
from tracekit.job.history.series import Series
from tracekit.model.sites import Site, SiteKind
from tracekit.model.table import Table
from tracekit.model.vocabulary.stalls import ROLLOUT_FUNCTION
from tracekit.read.live import WallTotals
from tracekit.text import duration, printable, shorten

_FEWEST_CYCLES = 3
_THROUGHOUT = 0.8  # A part of a cycle recurs over this share of the job.
_UNEVEN = 1.5  # Optimizers whose counts differ by less step together, but for an overflow or a late start.
_LARGE_ROLLOUT = 0.2  # of the job. A rollout that nothing names must take this much.

CYCLE = Table(
    "cycle",
    "The parts of an iteration that is more than one update, by the host's clock.",
    {
        "part": "`rollout`, or `update`.",
        "optimizer": "The class of the optimizer, where several take turns.",
        "file": "The file of the rollout, or of the optimizer's step; empty if unknown.",
        "line": "Its line.",
        "count": "How often it comes in one cycle.",
        "each_us": "The mean time of one. An update includes the passes that lead up to it.",
        "share": "Its share of the cycle.",
    },
    "Each iteration is one update, or there is no step log.",
)


@dataclass(frozen=True)
class Part:
    name: str  # rollout or update
    count: float  # per cycle
    each_us: float
    site: Site | None = None
    optimizer: str = ""


@dataclass(frozen=True)
class Cycle:
    parts: tuple[Part, ...]
    steps: float  # per cycle
    rollouts: Change | None = None  # as the step log shows them

    @property
    def duration_us(self) -> float:
        return sum(part.count * part.each_us for part in self.parts)

    def explains(self, change: Change) -> bool:
        """Whether these spikes are only the cycle's longer steps."""
        if self.rollouts is not None:
            return change is self.rollouts
        return change.period is not None and change.period == round(self.steps) and not change.evaluates


def cycle_of(series: Series, changes: Sequence[Change], totals: WallTotals | None) -> Cycle | None:
    rollouts = next((change for change in changes if _is_rollout(change, series, totals)), None)
    if rollouts is not None:
        return _with_rollouts(rollouts, series)
    return _of_optimizers(totals) if totals else None


def _is_rollout(change: Change, series: Series, totals: WallTotals | None) -> bool:
    """Updates cannot begin before a rollout, and go on for no longer than one lasts them."""
    count, steps = change.count or 0, series.last_step
    gap = (change.last_step - change.first_step) / max(count - 1, 1)
    if count < _FEWEST_CYCLES or (count + 1) * gap < _THROUGHOUT * steps or change.part == "checkpoint":
        return False
    if any(ROLLOUT_FUNCTION.search(name) for line in change.lines for name in line.functions):
        return True
    if change.period is None or change.first_step % change.period:
        return False
    if (
        totals
        and totals.before_first_step.get("generation")
        and totals.counts.get("generation", 0) >= count / 2
    ):
        return True
    # Data that is made in each cycle does not come from a DataLoader, or from a new one each time.
    new_loaders = totals.counts.get("epoch_start", 0) if totals else 0
    makes_data = not series.by_rank["data_us"].median() or new_loaders >= count / 2
    runs_model = any(line.runs_model for line in change.lines)
    is_large = change.lost_us >= _LARGE_ROLLOUT * series.total_us
    return makes_data and runs_model and is_large and not change.evaluates


def _with_rollouts(rollouts: Change, series: Series) -> Cycle:
    count = rollouts.count or 1
    steps = rollouts.period or (rollouts.last_step - rollouts.first_step) / (count - 1)
    rows = series.rows[series.rows["profiled"] == 0]
    rollout_us = rollouts.lost_us / count
    held = (rows["steps"][rows["slowest_step"].isin(rollouts.spike_steps)] / steps).clip(lower=1).sum()
    update_us = max(rows["duration_us"].sum() - held * rollout_us, 0) / max(rows["steps"].sum(), 1)
    site = rollouts.lines[0].site if rollouts.lines else None
    return Cycle((Part("rollout", 1, rollout_us, site), Part("update", steps, update_us)), steps, rollouts)


def _of_optimizers(totals: WallTotals) -> Cycle | None:
    span = max((kind.last for kind in totals.updates), default=0)
    kinds = [
        kind
        for kind in totals.updates
        if kind.timed >= _FEWEST_CYCLES
        and (kind.last - kind.first) * (1 + 2 / kind.count) >= _THROUGHOUT * span
    ]
    # Between the first and the last update of the rarest one lie whole cycles.
    rates = [(kind.count - 1) / max(kind.last - kind.first, 1) for kind in kinds]
    if not kinds or max(rates) < _UNEVEN * min(rates):
        return None
    parts = [
        Part(
            "update",
            rate / min(rates),
            1e6 * kind.seconds / kind.timed,
            Site(SiteKind.FRAME, kind.line[2], kind.line[0], kind.line[1]) if kind.line else None,
            kind.optimizer,
        )
        for kind, rate in zip(kinds, rates, strict=True)
    ]
    parts.sort(key=lambda part: -part.count)
    return Cycle(tuple(parts), steps=totals.steps / max(span, 1) / min(rates))


def cycle_table(cycle: Cycle | None) -> pd.DataFrame:
    if cycle is None:
        return CYCLE.frame()
    rows = [
        vars(part)
        | {"part": part.name, "share": part.count * part.each_us / max(cycle.duration_us, 1)}
        | {"file": part.site.file if part.site else "", "line": part.site.line if part.site else None}
        for part in cycle.parts
    ]
    return CYCLE.frame(rows).astype({"line": "Int64"})


def cycle_text(cycle: Cycle, recorded: Collection[int]) -> str:
    """`recorded` holds the steps that the findings rest on."""
    parts = ", then ".join(_part_text(cycle, part) for part in cycle.parts)
    text = f"The job runs in cycles of {duration(cycle.duration_us)}: {parts}."
    steps = round(cycle.steps)
    if 0 < len(recorded) < steps:
        text += f" The recorded steps are only a part of one; `--active {steps}` records a whole cycle."
    return text


def _part_text(cycle: Cycle, part: Part) -> str:
    count = f"{part.count:.0f}" if abs(part.count - round(part.count)) < 0.15 else f"about {part.count:.1f}"
    what, each = (f"one {part.name}", "") if count == "1" else (f"{count} {part.name}s", " each")
    by = f" by {shorten(part.optimizer, 40)}" if part.optimizer else ""
    at = f" at {PurePosixPath(part.site.file).name}:{part.site.line}" if part.site else ""
    share = part.count * part.each_us / max(cycle.duration_us, 1)
    return printable(f"{what}{by}{at} ({duration(part.each_us)}{each}, {share:.0%})")
