"""The changes in step time that matter, and whether the recorded steps were typical of the job."""

from collections.abc import Collection, Sequence

import numpy as np
import pandas as pd

from tracekit.job.history.change import SLOWER, SMALLEST_LOSS_US, Change
from tracekit.job.history.series import Series, weighted_median
from tracekit.job.history.slowdowns import FEWEST_ROWS, drift, slowdowns
from tracekit.job.history.spikes import spikes
from tracekit.model.table import Table
from tracekit.text import duration, printable, ranges, rank_list, shorten

# The least share of the run that is worth a mention. Chance produces lone spikes most easily, and periods
# least.
_SMALLEST_SHARE = {"slowdown": 0.03, "drift": 0.03, "periodic_spike": 0.01, "spikes": 0.05}
# A slowdown that has lasted this long and goes on matters, however short a part of the run it has been so
# far.
_LASTING_STEPS, _LASTING_US = 20, 5e6
# With fewer unprofiled steps than this, nothing can be called typical.
_FEWEST_TO_JUDGE = 2 * FEWEST_ROWS
_CHANGES_TOLD = 3
# One step as long as this looks like a hang while it lasts, and is called a pause.
_PAUSE_STEPS, _SHORTEST_PAUSE_US = 10, 10e6

_PART_WORDS = {
    "data": "waiting for data",
    "forward": "the forward pass or code before it",
    "backward": "the backward pass",
    "optimizer": "the optimizer",
    "checkpoint": "saving a checkpoint",
    "other": "code outside the loader, the passes and the optimizer",
}

STEP_CHANGES = Table(
    "step_changes",
    "Slowdowns, drift and spikes in the step history, the costliest first.",
    {
        "kind": "`slowdown`, `drift`, `periodic_spike`, or `spikes` for those without a period.",
        "first_step": "The first step that shows it.",
        "last_step": "The last one.",
        "period": "The steps from one periodic spike to the next.",
        "usual_us": "The median step without it.",
        "slow_us": "The median step with it; for a drift, at its end.",
        "lost_us": "The time that it has cost.",
        "share": "That time as a share of all logged steps.",
        "part": "The part of the step that grew most, as in `step_history`; empty if no one part did.",
        "ranks": "The ranks that hold the others up; empty if the log cannot tell, or none does.",
        "description": "The change in words.",
    },
    "The step time was steady, or there is no step log.",
)


def all_changes(series: Series) -> list[Change]:
    """However little they have cost so far."""
    if len(series.rows) < _FEWEST_TO_JUDGE:
        return []
    drifting = drift(series)
    lasting = [
        change for change in slowdowns(series) if not drifting or change.last_step < drifting.first_step
    ]
    return [*filter(None, [drifting]), *lasting, *spikes(series)]


def changes_that_matter(series: Series | None) -> list[Change]:
    if series is None:
        return []
    found = [change for change in all_changes(series) if _is_worth_reporting(series, change)]
    return sorted(found, key=lambda change: -change.lost_us)


def _is_worth_reporting(series: Series, change: Change) -> bool:
    has_lasted = change.last_step - change.first_step >= _LASTING_STEPS and change.lost_us >= _LASTING_US
    if change.kind == "slowdown" and change.ongoing and has_lasted:
        return True
    return change.lost_us >= max(_SMALLEST_SHARE[change.kind] * series.total_us, SMALLEST_LOSS_US)


def headline(change: Change) -> str:
    """What happened, as a sentence without its full stop."""
    before, after = duration(change.before_us), duration(change.after_us)
    first, last = change.first_step, change.last_step
    if change.is_from_shares:
        when = "little by little" if change.kind == "drift" else f"from about step {first}"
        return f"One line grows {when}, so that steps take {after} by step {last} instead of {before}"
    if change.kind == "drift":
        return f"Steps drift from {before} at step {first} to {after} at step {last}"
    if change.kind == "slowdown":
        when = f"at step {first}" if change.ongoing else f"in steps {first}-{last}"
        factor = change.after_us / max(change.before_us, 1)
        return f"Steps became {factor:.1f}x slower {when}, from {before} to {after}"
    if change.period is not None:
        when, takes = (f"{first}", "takes") if change.ongoing else (f"{first} to step {last}", "took")
        return f"Every {change.period} steps from step {when}, one {takes} {after} instead of {before}"
    if change.count == 1 and change.after_us >= max(_PAUSE_STEPS * change.before_us, _SHORTEST_PAUSE_US):
        return f"The job paused and went on: step {first} took {after} instead of {before}"
    if change.count == 1:
        return f"Step {first} took {after} instead of {before}"
    return f"Between steps {first} and {last}, {change.count:,} took about {after} instead of {before}"


def description(series: Series, change: Change) -> str:
    share = change.lost_us / max(series.total_us, 1)
    share_text = f"{share:.0%}" if share >= 0.01 else "under 1%"
    text = f"{headline(change)}, which cost {share_text} of the logged time."
    if change.busy_cores and not change.lines:
        return f"{text} The job was waiting for cores that other threads or processes used."
    places = printable(" and ".join(f"{site.file}:{site.line} in {site.name}" for site, *_ in change.lines))
    if change.lines and (thread := change.lines[0].thread):
        return f"{text} The thread `{printable(shorten(thread, 60))}` holds the GIL meanwhile, at {places}."
    where = "evaluation" if change.evaluates else _PART_WORDS.get(change.part)
    on_ranks = f" on {rank_list(change.ranks)}" if change.ranks else ""
    if series.on_accelerator and not change.evaluates and change.part not in ("data", "checkpoint"):
        # A host runs ahead of its GPU, and catches up wherever it syncs.
        if change.count:
            text += " This may be the CPU waiting for GPU work that it queued earlier."
        return text
    if where:
        text += f" The time goes to {where}{on_ranks}."
    if change.lines:
        text += f" {'It' if where else f'The time{on_ranks}'} is spent at {places}."
    return text


def step_changes(series: Series | None, changes: Sequence[Change]) -> pd.DataFrame:
    if series is None:
        return STEP_CHANGES.frame()
    rows = [
        vars(change)
        | {"usual_us": change.before_us, "slow_us": change.after_us, "ranks": list(change.ranks)}
        | {"share": change.lost_us / max(series.total_us, 1), "description": description(series, change)}
        for change in changes
    ]
    return STEP_CHANGES.frame(rows).astype({"period": "Int64"})


def usual_step_us(series: Series) -> float:
    """The step time at which the job spent the middle of its time, spikes apart."""
    levels = series.column("level_us")
    return weighted_median(levels, levels * series.column("steps"))


def step_us_around(series: Series, recorded: Collection[int]) -> float:
    """The median of the nearest steps that no profiler slowed."""
    middles = series.column("step") + series.column("steps") / 2
    nearest = np.argsort(np.abs(middles - np.median(list(recorded))), kind="stable")[:FEWEST_ROWS]
    return float(np.median(series.column("median_us")[nearest]))


def were_typical(series: Series | None, recorded: Collection[int], recorded_us: float) -> bool | None:
    """Whether the recorded steps ran at the job's usual speed; None if the log is too short to tell.

    The profiler slows the steps that it records, so their unprofiled neighbours speak for them. But steps
    that are faster than usual even so, as when the loader has read ahead, are not typical.
    """
    if series is None or not recorded or len(series.rows) < _FEWEST_TO_JUDGE:
        return None
    around_us = min(step_us_around(series, recorded), recorded_us)
    return bool(1 / SLOWER < around_us / max(usual_step_us(series), 1) < SLOWER)


def history_text(
    series: Series | None,
    changes: Sequence[Change],
    recorded: Collection[int],
    recorded_us: float,
    watch_is_on: bool = False,
) -> str:
    """The verdict's sentences on the whole run. `recorded` holds the steps that the findings rest on."""
    if series is None or not len(series.rows):
        return ""
    sentences = [description(series, change) for change in changes[:_CHANGES_TOLD]]
    typical = were_typical(series, recorded, recorded_us)
    usual = duration(usual_step_us(series))
    steps = f"steps ({ranges(recorded, 3)}) are" if len(recorded) > 1 else f"step ({ranges(recorded)}) is"
    shown = [change for change in changes if recorded and all(map(change.holds, recorded))]
    if not recorded:
        sentences.insert(
            0, f"Steps 1-{series.last_step} were logged, and most of their time went at {usual} each."
        )
    elif shown:
        sentences.append(f"The recorded {steps} among the slow ones.")
    elif typical is False:
        sentences.append(f"The recorded {steps} not typical of the job, which mostly took {usual} per step.")
    elif typical:
        others = "the other" if changes else "all"
        count = "" if changes else f" {series.last_step:,}"
        sentences.append(f"The recorded {steps} typical of {others}{count} logged steps.")
    is_explained = all(one.lines or one.busy_cores or one.evaluates for one in changes[:_CHANGES_TOLD])
    if changes and not shown and (watch_is_on or not is_explained):
        sentences.append(
            "To see why, choose the slow steps with --window, or record them with `tracekit capture`."
            if watch_is_on
            else "To see why, record the slow steps with `tracekit collect --watch` or `tracekit capture`."
        )
    return " ".join(sentences)
