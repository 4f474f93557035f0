"""What schedule does the pipeline run, and how does its bubble compare with that schedule's?"""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from tracekit.job.account.ledger import ledger
from tracekit.job.comm.matching.match import matching
from tracekit.job.comm.stages import pipelined, stage_by_rank, stages
from tracekit.job.counted_steps import job_steps, weights
from tracekit.job.job import Job, once
from tracekit.model.table import Table
from tracekit.model.vocabulary.frameworks import schedule_name, splits_backward

_NEEDS = "The traces show no pipeline."
PIPELINE = Table(
    "pipeline",
    "Each pipeline stage, as means over its ranks and the counted steps.",
    {
        "stage": "The stage, or the first of a rank's several stages. It is empty where it is unknown.",
        "ranks": "The ranks that run it.",
        "schedule": "The schedule, as recorded or as the order of the work shows it.",
        "microbatches": "Microbatches per step.",
        "compute_us": "Compute time.",
        "busy_us": "All time outside the bubble.",
        "bubble_us": "Time waiting for another stage.",
        "bubble_share": "The bubble as a share of the step.",
        "theoretical_share": "The share with equal stages and free sends; empty if the schedule is unknown.",
        "imbalance": "By what share its compute time exceeds the mean of all stages.",
    },
    _NEEDS,
)
MICROBATCHES = Table(
    "microbatches",
    "The measured schedule: when each stage worked on each microbatch.",
    {
        "rank": "The rank.",
        "window": "The profiling window.",
        "step": "The step.",
        "stage": "The stage.",
        "microbatch": "The microbatch, counted from 0.",
        "action": "`F` forward, `B` backward; `I` and `W` for a backward split into input and weight parts.",
        "start_us": "When its first compute started, on the window's common clock.",
        "end_us": "When its last compute ended.",
    },
    _NEEDS,
)


@dataclass(frozen=True)
class Schedule:
    name: str  # '' where unknown
    depth: int  # ranks along the pipeline; 0 where unknown
    chunks: int  # stages per rank
    microbatches: int

    @property
    def bubble_share(self) -> float:
        if not (self.name and self.depth and self.microbatches):
            return float("nan")
        # With the backward split in equal parts, the weight part fills two thirds of the ramp.
        work = self.microbatches * self.chunks * (3 if splits_backward(self.name) else 1)
        return (self.depth - 1) / (work + self.depth - 1)


@once
def _spans(job: Job) -> pd.DataFrame:
    rows = job.gather("microbatches")
    return rows.assign(stage=rows["stage"].where(rows["stage"] >= 0, stages(job)[rows["file"]]))


@once
def schedule(job: Job) -> Schedule:
    noted, spans = job.noted("pipeline"), _spans(job)
    spans = spans[weights(job, spans["step_index"]) > 0]
    if not len(spans):
        return Schedule(name="", depth=0, chunks=1, microbatches=0)
    chunks = int(spans.groupby("step_index")["stage"].nunique().max())
    if isinstance(noted.get("stages"), int):
        depth = noted["stages"] // chunks
    else:
        all_stages_known = job.complete and stages(job).min() >= 0
        depth = len(set(stages(job))) if all_stages_known else 0
    return Schedule(
        name=schedule_name(str(noted.get("schedule", ""))) or _name_from_order(spans, chunks),
        depth=depth,
        chunks=chunks,
        microbatches=int(spans["microbatch"].max()) + 1,
    )


def _name_from_order(spans: pd.DataFrame, chunks: int) -> str:
    """The schedule that the last stage's order of forward and backward passes shows, or ''."""
    last_stage = spans[spans["stage"] == spans["stage"].max()]
    one_step = spans[spans["step_index"] == last_stage["step_index"].iloc[0]].sort_values("start")
    order = "".join(one_step["action"])
    if "W" in order:
        return "InterleavedZeroBubble"
    if "B" not in order or order.count("F") < 2:
        return ""
    if "BF" in order:
        return "Interleaved1F1B" if chunks > 1 else "1F1B"
    if chunks > 1:
        return "LoopedBFS"
    # An early stage of 1F1B also runs all its forwards first when there are few microbatches.
    return "GPipe" if one_step["stage"].max() > 0 else ""


@once
def pipeline(job: Job) -> pd.DataFrame:
    return pipeline_on(job, job.ranks)


def pipeline_on(job: Job, ranks: list[int]) -> pd.DataFrame:
    """As means over some ranks. The imbalance is still against all stages."""
    if not pipelined(job):
        return PIPELINE.frame()
    rows, plan = ledger(job), schedule(job)
    stage = rows["rank"].map(stage_by_rank(job)).rename("stage")
    all_stages_us = rows.groupby(stage)["compute_us"].mean()
    by_stage = rows[rows["rank"].isin(ranks)].groupby(stage)
    result = (
        by_stage[["compute_us", "step_us", "pipeline_bubble_us"]]
        .mean()
        .rename(columns={"pipeline_bubble_us": "bubble_us"})
    )
    result = result.assign(
        ranks=by_stage["rank"].agg(list),
        schedule=plan.name,
        microbatches=plan.microbatches,
        busy_us=result["step_us"] - result["bubble_us"],
        bubble_share=result["bubble_us"] / result["step_us"],
        theoretical_share=plan.bubble_share,
        imbalance=result["compute_us"] / all_stages_us.mean() - 1 if len(all_stages_us) > 1 else np.nan,
    ).reset_index()
    unknown_last = np.lexsort((result["stage"].abs(), result["stage"] < 0))
    result["stage"] = result["stage"].where(result["stage"] >= 0).astype("Int64")
    return PIPELINE.frame(result.iloc[unknown_last])


def microbatches(job: Job) -> pd.DataFrame:
    rows, steps, clocks = _spans(job), job_steps(job), matching(job).clocks
    rows = rows[steps["chosen"].to_numpy()[rows["step_index"]]]
    file = rows["file"].to_numpy()
    rows = rows.assign(
        step=steps["step"].to_numpy()[rows["step_index"]],
        start_ns=clocks.align(file, rows["start"].to_numpy()),
        end_ns=clocks.align(file, rows["end"].to_numpy()),
    )
    return MICROBATCHES.frame(rows.sort_values(["window", "rank", "start_ns"]))
