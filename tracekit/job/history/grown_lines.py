"""The lines in which a change's added time is spent, from the slow samples of the training thread.

Lines are compared by their shares of the samples, which stay as they are when a whole host slows down.
"""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np
import pandas as pd

from tracekit.job.history.busy_cores import is_due_to_busy_cores
from tracekit.job.history.change import Change, GrownLine
from tracekit.job.history.series import Series
from tracekit.model.sites import Site, SiteKind
from tracekit.read.live import LineSamples

MOST_RANKS = 32  # More would add time, and no evidence.
_FEWEST_SAMPLES, _FEWEST_STEPS = 6, 3  # of a line, among the slow steps
# By how much its share must rise. A single rank is one of several tries, so it needs more.
_STANDARD_ERRORS, _STANDARD_ERRORS_ON_ONE_RANK = 3.0, 4.0
# The factor by which its time must grow against the rest of the step. A busy host slows some lines more than
# others, such as those that compute against those that sleep.
_LEAST_FACTOR, _LEAST_FACTOR_IF_NOISY = 1.5, 4.0
_LEAST_OF_GROWTH = 0.25
_AS_CLEAR = 0.7  # A line is named instead of its caller if it has this share of the caller's standard errors.
_MOST_LINES = 3


def with_grown_lines(change: Change, series: Series, samples: Mapping[int, LineSamples]) -> Change:
    """Ranks that wait for another grow in an innocent line, so lines that cannot wait are tried first."""
    if not samples:
        return change
    if not change.is_from_shares:
        change = replace(change, busy_cores=is_due_to_busy_cores(change, samples))
    suspects = [rank for rank in change.ranks or samples if rank in samples]
    by_rank = {rank: _stacks(change, series, samples[rank]) for rank in suspects}
    by_rank = {rank: stacks for rank, stacks in by_rank.items() if len(stacks)}
    if not by_rank:
        return change
    pooled = pd.concat(by_rank.values(), ignore_index=True)
    lines = _grown(change, pooled, _STANDARD_ERRORS)
    for stacks in by_rank.values():
        lines = lines or _grown(change, stacks, _STANDARD_ERRORS_ON_ONE_RANK)
    if lines:
        return _on_its_ranks(change, series, by_rank, lines)
    if change.busy_cores or change.kind == "spikes":
        return change
    lines = _grown(change, pooled.assign(may_wait=False), _STANDARD_ERRORS)
    is_everywhere = lines and len(_ranks_with(change, by_rank, lines[0].site)) == len(by_rank)
    return replace(change, lines=lines) if is_everywhere else change


def _on_its_ranks(
    change: Change, series: Series, by_rank: dict[int, pd.DataFrame], lines: tuple[GrownLine, ...]
) -> Change:
    """If few ranks have the lines, it is measured on those, and they hold the others up."""
    ranks = _ranks_with(change, by_rank, lines[0].site)
    if not 0 < len(ranks) <= len(by_rank) / 2:
        return replace(change, lines=lines)
    own = _grown(change, pd.concat([by_rank[rank] for rank in ranks], ignore_index=True), _STANDARD_ERRORS)
    saw_all = len(by_rank) == series.rank_count
    blamed = tuple(ranks) if saw_all and not series.on_accelerator else change.ranks
    return replace(change, lines=own or lines, ranks=blamed)


def _ranks_with(change: Change, by_rank: dict[int, pd.DataFrame], site: Site) -> list[int]:
    growth = {
        rank: _growth(change, stacks, stacks[[site in one for one in stacks["sites"]]].assign(site=0))
        for rank, stacks in by_rank.items()
    }
    shares = pd.Series({rank: rows["of_growth"].sum() for rank, rows in growth.items()})
    return [int(rank) for rank in shares.index[shares > shares.max() / 4]]


def _stacks(change: Change, series: Series, samples: LineSamples) -> pd.DataFrame:
    """For each stack, sums over its samples of how much of the change their steps show."""
    steps = np.array(samples.step, dtype=np.int64)
    shown = change.shown_in(steps)
    frame = pd.DataFrame({"stack": samples.stack, "shown": shown, "squared": shown**2, "slow": shown > 0.5})
    frame = frame.assign(samples=1, slow_steps=np.where(frame["slow"], steps, np.nan))
    sums = frame[series.has_row_for(steps) & ~np.isnan(shown)].groupby("stack")
    stacks = sums[["samples", "shown", "squared", "slow"]].sum().join(sums["slow_steps"].nunique())
    sites = [Site(SiteKind.FRAME, name, file, line, checksum) for file, line, name, checksum in samples.lines]
    chosen = [samples.stacks[number] for number in stacks.index]
    has_peers = series.rank_count > 1
    return stacks.reset_index(drop=True).assign(
        sites=pd.Series([tuple(sites[line] for line in stack.lines) for stack in chosen], dtype=object),
        may_wait=[stack.may_wait and has_peers for stack in chosen],
        thread=[stack.thread for stack in chosen],
        in_model=[stack.in_model for stack in chosen],
    )


def _grown(change: Change, stacks: pd.DataFrame, standard_errors: float) -> tuple[GrownLine, ...]:
    """Each stack goes to its innermost line that grew about as clearly as any of its callers."""
    frames = stacks[~stacks["may_wait"]].assign(site=stacks["sites"]).explode("site").dropna(subset="site")
    inclusive = _growth(change, stacks, frames)
    clear = inclusive["errors"][_has_grown(change, inclusive, standard_errors)]
    # While another thread holds the GIL, the training thread's lines grow by how often they need it.
    of_others = clear.index.isin(frames["site"][frames["thread"] != ""])
    clear = clear[of_others] if of_others.any() else clear
    frames = frames.assign(errors=frames["site"].map(clear.to_dict()).astype(float))
    frames = frames[frames["errors"] >= _AS_CLEAR * frames.groupby(level=0)["errors"].transform("max")]
    frames = frames[~frames.index.duplicated()]
    own = _growth(change, stacks, frames)
    own = own[own["of_growth"] >= _LEAST_OF_GROWTH].nlargest(_MOST_LINES, "of_growth")
    # A change that was found by its line holds no other time.
    whole = own["of_growth"].sum() if change.is_from_shares else max(own["of_growth"].sum(), 1)
    lines = []
    for site, row in zip(own.index, own.to_dict("records"), strict=True):
        slow = frames[(frames["site"] == site) & (frames["slow"] > 0)]
        lines.append(
            GrownLine(
                site,
                of_growth=row["of_growth"] / whole,
                usual_share=row["usual_share"],
                slow_share=row["slow_share"],
                samples=int(row["samples"]),
                functions=frozenset(one.name for sites in slow["sites"] for one in sites),
                thread=slow["thread"].max(),
                runs_model=bool(slow["in_model"].any()),
            )
        )
    return tuple(lines)


def _growth(change: Change, stacks: pd.DataFrame, frames: pd.DataFrame) -> pd.DataFrame:
    """For each `site` of `frames`, its share of the samples as a straight line over the change.

    `errors` is the Cochran-Armitage test for trend, which for two groups is the two-proportion z-test.
    """
    count = stacks["samples"].sum()
    mean = stacks["shown"].sum() / count
    spread = stacks["squared"].sum() - count * mean**2
    sums = frames.groupby("site", sort=False)[["samples", "shown", "slow", "slow_steps"]].sum()
    sums = sums if spread > 1 else sums.iloc[:0]  # All samples are from one kind of step.
    share = sums["samples"] / count
    rise = (sums["shown"] - sums["samples"] * mean) / spread
    usual, slow = (share - rise * mean).clip(0, 0.999), (share + rise * (1 - mean)).clip(0, 0.999)
    # What the slow step would lose if the line went back to its old proportion to the rest.
    added_us = change.after_us * (slow - usual) / (1 - usual)
    return sums.assign(
        usual_share=usual,
        slow_share=slow,
        errors=rise * (spread / (share * (1 - share)).clip(lower=1e-9)) ** 0.5,
        of_growth=added_us / max(change.after_us - change.before_us, 1),
    )


def _has_grown(change: Change, growth: pd.DataFrame, standard_errors: float) -> "pd.Series[bool]":
    usual, slow = growth["usual_share"], growth["slow_share"]
    factor = _LEAST_FACTOR_IF_NOISY if change.busy_cores or change.kind == "spikes" else _LEAST_FACTOR
    return (
        (growth["errors"] >= standard_errors)
        & (slow * (1 - usual) >= factor * usual * (1 - slow))
        & (growth["of_growth"] >= _LEAST_OF_GROWTH)
        & (growth["slow"] >= _FEWEST_SAMPLES)
        & (growth["slow_steps"] >= min(change.count or _FEWEST_STEPS, _FEWEST_STEPS))
    )
