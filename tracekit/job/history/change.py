"""One way in which steps were slower than usual, and the part and ranks in which the time went."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd

from tracekit.job.history.series import PART_COLUMNS, Series
from tracekit.model.columns import Array
from tracekit.model.sites import Site
from tracekit.model.vocabulary.stalls import EVALUATING_FUNCTION

# Steps must differ by this factor to count as slower. A busy host moves them by a tenth or so.
SLOWER = 1.2
# Less than this is lost to any hiccup of the machine, however large a share of a very short run it is.
SMALLEST_LOSS_US = 250_000
_DOMINANT_SHARE = 0.6  # A part with this share of a rank's growth explains the change there.
_NEGLIGIBLE_SHARE = 0.25  # A part with this share or less explains none of it.
# No rank waits for another in the loader, and rarely in a save that the others do not make.
_OWN_WORK = ("data_us", "checkpoint_us")


class GrownLine(NamedTuple):
    site: Site
    of_growth: float  # its share of the added time
    usual_share: float  # of the step
    slow_share: float
    samples: int
    functions: frozenset[str]  # of the user's, that call it or that it calls
    runs_model: bool
    thread: str  # the other thread that runs it, and holds the GIL meanwhile; or empty


@dataclass(frozen=True)
class Change:
    kind: str  # slowdown, drift, periodic_spike or spikes
    first_step: int
    last_step: int
    before_us: float  # the usual step
    after_us: float  # the slow one; for a drift, at its end
    lost_us: float
    ongoing: bool  # at the end of the log
    part: str = ""
    ranks: tuple[int, ...] = ()
    period: int | None = None
    count: int | None = None  # of spikes
    spike_steps: tuple[int, ...] = ()  # those that the log shows; a row of many steps shows only one
    calls_eval: bool = False  # whether these steps call `model.eval()`, and the others do not
    is_beside_rollouts: bool = False  # whether these are some of a cycle's rollouts, with further work
    lines: tuple[GrownLine, ...] = ()  # in which the added time is spent, the costliest first
    busy_cores: bool = False  # whether much of that time was a wait for a core
    is_from_shares: bool = False  # Then `before_us` is worked out from a line's share, and was not timed.

    @property
    def evaluates(self) -> bool:
        """A loop that never calls `model.eval()` is known by the name of its function."""
        names = [name for line in self.lines[:1] if line.runs_model for name in line.functions]
        is_named = self.count is not None and any(map(EVALUATING_FUNCTION.search, names))
        plays_without_learning = self.is_beside_rollouts and bool(names)
        return (self.calls_eval or is_named or plays_without_learning) and self.part != "checkpoint"

    def shown_in(self, steps: Array) -> Array:
        """How much of the change each step shows, from 0 to 1. NaN for those that are no fair comparison."""
        first, last = self.first_step, self.last_step
        if self.kind == "drift":
            return np.where(steps >= first, np.minimum((steps - first) / max(last - first, 1), 1), np.nan)
        if self.kind == "slowdown":
            return np.where(steps <= last, steps >= first, np.nan)
        if self.period is None:
            return np.isin(steps, self.spike_steps).astype(float)
        is_near = (steps > first - self.period) & (steps < last + self.period)
        return np.where(is_near, (steps - first) % self.period == 0, np.nan)

    def holds(self, step: int) -> bool:
        """Whether a step shows this change."""
        if step < self.first_step or (step > self.last_step and not self.ongoing):
            return False
        if self.kind == "drift":  # Only towards its end has it become large.
            return step >= (self.first_step + self.last_step) / 2
        if self.period is not None:
            return (step - self.first_step) % self.period == 0
        return self.kind == "slowdown" or step in self.spike_steps


def part_and_ranks(series: Series, usual_rows: Array, slow_rows: Array) -> tuple[str, tuple[int, ...]]:
    """Where the added time went, and on which ranks if the log can tell. Rows are indices into the series.

    The ranks run in lockstep, so all become equally slow. But those that wait do so in another part than the
    one that keeps them waiting.
    """
    shares = _shares_of_growth(series, usual_rows, slow_rows)
    if not len(shares):
        return "", ()
    for column in PART_COLUMNS:
        grew, spared = shares[column] >= _DOMINANT_SHARE, shares[column] <= _NEGLIGIBLE_SHARE
        if grew.any() and spared.any() and _is_cause(series, column, grew, shares[spared]):
            return column.removesuffix("_us"), tuple(shares.index[grew].tolist())
    typical = shares.median()
    return (str(typical.idxmax()).removesuffix("_us") if typical.max() >= _DOMINANT_SHARE else ""), ()


def _is_cause(series: Series, column: str, grew: "pd.Series[bool]", others: pd.DataFrame) -> bool:
    """Whether the ranks that grew in this part hold the others up, rather than wait for them."""
    if column in _OWN_WORK:
        return True
    # A host waits for its GPU wherever it happens to sync, so one rank that logs a loss would look guilty.
    if series.on_accelerator or (others[list(_OWN_WORK)] >= _DOMINANT_SHARE).any(axis=None):
        return False
    # Data parallelism waits in the backward pass, so a tie can be broken in that one case.
    others_wait_for_gradients = column == "forward_us" and bool(
        (others["backward_us"] >= _DOMINANT_SHARE).all()
    )
    others_agree = bool((others >= _DOMINANT_SHARE).all().any())
    return others_agree and (
        grew.sum() < len(others) or (grew.sum() == len(others) and others_wait_for_gradients)
    )


def _shares_of_growth(series: Series, usual_rows: Array, slow_rows: Array) -> pd.DataFrame:
    """For each rank, each part's share of the time that slow rows have over usual ones."""
    logs = series.by_rank
    usual, slow = logs[logs["row"].isin(usual_rows)], logs[logs["row"].isin(slow_rows)]
    usual_parts = usual[PART_COLUMNS].div(usual["steps"], axis=0).groupby(usual["rank"]).median()
    expected = usual_parts.reindex(slow["rank"]).to_numpy() * slow["steps"].to_numpy()[:, np.newaxis]
    growth = (slow[PART_COLUMNS] - expected).groupby(slow["rank"]).median().clip(lower=0)
    total = growth.sum(axis=1)
    # A rank that did not slow down with the others has no share in anything.
    shares: pd.DataFrame = growth.div(total.clip(lower=max(total.max() / 2, 1)), axis=0)
    return shares.dropna()
