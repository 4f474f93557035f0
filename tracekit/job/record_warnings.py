"""Warnings about missing and impossible records of the device."""

import pandas as pd

from tracekit.job.counted_steps import job_steps
from tracekit.job.job import Job
from tracekit.model.records.gaps import Flaw
from tracekit.model.terms import Mode
from tracekit.model.trace import TraceWarning
from tracekit.summary.flaws import has_flaw
from tracekit.text import ranges, rank_list

_MISSING = "missing_device_events"
_NOT_IDLE = "The time that this hides counts as unrecorded, not as idle."
_FEWER_STEPS = "The profiler's buffer may have filled: record fewer steps."

# The code and the text for each flaw. `{where}` becomes `rank 0 (steps 12-15)`.
_WARNINGS = {
    Flaw.LOST_KERNELS: (
        _MISSING,
        f"Kernels or copies of {{where}} went unrecorded. {_NOT_IDLE} {_FEWER_STEPS}",
    ),
    Flaw.LOST_LAUNCHES: (
        _MISSING,
        "Launch calls of {where} went unrecorded, so nothing tells why their kernels started late. "
        + _NOT_IDLE,
    ),
    Flaw.PAUSE: (
        _MISSING,
        f"The GPU's records stop or pause on {{where}}, while operators go on. {_NOT_IDLE} "
        "Leave CUDA collection on for whole steps. If it was, the profiler's buffer may have filled: "
        "record fewer steps.",
    ),
    Flaw.SHORT_REPLAY: (
        _MISSING,
        f"Replays of a CUDA graph on {{where}} kept only some of the graph's kernels. {_NOT_IDLE}",
    ),
    Flaw.UNEXPLAINED_SYNC: (
        _MISSING,
        f"A sync on {{where}} went on waiting long after the last recorded kernel. {_NOT_IDLE}",
    ),
    Flaw.EARLIER_WORK: (
        "work_before_recording",
        "When the recording began, the GPU of {where} was still busy with earlier work, which is not in the "
        "trace. The first step is measured from the end of that work.",
    ),
    Flaw.IMPOSSIBLE_END: (
        "impossible_kernel",
        "A kernel on {where} is recorded as outlasting later work on its stream, or the sync after it. "
        "That is impossible, so it was cut short, and its true length is unknown.",
    ),
    Flaw.PROFILER_STALL: (
        "profiler_stall",
        "The profiler itself stalled {where} while it fetched or flushed its buffers. The GPU's idle time in "
        "those stalls counts as unrecorded, and not against the program.",
    ),
}


def record_warnings(job: Job) -> list[TraceWarning]:
    found = []
    is_blind = [file.summary.mode == Mode.BLIND for file in job.files]
    if any(is_blind):
        message = (
            f"There are no device events from {rank_list(job.rank[is_blind].tolist())}, though the job seems "
            "to have used a GPU, so the time is unrecorded. Profile with ProfilerActivity.CUDA, and look for "
            "CUPTI errors in the job's log."
        )
        found.append(TraceWarning(_MISSING, message))

    steps = job_steps(job)
    steps = steps[~pd.Series(is_blind).to_numpy()[steps["file"]]]
    flaws = steps["flaws"].to_numpy()
    # Any lost kernel is worth knowing of, even if it leaves its step fit.
    flaws = flaws | (steps["lost_launches"].to_numpy() > 0) * (1 << Flaw.LOST_KERNELS)
    for flaw, (code, text) in _WARNINGS.items():
        spoiled = has_flaw(flaws, flaw)
        # A short replay also leaves its sync unexplained. One warning is enough.
        if flaw == Flaw.UNEXPLAINED_SYNC:
            spoiled &= ~has_flaw(steps["flaws"].to_numpy(), Flaw.LOST_KERNELS, Flaw.PAUSE, Flaw.SHORT_REPLAY)
        if spoiled.any():
            found.append(TraceWarning(code, text.format(where=_where(steps[spoiled]))))

    if no_launches := [file.rank for file in job.files if "no_launches" in file.summary.features]:
        message = (
            f"The traces of {rank_list(no_launches)} hold kernels, but no launch calls. Nothing ties the "
            "kernels to the host, so savings are only bounds. Analyse the original files."
        )
        found.append(TraceWarning("missing_launches", message))

    unexplained = steps[steps["missing_device_events"]]
    if len(unexplained) and not any(warning.code == _MISSING for warning in found):
        found.append(
            TraceWarning(_MISSING, f"Device events of {_where(unexplained)} are missing. {_NOT_IDLE}")
        )
    return found


def _where(steps: pd.DataFrame) -> str:
    noun = "step" if steps["step"].nunique() == 1 else "steps"
    return f"{rank_list(steps['rank'])} ({noun} {ranges(steps['step'])})"
