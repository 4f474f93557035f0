"""How the ranks differ, and who waits for whom."""

from typing import Any

import pandas as pd

from tracekit.job.counted_steps import job_steps
from tracekit.job.layout.rank_groupings import groupings
from tracekit.job.peers.excess import excess
from tracekit.job.soundness import sound_part
from tracekit.loaded import Loaded, job_of
from tracekit.report.figures import charts, style
from tracekit.report.figures.kernels import without_gloo
from tracekit.report.figures.ledger import step_labels
from tracekit.report.figures.style import COLOURS, FEW_RANKS, Chart
from tracekit.report.waiting import waited_for_text, waits_are_known
from tracekit.report.whole_job import hidden_ranks, with_all_ranks
from tracekit.text import rank_list

WHOLE_STEP = "duration"
EXCESS = "excess"
_OTHER_MEASURES = {WHOLE_STEP: "step time", EXCESS: "time lost against peers"}
_BLAMED_SHOWN = 8


def group_choices(run: Loaded) -> list[str]:
    return list(groupings(job_of(run)))


def grouping_title(run: Loaded, grouping: str | None) -> str:
    """What one row of a chart is called."""
    known = groupings(job_of(run))
    return known[grouping].noun if grouping in known else "rank"


def causes(run: Loaded) -> list[str]:
    """What `by_step` can show."""
    steps = run.steps()
    present = [cause for cause in COLOURS if steps[f"{cause}_us"].any()]
    return [*present, WHOLE_STEP, EXCESS] if len(job_of(run).ranks) > 1 else [*present, WHOLE_STEP]


def cause_title(run: Loaded, cause: str) -> str:
    return (style.titles_for(run) | _OTHER_MEASURES)[cause]


def _steps_with_excess(run: Loaded) -> pd.DataFrame:
    """The table `steps` with `excess_us`, which is empty where a file is too damaged to be compared."""
    sound = sound_part(job_of(run))
    keys = ["rank", "window", "step"]
    beyond = job_steps(sound)[keys].assign(excess_us=excess(sound).total / 1000)
    return run.steps().merge(beyond, on=keys, how="left")


def telling_cause(run: Loaded) -> str:
    """The cause in which the ranks differ most. Waiting is a symptom, and counts for less."""
    if (run.findings()["kind"] == "straggler").any():
        return EXCESS  # stages differ by design, and would outshine a straggler in any single cause
    us = run.ledger().drop(columns=["rank", "step_us"])
    spread = us.max() - us.min() + us.max() / 1e6
    spread[["comm_wait_us", "pipeline_bubble_us"]] /= 4
    return str(spread.idxmax()).removesuffix("_us")


def typical_peer(run: Loaded, rank: int) -> int:
    """Of the other ranks of its stage, or else of all others, the one with the median wait."""
    stage = run.ranks().set_index("rank")["stage"].fillna(-1)
    wait = run.ledger().set_index("rank")["comm_wait_us"]
    others = wait.drop(rank)
    same = others[stage[others.index] == stage[rank]]
    peers = next((peers for peers in (same, others) if len(peers)), wait)
    return int(peers.sort_values(kind="stable").index[len(peers) // 2])


def _grouped(run: Loaded, rank: "pd.Series[int]", grouping: str | None) -> "pd.Series[Any]":
    return rank.map(groupings(job_of(run))[grouping].label) if grouping else rank.astype(object)


def by_step(run: Loaded, cause: str, grouping: str | None = None) -> Chart:
    steps = _steps_with_excess(run) if cause == EXCESS else run.steps()
    labels = step_labels(steps)
    rows = _grouped(run, steps["rank"], grouping)
    us = steps[f"{cause}_us"].groupby([rows, labels]).mean().unstack()
    order = labels[steps.sort_values(["window", "step"]).index].unique()
    us = us.reindex(index=rows.unique(), columns=order)
    noun, what = grouping_title(run, grouping), cause_title(run, cause)
    colour = COLOURS.get(cause, style.SERIES[1])
    wide = len(us) > 2 * FEW_RANKS
    axes = (noun, "step") if wide else ("step", noun)
    figure = charts.heat_map(us.T if wide else us, colour, *axes, from_zero=cause == EXCESS)
    waiting = _how_to_read_waits(run, cause)
    guide = waiting or f"Stronger colour is more time; a stripe through all steps is a slow {noun}."
    if cause == EXCESS:
        guide += " Each rank is compared with the ranks of its own pipeline stage, without communication."
    elif run.ranks()["stage"].nunique() > 1:
        guide += " Pipeline stages differ by design, so compare within a stage."
    means = us[labels[steps["counted"]].unique()].mean(axis=1).dropna()
    if len(means) > 1 and not waiting:
        most, usual = style.durations([means.max(), means.median()])
        where = f"`{means.idxmax()}`" if grouping else f"rank {means.idxmax()}"
        guide += f" Of the rows shown, the most is on {where}: {most}, against a median of {usual}."
    if not steps["counted"].all():
        guide += " Starred steps are left out of the statistics."
    return Chart(f"{what.capitalize()} by {noun} and step", figure, guide)


def _how_to_read_waits(run: Loaded, cause: str) -> str:
    """For a measure that is high on the ranks that are held up, and so blames nobody; else ''."""
    if cause == "comm_wait":
        return f"Stronger colour is more waiting, so the slow rank is a pale one. {waited_for_text(run)}"
    if cause == "pipeline_bubble":
        return "Stronger colour is more waiting for another stage, so the slow stage is a pale one."
    if cause == "comm_transfer" and not waits_are_known(run):
        return "Stronger colour is more time. It may be waiting, so the slow rank may be a pale one."
    if cause == WHOLE_STEP:
        return "Stronger colour is a longer step. Waiting counts too, so this does not tell who is slow."
    return ""


def by_group(run: Loaded, grouping: str) -> Chart:
    ledger = run.ledger()
    rows = ledger.filter(like="_us").groupby(_grouped(run, ledger["rank"], grouping), sort=False).mean()
    guide = "Each bar splits the step by cause, as a mean over the ranks of the group."
    if len(rows) > FEW_RANKS:
        guide += f" Of {len(rows):,} groups, those that wait least and most are shown."
        rows = rows.sort_values("comm_wait_us").iloc[[*range(FEW_RANKS - 4), *range(-4, 0)]]
    return Chart(
        f"The step by {grouping_title(run, grouping)}",
        charts.time_bars(rows.index, charts.cause_parts(rows, style.titles_for(run))),
        guide,
    )


def who_waits(run: Loaded, grouping: str | None = None) -> Chart | None:
    waits = run.wait_matrix()
    if not len(waits):
        return None
    waiter, awaited = (_grouped(run, waits[name], grouping) for name in ("rank", "waited_for"))
    us = waits["lost_us"].groupby([waiter, awaited], sort=False).sum().unstack()
    noun = grouping_title(run, grouping)
    guide = (
        "A cell is the waiting time per step that no compute hides, pipeline bubbles included. "
        "A strong column is one that the others wait for."
    )
    if grouping:
        sizes = _grouped(run, run.ledger()["rank"], grouping).value_counts()
        us = us.div(sizes[us.index], axis=0)
        guide += " Rows are means over their ranks."
    if max(us.shape) > FEW_RANKS:
        us = us[us.sum().nlargest(12).index]
        us = us.loc[us.sum(axis=1).nlargest(FEW_RANKS).index]
        guide += " Only those with the longest waits are shown."
    order = _grouped(run, pd.Series(job_of(run).ranks), grouping).unique()
    axes = [[one for one in order if one in axis or len(order) <= FEW_RANKS] for axis in us.axes]
    us = us.reindex(index=axes[0], columns=axes[1])
    figure = charts.heat_map(us, COLOURS["comm_wait"], f"{noun} waited for", f"waiting {noun}")
    return Chart("Who waits for whom", figure, guide)


def blame(run: Loaded) -> Chart | None:
    """Over all ranks, whatever the filter: without the culprit, an innocent rank's bar is the longest."""
    rows = with_all_ranks(run).blame().head(_BLAMED_SHOWN)
    if not len(rows):
        return None
    hidden = hidden_ranks(run)
    names = [f"rank {rank} (filtered out)" if rank in hidden else f"rank {rank}" for rank in rows["rank"]]
    figure = charts.time_bars(names, [("lost by the others, summed", COLOURS["comm_wait"], rows["lost_us"])])
    guide = "Each wait is followed through ranks that were themselves waiting, to the one at its root."
    job = job_of(run)
    sound = sound_part(job)
    if sound.complete:
        if not (with_all_ranks(run).findings()["kind"] == "straggler").any():
            guide += " The findings name no straggler, so being last need not mean being slow."
        return Chart("Who is to blame", figure, guide)
    left_out = set(job.ranks) - set(sound.ranks)
    unseen = f"{rank_list(left_out)}, whose traces are unusable" if left_out else "a rank without a trace"
    guide += f" This blames nobody: the ranks shown may themselves be waiting for {unseen}."
    return Chart("Who arrives last, of the usable ranks", figure, guide)


def side_by_side(run: Loaded, first: int, second: int) -> Chart:
    phases = run.select(ranks=[first, second]).phases()
    order = {phase: place for place, phase in enumerate(phases["phase"].unique())}
    rows = phases.assign(order=phases["phase"].map(order), later=phases["rank"] != first)
    rows = rows.sort_values(["order", "later"])
    names = [f"{phase}, rank {rank}" for phase, rank in zip(rows["phase"], rows["rank"], strict=True)]
    guide = "In a phase where one rank waits, look for what takes longer on the other."
    return Chart(
        f"Rank {first} beside rank {second}",
        charts.time_bars(names, charts.cause_parts(rows, style.titles_for(run))),
        guide,
    )


def differences(run: Loaded, first: int, second: int) -> pd.DataFrame:
    """Two ranks' kernels and host sites, the largest difference first."""
    pair = run.select(ranks=[first, second])
    kernels, sites = without_gloo(run, pair.kernels_by_rank()), pair.host_sites()
    rows = pd.concat(
        [
            kernels.assign(where="device", us=kernels["per_step_us"]),
            sites.assign(where="host", name=sites["site"], us=sites["host_us"]),
        ]
    )
    us = rows.groupby(["where", "name", "rank"])["us"].sum().astype(float).unstack()
    us = us.reindex(columns=[first, second]).fillna(0)
    us.columns = pd.Index([f"rank_{first}_us", f"rank_{second}_us"])
    us["difference_us"] = us.iloc[:, 0] - us.iloc[:, 1]
    return us.sort_values("difference_us", key=abs, ascending=False).reset_index()
