"""Says why a rank, or a whole command, left no trace."""

from tracekit.read.collected.staging import RankStatus, Staging
from tracekit.text import plural, ranges
from tracekit_collectors.protocol.launch import SAW_PYTHON, SAW_TORCH, UNKNOWN_TORCH
from tracekit_collectors.protocol.options import Options

NO_TRAINING = "saw 0 steps: no optimizer step or backward pass ran; for inference, use --step-on forward"
FAILED_EARLY = "the job failed before its first step had ended"


def why_no_trace(status: RankStatus, options: Options, *, job_failed: bool = False) -> str:
    steps, needed, calls = status["steps"], status["needed"], status["calls"]
    if status["error"]:
        return f"the collector failed ({status['error']})"
    if status.get("handed_over"):
        return "the script calls tracekit.profile, which took over and wrote its own traces"
    if status.get("gave_way"):
        return "the script's own profiler ran during the window, and wrote no trace; try --skip"
    if status.get("stopped_by_peers"):
        return f"--stop ended it with the other ranks, after {plural(steps, 'step')} of its own"
    if status.get("overflowed"):
        return "the profiler was stopped before it recorded a step, because the process grew too much"
    if status["ended"] is None:
        return f"the process was killed before it could save a window, after at least {plural(steps, 'step')}"
    if steps:
        return f"saw {plural(steps, 'step')}, needed {needed}; run more, or lower --skip, --wait or --warmup"
    seen = ", ".join(plural(count, f"{kind} call") for kind, count in sorted(calls.items()))
    if options.step_on != "auto":
        return f"saw 0 steps by the rule {options.step_on} ({seen or 'no calls'}); try another --step-on"
    if calls:
        kind = "pipeline" if "pipeline" in calls else "backward"
        return f"saw {seen}, but no iteration in which every optimizer stepped; try --step-on {kind}"
    return FAILED_EARLY if job_failed else NO_TRAINING


def why_nothing(staging: Staging, options: Options) -> str:
    statuses = [status for job in staging.jobs for status in job.ranks.values()]
    selected = [status for status in statuses if options.records(status["rank"])]
    if selected:
        furthest = max(selected, key=lambda s: (bool(s["error"]), bool(s.get("handed_over")), s["steps"]))
        return why_no_trace(furthest, options)
    if statuses:
        return f"--ranks names none of the ranks that ran here ({ranges(s['rank'] for s in statuses)})"
    if (staging.path / UNKNOWN_TORCH).exists():
        return "the collector could not attach to the job's torch; it supports 2.4 and newer"
    if (staging.path / SAW_TORCH).exists():
        if options.step_on.startswith("forward"):
            return "saw 0 steps: no module with parameters was called outside a compiled function"
        return NO_TRAINING
    unseen = (
        "python -I, -E and -S, a replaced PYTHONPATH, ssh and containers all hide a process from tracekit"
    )
    if (staging.path / SAW_PYTHON).exists():
        return f"no process imported torch ({unseen})"
    return f"no process imported torch, and no Python process was seen ({unseen})"
