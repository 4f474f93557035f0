"""The few sentences and rows that every form of the report opens with."""

from collections.abc import Hashable, Mapping
from typing import Any

import pandas as pd

from tracekit.errors import TracekitError
from tracekit.findings.finding import WHOLE_JOB_KINDS, Basis
from tracekit.findings.noise import MIN_SAVING_SHARE, min_saving_if_moved_ns
from tracekit.findings.remedy import sentences
from tracekit.findings.wording import file_and_line, quoted
from tracekit.job.account.cells import cells, launched_work
from tracekit.job.account.ledger import mean_ns
from tracekit.job.account.places import is_layer, line_places
from tracekit.job.account.unprofiled import Obstacle
from tracekit.job.account.user_lines import costliest_lines
from tracekit.job.counted_steps import (
    counted_step_count,
    device_unseen,
    job_steps,
    mean_step_ns,
    only_warm_up,
    per_step,
    spoiled_steps,
)
from tracekit.job.history.wall_time import long_duration
from tracekit.job.job import Job
from tracekit.job.soundness import cannot_tell, sound_part
from tracekit.loaded import Loaded, job_of, step_findings_of, wall_time_of
from tracekit.model.step_bounds import PROFILER_STEPS, WHOLE_TRACE
from tracekit.model.terms import Cause, Mode
from tracekit.report.judged_steps import left_out_text, only_warm_up_text, step_time_text
from tracekit.report.needless import unchecked_text, useful_text
from tracekit.report.throughput import NOTHING_GIVEN, Given, basis_of, compute_bound_text, throughput_text
from tracekit.tables.host.host import profiling_slowdown
from tracekit.text import duration, numbered, plural, rank_list

_LEAST_SHOWN = 0.0005  # of the step; a cause with less would be printed as zero
_LEAST_SLOWDOWN = 0.01  # Less would be printed as 0% or 1%.
_LINES_NAMED = 3
_CHEAPER_WAY = "A trace does not show whether the same result could be had with less work."
_LARGE_UNRATED = 0.5  # of the step
_FLAG_WORDS = {"warm_up": "warm-up", "one_off": "one-off", "fast_kind": "the faster kind"}


def check_chosen(run: Loaded) -> None:
    """There is nothing to report on no step."""
    if not len(run.ledger()):
        raise TracekitError("The chosen ranks did not record the chosen steps. Clear one of the two filters.")


def verdict(run: Loaded, *, with_finding: bool = True) -> str:
    """The step time, the largest finding unless a list of findings follows, and what is left out."""
    job = basis_of(run)
    if cannot_tell(job_of(run)):
        if device_unseen(job):  # the host may have been far ahead, so even the step time is unknown
            return (
                "Device events are missing or wrong, so the traces cannot tell the step time or what is slow."
            )
        is_cut = any(one.code == "truncated" for file in job.files for one in file.summary.info.warnings)
        why = "A file is cut off, and any step may lack events" if is_cut else "Events are missing"
        return f"{step_time_text(job)} {why}, so the traces cannot tell what is slow."
    if only_warm_up(job):
        return only_warm_up_text(job)
    findings = step_findings_of(run)
    largest = f"{findings['title'].iloc[0]}." if with_finding and len(findings) else ""
    if _has_measured_finding(run):
        return sentences(step_time_text(job), largest, useful_text(job), left_out_text(job))
    limit = compute_bound_text(run)
    opening = sentences(step_time_text(job), limit, _lines_text(job))
    if len(findings):
        return sentences(opening, largest, useful_text(job) or unchecked_text(job), left_out_text(job))
    doubt = useful_text(job) or unchecked_text(job)
    return sentences(
        opening, _all_clear(job), _basis_text(job), doubt, _unjudged_ranks_text(run), left_out_text(job)
    )


def _lines_text(job: Job) -> str:
    """The lines that most of the step goes to; '' where the traces name none."""
    lines = costliest_lines(job, cells(job), "time_ns")[:_LINES_NAMED]
    named = [f"{file_and_line(line.site)} ({line.time_ns / mean_step_ns(job):.0%})" for line in lines]
    return f"By line, the step goes to {', '.join(named)}." if named else ""


def _basis_text(job: Job) -> str:
    """What an all-clear rests on."""
    counted = "the trace" if job.step_source == WHOLE_TRACE else plural(counted_step_count(job), "step")
    if not len(line_places(job)):
        return f"That rests on {counted} with no lines of code, which `tracekit collect` records."
    if "shapes" not in job.features:
        return f"That rests on {counted} without shapes, so no operator's speed was checked."
    compared = f"That rests on {counted}, in which operators' FLOPs and bytes per second were compared."
    return sentences(compared, _unrated_text(job), _CHEAPER_WAY)


def _unrated_text(job: Job) -> str:
    """A layer is judged only by its FLOPs, and some have no formula."""
    work = launched_work(job)
    unrated = work[is_layer(work) & (work["flops"] == 0) & (work["operator"] != "")]
    by_operator = per_step(job, unrated, ["operator"], ["time_ns"]).set_index("operator")["time_ns"]
    shares = by_operator / len(job.ranks) / max(mean_step_ns(job), 1)
    if not shares.max() >= _LARGE_UNRATED:
        return ""
    name = quoted(str(shares.idxmax()))
    return f"But {shares.max():.0%} of the step, in {name}, has no count of FLOPs and was not judged."


def _has_measured_finding(run: Loaded) -> bool:
    """If so, the verdict is about that finding, and being compute-bound is said with the throughput."""
    return bool((step_findings_of(run)["saving_basis"] != Basis.ESTIMATE.value).any())


def _unjudged_ranks_text(run: Loaded) -> str:
    """An all-clear says nothing of ranks whose records could not be used."""
    unjudged = set(job_of(run).ranks) - set(sound_part(job_of(run)).ranks)
    return f"But the traces cannot tell whether {rank_list(unjudged)} held up the others." if unjudged else ""


def _all_clear(job: Job) -> str:
    doubt = _doubt_about_steps(job)
    if doubt:
        return f"{doubt} No saving above {MIN_SAVING_SHARE:.0%} shows there, which does not clear the job."
    clear = f"Nothing above {MIN_SAVING_SHARE:.0%} of the step is worth fixing."
    waiting = mean_ns(job, Cause.COMM_WAIT) / max(mean_step_ns(job), 1)
    if waiting >= MIN_SAVING_SHARE:
        clear += f" Ranks wait for each other for {waiting:.0%} of it, but none is clearly slower."
    return sentences(clear, _not_worth_moving_text(job))


def _not_worth_moving_text(job: Job) -> str:
    step_ns, least_ns = max(mean_step_ns(job), 1), min_saving_if_moved_ns(job)
    movable_ns = max(mean_ns(job, Cause.DATA_LOADING), mean_ns(job, Cause.COMM_TRANSFER))
    if not least_ns or movable_ns < MIN_SAVING_SHARE * step_ns:
        return ""
    return f"On the CPU, hiding the loader or a transfer pays only above {least_ns / step_ns:.0%}."


def _doubt_about_steps(job: Job) -> str:
    """Why the counted steps cannot speak for the job. Records are lost most easily in the busiest steps."""
    steps = job_steps(job)
    counted = steps[steps["counted"]]
    if (counted["partial"] | counted["empty"]).any():
        return "The steps that count were not recorded whole."
    counted_count = counted["key"].nunique()
    if not (steps["chosen"] & ~steps["counted"] & spoiled_steps(job)).any():
        return ""
    chosen_count = steps["key"][steps["chosen"]].nunique()
    return f"Records are missing or wrong, so this rests on only {counted_count} of {chosen_count} steps."


def saving_text(run: Loaded, finding: Mapping[Hashable, Any]) -> str:
    """`saves 12.0 ms (8%)`, with what that rests on unless it is a replay of the whole job."""
    if pd.isna(finding["saving_us"]):
        return "leaves the step as long as it is"
    if finding["kind"] in WHOLE_JOB_KINDS:
        if (wall := wall_time_of(run)) is None:
            return f"saves about {duration(finding['saving_us'])} per step, as a mean over all steps"
        total_us = finding["saving_us"] * wall.steps
        return f"saves up to {long_duration(total_us)} ({total_us / wall.total_us:.0%} of the job)"
    job = basis_of(run)
    amount = (
        f"{duration(finding['saving_us'])} ({1000 * finding['saving_us'] / max(mean_step_ns(job), 1):.0%})"
    )
    if finding["saving_basis"] == Basis.ESTIMATE.value:
        return f"saves an estimated {amount}"
    if finding["saving_basis"] == Basis.BOUND.value:
        return f"saves about {amount} at best"
    return f"saves {amount}" if job.complete else f"saves {amount} if the ranks without a trace keep up"


def other_warnings(run: Loaded) -> list[str]:
    """For the forms that say in a place of its own that traces are simulated."""
    return run.warnings().query("code != 'simulated'")["message"].tolist()


def about(run: Loaded, given: Given = NOTHING_GIVEN) -> str:
    """What was read, how much it got done, and how much profiling slowed it."""
    limit = compute_bound_text(run) if _has_measured_finding(run) else ""
    limit = sentences(limit, unchecked_text(job_of(run))) if limit else ""
    return sentences(_run_line(run), throughput_text(run, given), limit, profiler_line(run))


def _run_line(run: Loaded) -> str:
    """What was read: ranks, device, layout and steps."""
    job, ranks = job_of(run), run.ranks()
    count = plural(len(ranks), "rank")
    if job.world_size and job.world_size > len(ranks):
        count = f"{len(ranks):,} of {plural(job.world_size, 'rank')}"
    device = "CPU" if job.mode == Mode.CPU else next((name for name in ranks["device"] if name), "GPU")
    if job_of(run).simulated and "simulated" not in device.lower():
        device = f"simulated {device}"
    return "; ".join(filter(None, [f"{count} on {device}", run.layout, _steps_text(run)])) + "."


def _steps_text(run: Loaded) -> str:
    if job_of(run).step_source == WHOLE_TRACE:
        return "no steps found (see --step-marker)"
    steps = run.steps()
    steps = steps[steps["window"].isin(job_of(run).counted_windows or steps["window"])]
    counted, left_out = steps[steps["counted"]], steps[~steps["counted"]]
    text = numbered("step", counted["step"])
    if job_of(run).step_source != PROFILER_STEPS:
        text += f" by {job_of(run).step_source}"
    if steps["window"].nunique() > 1:
        text += f" in {steps['window'].nunique()} windows"
    reasons = left_out["flags"].map(lambda flags: ", ".join(map(_flag_words, flags)))
    # Ranks may flag a step differently, and the fullest account is given.
    by_step = reasons.groupby(left_out["step"]).agg(lambda words: max(words, key=len))
    parts = [
        f"{numbered('step', numbers.index)} left out: {reason or 'flagged on another rank'}"
        for reason, numbers in by_step.groupby(by_step, sort=False)
    ]
    return f"{text} ({'; '.join(parts)})" if parts else text


def _flag_words(flag: str) -> str:
    return _FLAG_WORDS.get(flag, flag.replace("_", " "))


def profiler_line(run: Loaded) -> str:
    """How much profiling slowed the step, where `collect` timed comparable steps without it."""
    slowdown = profiling_slowdown(job_of(run))
    if slowdown is None:
        return ""
    if slowdown.obstacle is not None:
        line = f"The cost of profiling is unknown, because {slowdown.obstacle.value}"
        if slowdown.obstacle is Obstacle.DIFFERENT_WORK:
            line += f" ({duration(slowdown.recorded_us)} against {duration(slowdown.unprofiled_us)})"
        return f"{line}."
    measurable = slowdown.share >= max(slowdown.spread, _LEAST_SLOWDOWN)
    effect = f"slowed the step by {slowdown.share:.0%}" if measurable else "did not slow the step measurably"
    evidence = f"{plural(slowdown.steps, 'unprofiled step')} of {duration(slowdown.unprofiled_us)}"
    return f"Profiling {effect}, judging by {evidence}."


def ledger_rows(run: Loaded, most: int) -> pd.DataFrame:
    """The ledger and overlap, less causes that never occur. Of many ranks, the telling ones and the mean."""
    ledger = run.ledger().set_index("rank").join(run.ranks().set_index("rank")["overlap"].astype(float))
    least_us = _LEAST_SHOWN * ledger["step_us"].max()
    unused = [f"{cause}_us" for cause in Cause.words() if ledger[f"{cause}_us"].max() < least_us]
    ledger = ledger.drop(columns=unused + (["overlap"] if ledger["overlap"].isna().all() else []))
    if len(ledger) > most:
        findings = run.findings()
        blamed = [rank for ranks in findings["ranks"][findings["kind"] == "straggler"] for rank in ranks[:2]]
        waiting = ledger.filter(regex="comm_wait|bubble").sum(axis=1).sort_values(kind="stable").index
        spread = [waiting[round(share * (len(waiting) - 1))] for share in (0, 1, 0.5, 0.25, 0.75)]
        telling = [rank for rank in dict.fromkeys([*blamed, *spread]) if rank in ledger.index][: most - 1]
        ledger = pd.concat([ledger.loc[sorted(telling)], ledger.mean().to_frame("mean").T])
    return ledger.rename_axis("rank").reset_index()
