"""`collect` as a trial: the job is profiled, but writes no checkpoint and joins no tracker."""

import os
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path

from tracekit.bench import problems
from tracekit.bench.plan import Settings, Variant
from tracekit.bench.processes import Start, start_process
from tracekit.bench.trials import Ending, trials
from tracekit.collect.publish import Publisher
from tracekit.collect.redact import redact
from tracekit_collectors.protocol.options import Options


@dataclass(frozen=True)
class Collected:
    folders: list[Path]  # with traces; one for each job that the command ran
    problem: str | None
    interrupted: bool


def collect_safely(
    variant: Variant,
    output: Path,
    options: Options,
    settings: Settings,
    tell: Callable[[str], None],
    start: Start = start_process,
) -> Collected:
    variant.check()
    # A profiled rank reports no progress, so the whole launch must fit into the time allowed for start-up.
    with trials(
        replace(settings, hang_after_s=settings.hang_after_s or settings.budget_s), start
    ) as launcher:
        publisher = Publisher(output, options, redact(variant.words, os.environ), tell)
        try:
            publisher.make_room()
            outcome = launcher.run(variant, options, publisher.staging.path)
            published = publisher.finish(outcome.status or 0, interrupted=outcome.ending is not Ending.EXITED)
        finally:
            publisher.staging.remove()
    folders, problem = list(published.files), None
    if outcome.save and not folders:
        problem = (
            f"It was ended as it was about to {problems.save_text(outcome.save)}. That leaves too few steps "
            "to profile. Have it save later or not at all, or, if that is no checkpoint, allow it with "
            "`--writable PATH`."
        )
    elif outcome.ending is Ending.OUT_OF_TIME and not folders:
        problem = "The budget was spent before it had been profiled. Give a larger `--budget`."
    elif not folders and not launcher.interrupted:
        problem = (
            problems.failure(outcome, counts_steps=False) or f"Nothing was captured: {published.why_nothing}"
        )
    return Collected(folders, problem, launcher.interrupted)
