"""What the recorded windows tell of a change in the step history."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from tracekit.job.history.changes import description
from tracekit.loaded import Loaded, has_traces, job_of, step_findings_of, watched_of


class Explained(NamedTuple):
    text: str
    window: int | None  # the last one whose steps all show the change


def steps_by_window(run: Loaded) -> dict[int, list[int]]:
    """As the step log numbers them. A script's own profiler numbers its steps apart from the log."""
    files = job_of(run).files if has_traces(run) else ()
    own = (file for file in files if file.summary.info.collector.get("step_rule") != "script")
    return {file.window: file.summary.steps.step.tolist() for file in own}


def explained_changes(run: Loaded, windows: Mapping[int, list[int]]) -> list[Explained]:
    """`windows` is from `steps_by_window`."""
    watched, explained = watched_of(run), []
    for change in watched.changes:
        assert watched.series is not None
        holding = [window for window, steps in windows.items() if all(map(change.holds, steps))]
        explained.append(Explained(description(watched.series, change), max(holding, default=None)))
    return explained


def largest_finding(run: Loaded, window: int) -> Mapping[Any, Any] | None:
    return next(iter(step_findings_of(run.select(window=window)).to_dict("records")), None)
