"""One pipeline stage has more to do than the others, and sets the pace for all."""

from typing import Any

import pandas as pd

from tracekit.findings import advice
from tracekit.findings.finding import Basis
from tracekit.findings.noise import exceeds_noise
from tracekit.findings.suspect import Suspect
from tracekit.job.job import Job
from tracekit.job.layout.pipeline import pipeline
from tracekit.replay.edits import balanced_stages
from tracekit.text import duration, rank_list


def find(job: Job, cells: pd.DataFrame) -> list[Suspect]:
    stages = pipeline(job).sort_values("busy_us")
    if len(stages) < 2:
        return []
    lightest, busiest = stages.iloc[0], stages.iloc[-1]
    mean_busy_us = stages["busy_us"].mean()
    above_mean_ns = 1000 * (busiest["busy_us"] - mean_busy_us)
    if not exceeds_noise(job, above_mean_ns):
        return []
    return [
        Suspect(
            kind="stage_imbalance",
            ranks=list(busiest["ranks"]),
            title=f"In the pipeline, {_with_ranks(busiest)} has {busiest['busy_us'] / mean_busy_us - 1:.0%} "
            "more to do than the average stage",
            evidence=f"It is busy for {duration(busiest['busy_us'])} per step, and {_with_ranks(lightest)} "
            f"for {duration(lightest['busy_us'])}. The saving is for equal stages, which whole layers may "
            "not give.",
            advice=advice.MOVE_LAYERS.for_job(job, busiest=_name(busiest), lightest=_name(lightest)),
            bound_ns=above_mean_ns,
            repair=balanced_stages if stages["stage"].notna().all() else None,
            basis=Basis.BOUND,
        )
    ]


def _name(stage: "pd.Series[Any]") -> str:
    return (
        f"the stage on {rank_list(stage['ranks'])}" if pd.isna(stage["stage"]) else f"stage {stage['stage']}"
    )


def _with_ranks(stage: "pd.Series[Any]") -> str:
    return _name(stage) if pd.isna(stage["stage"]) else f"{_name(stage)} ({rank_list(stage['ranks'])})"
