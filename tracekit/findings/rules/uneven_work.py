"""Ranks or microbatches are given different amounts of work, and each step lasts as long as the largest."""

from dataclasses import replace

import numpy as np
import pandas as pd

from tracekit.findings import advice
from tracekit.findings.candidate import worst_first
from tracekit.findings.claims import caused_by
from tracekit.findings.comparisons import over_peers
from tracekit.findings.noise import exceeds_noise
from tracekit.findings.remedy import sentences
from tracekit.findings.suspect import Settings, Suspect
from tracekit.findings.wording import of_step, quoted
from tracekit.job.account.user_lines import costliest_lines
from tracekit.job.counted_steps import job_steps, mean_step_ns, weights
from tracekit.job.job import Job
from tracekit.job.layout.layout import layout
from tracekit.job.peers.excess import excess
from tracekit.job.peers.peers import DEVICE_WORK, own_times, peer_codes
from tracekit.job.peers.slow_ranks import slow_step_indices
from tracekit.job.peers.workload import operators_by_step
from tracekit.model.columns import Array
from tracekit.model.terms import Cause, Phase
from tracekit.replay.changes import Change
from tracekit.text import duration, rank_list

# A long sequence lengthens a microbatch's forward and its backward alike, which chance does not.
_LEAST_CORRELATION = 0.7
_LEAST_SIGNIFICANCE = 3.5  # standard errors of that correlation; chance reaches it once in 4,000 runs
_LEAST_VARIATION = 0.1  # the typical microbatch's distance from its stage's mean; less costs under 3%

_BALANCE_SHARDS = (
    "Give each rank an equal share of the optimizer's work: split the largest parameters, or shard with "
    "`fully_shard`, which divides every parameter evenly."
)
_MOVES_WORK = "A fix moves that work, and removes none."


def find(job: Job, cells: pd.DataFrame) -> list[Suspect]:
    return [_evened(suspect) for suspect in _between_ranks(job, cells) or _between_microbatches(job)]


def _evened(suspect: Suspect) -> Suspect:
    """With the saving of `--even-work`, where the traces show enough to replay that."""
    return replace(suspect, settings=Settings([(Change(even_work=True), suspect.advice)], suspect.evidence))


def _between_ranks(job: Job, cells: pd.DataFrame) -> list[Suspect]:
    steps = job_steps(job)
    uneven_ns = pd.Series(excess(job).of("uneven_work"))
    by_peers = uneven_ns.groupby(peer_codes(job))
    # What the busiest of each step's peers has beyond their mean is what evening the work out removes.
    spare_ns = _per_step(job, by_peers.transform("max") - by_peers.transform("mean"))
    if not exceeds_noise(job, spare_ns):
        return []

    compute = pd.Series(own_times(job)[:, DEVICE_WORK]).groupby(peer_codes(job))
    most_ns, mean_ns = (_per_step(job, compute.transform(how)) for how in ("max", "mean"))
    busiest = np.flatnonzero(steps["counted"] & (uneven_ns == by_peers.transform("max")) & (uneven_ns > 0))
    ranks = worst_first((uneven_ns * steps["weight"]).groupby(steps["rank"]).sum())
    busiest_steps = steps.iloc[busiest]
    moves = busiest_steps["rank"].nunique() > busiest_steps.groupby("key").size().max()
    who = "which changes from step to step" if moves else rank_list(busiest_steps["rank"])
    more = over_peers(job, caused_by(cells, Cause.COMPUTE), busiest)
    phase, shapes = _what_shapes_show(job, busiest)
    return [
        Suspect(
            kind="uneven_work",
            ranks=ranks,
            title="Work is spread unevenly, so the average rank has nothing to do for "
            f"{of_step(job, most_ns - mean_ns)}",
            evidence=sentences(
                f"The busiest rank ({who}) computes for {duration(most_ns / 1000)} per step, and the average "
                f"rank for {duration(mean_ns / 1000)}.",
                shapes or "A slow device would stay on one rank, so the ranks' work must differ.",
                _MOVES_WORK,
            ),
            advice=_BALANCE_SHARDS if phase == Phase.OPTIMIZER else _balance(job, "rank"),
            claim=more,
            sites=costliest_lines(job, more, "time_ns"),
            bound_ns=most_ns - mean_ns,
            named_ns=most_ns - mean_ns,
            why_more="the ranks also wait for each other within a step, wherever their work differs",
        )
    ]


def _per_step(job: Job, by_step_ns: "pd.Series[float]") -> float:
    return float(np.average(by_step_ns, weights=job_steps(job)["weight"]))


def _what_shapes_show(job: Job, busiest: Array) -> tuple[Phase, str]:
    """The phase and the operator with the most additional work; no sentence if calls and shapes show none."""
    rows = operators_by_step(job)
    rows = rows[rows["step_index"].isin(busiest)]
    rows = rows.assign(explained_ns=rows["larger_inputs_ns"] + rows["more_calls_ns"])
    if not rows["explained_ns"].sum() >= excess(job).of("uneven_work")[busiest].sum() / 2:
        return Phase.OTHER, ""
    by_operator = rows.groupby(["name", "phase"])["explained_ns"].sum()
    name, phase = by_operator.index[int(by_operator.argmax())]
    own = rows[(rows["name"] == name) & (rows["phase"] == phase)].sum(numeric_only=True)
    if own["larger_inputs_ns"] > own["more_calls_ns"]:
        times = own["size"] / own["baseline_size"]
        return Phase(phase), f"By its shapes, {quoted(name)} has {times:.1f} times its peers' work there."
    calls, baseline_calls = own["calls"] / len(busiest), own["baseline_calls"] / len(busiest)
    return Phase(phase), f"It runs {quoted(name)} {calls:,.0f} times, and its peers {baseline_calls:,.0f}."


def _balance(job: Job, unit: str) -> str:
    has_experts = "EP" in layout(job) or "experts" in job.features
    return sentences(
        advice.BALANCE_BATCHES.for_job(job, unit=unit),
        advice.BALANCE_EXPERTS.for_job(job) if has_experts else "",
    )


def _between_microbatches(job: Job) -> list[Suspect]:
    if not any(len(file.summary.microbatches) for file in job.files):
        return []
    rows = job.gather("microbatches")
    rows = rows[(weights(job, rows["step_index"]) > 0) & rows["action"].isin(["F", "B", "I"])]
    rows = rows[~rows["step_index"].isin(slow_step_indices(job))]
    rows = rows.assign(ns=rows["end"] - rows["start"], is_forward=rows["action"] == "F")
    stage_mean_ns = rows.groupby(["step_index", "stage", "is_forward"])["ns"].transform("mean")
    rows["relative"] = rows["ns"] / stage_mean_ns.clip(lower=1)
    pairs = rows.pivot_table("relative", ["step_index", "stage", "microbatch"], "is_forward").dropna()
    if pairs.shape[1] < 2 or not (pairs - 1).abs().median().min() >= _LEAST_VARIATION:
        return []
    forward, backward = pairs.rank().to_numpy().T  # by order, so that one outlier cannot make a correlation
    correlation = np.corrcoef(forward, backward)[0, 1]
    if not correlation >= max(_LEAST_CORRELATION, _LEAST_SIGNIFICANCE / np.sqrt(len(pairs))):
        return []

    longest = rows.groupby(["step_index", "stage", "is_forward"])["relative"].max().mean()
    return [
        Suspect(
            kind="uneven_work",
            ranks=sorted(int(rank) for rank in rows["rank"].unique()),
            title=f"Work is spread unevenly: a step's largest microbatch takes {longest:.1f} times as long "
            "as the average one",
            evidence=sentences(
                "Microbatches that are long in forward are long in backward too, so their work must differ. "
                "The other stages wait while a long one passes through the pipeline.",
                _MOVES_WORK,
            ),
            advice=_balance(job, "microbatch"),
            bound_ns=(1 - 1 / longest) * mean_step_ns(job),
        )
    ]
