"""A run's findings and warnings: those of its steps, joined with those of its step log and its ending."""

from collections.abc import Collection, Sequence
from copy import copy
from dataclasses import replace

import pandas as pd

from tracekit.findings import registry
from tracekit.findings.finding import (
    ENDING_KINDS,
    WHOLE_JOB_KINDS,
    Finding,
    findings_table,
)
from tracekit.findings.ranking import ranked
from tracekit.findings.rules import crash as _crash
from tracekit.findings.rules import hang as _hang
from tracekit.findings.rules import memory_growth as _memory_growth
from tracekit.findings.rules import out_of_memory as _out_of_memory
from tracekit.findings.rules import ran_out as _ran_out
from tracekit.findings.rules.between_steps import with_findings_on_job
from tracekit.findings.rules.periodic_spike import with_findings_on_spike
from tracekit.findings.rules.step_changes import with_findings_on_changes
from tracekit.findings.rules.throttling import with_device_health
from tracekit.job.counted_steps import job_steps, mean_step_ns, only_warm_up
from tracekit.job.history.changes import step_us_around
from tracekit.job.quality import quality_warnings
from tracekit.job.soundness import sound_part
from tracekit.loaded.selection import Selection, cached, wall_time_of
from tracekit.model.table import Table

WARNINGS = Table(
    "warnings",
    "What in the input limits the answers.",
    {
        "code": "A fixed word, such as `missing_ranks`.",
        "message": "The finding, its consequence and its remedy.",
    },
    "Nothing is wrong with the input.",
)


def findings(run: Selection) -> pd.DataFrame:
    if run._snapshots:
        return findings_table(_out_of_memory.findings(run._snapshots.by_rank))
    endings = _endings(run)
    if run._hang is not None:
        return findings_table([*endings, _hang.finding(run._hang)])
    wall = wall_time_of(run)
    if run._traced is None:
        return findings_table([*endings, *_for_whole_job(run, (), recorded=())])

    def find() -> pd.DataFrame:
        job = sound_part(run._job)
        of_steps = () if only_warm_up(job) else registry.findings(job, run._replay_of)
        steps = job_steps(job)
        return findings_table(
            [*endings, *_for_whole_job(run, of_steps, set(steps["step"][steps["counted"]]))]
        )

    return run._job.remembered(f"findings {endings} {wall}", lambda: cached(run, f"findings {endings}", find))


def _endings(run: Selection) -> list[Finding]:
    """How the job ended, and then the growth that may end it."""
    watched = run._watched
    crash, memory = watched.crash, watched.memory
    if crash is not None and memory.overrun is not None:
        ending = [
            _ran_out.of_exception(crash, watched.ranks[crash.first.rank], memory.overrun, memory.growths)
        ]
    elif memory.kill is not None:
        ending = [_ran_out.of_kill(memory.kill, crash, memory.by_rank[memory.kill.rank], memory.growths)]
    elif crash is not None and memory.has_unlogged_kill:
        ending = [_ran_out.of_unlogged_kill(crash)]
    else:
        ending = [_crash.finding(crash)] if crash else []
    if not run._is_whole_job or run._hang is not None:
        return ending
    return [*ending, *_out_of_memory.findings(run._beside.by_rank), *_memory_growth.findings(memory.growths)]


def _for_whole_job(run: Selection, of_steps: Sequence[Finding], recorded: Collection[int]) -> list[Finding]:
    """Adds what the logs show, unless a window or some steps were chosen."""
    gpus = run._watched.gpu_readings
    found = [with_device_health(finding, gpus, recorded) for finding in _with_spike(run, of_steps)]
    if not run._is_whole_job:
        return found
    history = replace(run._watched.history, wall=wall_time_of(run))
    found = with_findings_on_changes(with_findings_on_job(found, history), history, gpus, recorded)
    if not recorded or history.series is None or not len(history.series.rows):
        return ranked(found)
    return ranked(
        found, 1000 * step_us_around(history.series, recorded) / max(mean_step_ns(sound_part(run._job)), 1)
    )


def _with_spike(run: Selection, of_usual_step: Sequence[Finding]) -> Sequence[Finding]:
    """Adds the findings on a recorded periodic spike. An evaluation has one from the wall time."""
    step = run._difference.spike_step if run._difference else None
    series = run._watched.series
    if step is None or series is None:
        return of_usual_step
    spike = run._watched.history.periodic_spike_in(step)
    if spike is None or spike.evaluates:
        return of_usual_step
    slow = copy(run)
    slow._traced = replace(run._job, counted_windows=run._job.spike_windows, spike_windows=(), memo={})
    of_spike = registry.findings(sound_part(slow._job), slow._replay_of)
    return with_findings_on_spike(of_usual_step, of_spike, spike, series.last_step)


def warnings(run: Selection) -> pd.DataFrame:
    found = cached(run, "warnings", lambda: quality_warnings(run._job)) if run._traced else []
    differing = [run._difference.warning] if run._difference and run._hang is None else []
    every = [*found, *run._warnings, *differing, *run._watched.warnings, *run._beside.warnings]
    return WARNINGS.frame([vars(warning) for warning in every])


def step_findings_of(run: Selection) -> pd.DataFrame:
    """The findings, less those on how the job ended, on work between its steps and on spikes."""
    found = findings(run)
    return found[~found["kind"].isin([*ENDING_KINDS, *WHOLE_JOB_KINDS])]


def hotspots_of(run: Selection) -> pd.DataFrame:
    """The findings table with every naming rule switched off."""
    return findings_table(registry.findings(sound_part(run._job), run._replay_of, rules=()))
