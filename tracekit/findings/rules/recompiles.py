"""`torch.compile` compiles again in steps that should only run what it has compiled."""

import pandas as pd

from tracekit.findings import advice
from tracekit.findings.host_time import beyond_profiler, profiler_note, rank_means, rows_of, worst_rank
from tracekit.findings.remedy import sentences
from tracekit.findings.suspect import Basis, Suspect, of_step, worst_first
from tracekit.job.account.user_lines import costliest_lines
from tracekit.job.counted_steps import job_steps
from tracekit.job.job import Job
from tracekit.model.sites import COMPILATION
from tracekit.model.terms import Owner
from tracekit.replay.edits import owned_by
from tracekit.text import duration, plural


def compilation_rows(job: Job) -> pd.DataFrame:
    """Host time in the compiler, with the guards that every call of a compiled model checks left out."""
    rows = rows_of(job, Owner.COMPILE)
    return rows[rows["site"] == COMPILATION]


def find(job: Job) -> list[Suspect]:
    rows, steps = compilation_rows(job), job_steps(job)
    means = rank_means(job, rows)
    worst = worst_rank(means, "net_host_ns")
    if not beyond_profiler(job, worst["host_ns"], worst["profiler_ns"]):
        return []
    ranks = worst_first(means["net_host_ns"])
    compiling_ns = means["net_host_ns"][ranks].mean()
    by_step = rows.groupby("step_index")["host_ns"].sum()
    by_step = by_step[steps["counted"][by_step.index]]
    compiling_steps = steps["key"][by_step.index].nunique()
    counted_steps = steps["key"][steps["counted"]].nunique()
    may_be_warm_up = (
        "If the job had only just started, this may be the first compilation: profile later steps with "
        "`--skip` to see whether it goes on."
    )
    return [
        Suspect(
            kind="recompiles",
            ranks=ranks,
            title=f"`torch.compile` compiles during training, for {of_step(job, compiling_ns)}",
            evidence=sentences(
                f"It compiled in {compiling_steps} of {plural(counted_steps, 'step')}, for up to "
                f"{duration(by_step.max() / 1000)}. The saving assumes that it goes on at this rate.",
                may_be_warm_up if compiling_steps == 1 else "",
                profiler_note(job, compiling_ns, means["profiler_ns"][ranks].mean()),
            ),
            advice=advice.STABLE_GRAPHS.for_job(job),
            # Ranks that compile in different steps each hold up the others.
            bound_ns=(by_step * steps["weight"]).groupby(steps["key"]).max().sum() - worst["profiler_ns"],
            repair=lambda replay: replay.scaled(owned_by(replay, Owner.COMPILE), 0),
            basis=Basis.BOUND,
            named_ns=compiling_ns,
            why_more="all ranks wait for whichever one compiles",
            sites=costliest_lines(job, rows, "host_ns"),
        )
    ]
