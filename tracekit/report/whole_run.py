"""The verdict on the whole job: how it ended, a hang, the step history and the recorded windows together."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from tracekit.diff.breakdown import breakdown
from tracekit.diff.comparison import Compared
from tracekit.findings.finding import MEMORY_GROWTH, OUT_OF_MEMORY, WALL_TIME_PARTS
from tracekit.job.hang import sentences
from tracekit.job.hang.tables import TRAINING_THREADS
from tracekit.job.history.changes import history_text, were_typical
from tracekit.job.history.cycles import cycle_text
from tracekit.job.history.ending import crash_text, end_of_hang_text, ending_text
from tracekit.job.history.series import PART_COLUMNS
from tracekit.job.history.wall_time import wall_time_text
from tracekit.job.soundness import cannot_tell
from tracekit.loaded import (
    Loaded,
    difference_of,
    hang_of,
    has_traces,
    job_of,
    snapshots_beside_of,
    snapshots_of,
    step_findings_of,
    wall_time_of,
    watched_of,
)
from tracekit.report import memory_text, overview
from tracekit.report.throughput import NOTHING_GIVEN, Given
from tracekit.text import duration, plural, size

_HISTORY_ROWS = 8


def rests_on_traces(run: Loaded) -> bool:
    """Whether the report has a step to break down. That of a hang has none, even where there are traces."""
    return has_traces(run) and hang_of(run) is None


def verdict(run: Loaded) -> str:
    return " ".join(verdict_paragraphs(run))


def verdict_paragraphs(run: Loaded, *, with_finding: bool = True) -> list[str]:
    """How the job ended if not well; then its steps; then a pause that no step followed."""
    if snapshots_of(run):
        return memory_text.verdict_paragraphs(run)
    ending, pause = watched_of(run).ending, watched_of(run).last_pause
    crash = watched_of(run).crash
    if (hang := hang_of(run)) is not None:
        cause = _first_title(run, OUT_OF_MEMORY) or ([crash_text(crash)] if crash else [])
        end = [end_of_hang_text(ending)] if ending else []
        return [*cause, f"{sentences.opening(hang)} {sentences.title(hang)}", *end]
    return [
        *_on_ending(run),
        *_with_wall_time(run, _on_steps(run, with_finding=with_finding)),
        *([sentences.past_pause_text(pause)] if pause else []),
        *_on_snapshots_beside(run),
    ]


def _on_ending(run: Loaded) -> list[str]:
    """How the job ended, and the growth that may end it."""
    watched = watched_of(run)
    ran_out, ended = _first_title(run, OUT_OF_MEMORY), []
    if watched.memory.overrun or watched.memory.kill or watched.memory.has_unlogged_kill:
        ended, ran_out = ran_out, []
    elif watched.ending is not None:
        ended = [ending_text(watched.ending, watched.crash)]
    of_snapshots = [f"From its memory snapshots: {title}" for title in ran_out]
    return [*ended, *of_snapshots, *_first_title(run, MEMORY_GROWTH)]


def _on_snapshots_beside(run: Loaded) -> list[str]:
    peaks = [
        (one.peak.used_bytes, rank) for rank, own in snapshots_beside_of(run).by_rank.items() for one in own
    ]
    if not peaks:
        return []
    used_bytes, rank = max(peaks)
    return [
        f"In its memory snapshots, rank {rank} has the highest peak, {size(used_bytes)}. "
        "For their tables, name them alone."
    ]


def _first_title(run: Loaded, kind: str) -> list[str]:
    findings = run.findings()
    return [f"{title}." for title in findings["title"][findings["kind"] == kind].head(1)]


def _with_wall_time(run: Loaded, on_steps: list[str]) -> list[str]:
    """A cycle comes before its steps. The wall time leads if the largest finding comes from it."""
    wall, cycle = wall_time_of(run), watched_of(run).history.cycle
    if wall is None:
        return on_steps
    if cycle is not None:
        on_steps = [cycle_text(cycle, _recorded_steps(run) if has_traces(run) else ()), *on_steps]
    leads = run.findings()["kind"].head(1).isin(list(WALL_TIME_PARTS)).any()
    return [wall_time_text(wall), *on_steps] if leads else [*on_steps, wall_time_text(wall)]


def _on_steps(run: Loaded, *, with_finding: bool) -> list[str]:
    """On the recorded steps, on how the windows differ, and on the whole run; the most important first."""
    watched = watched_of(run)
    if not has_traces(run):
        history = history_text(watched.series, watched.changes, (), 0, watched.watch_is_on)
        if watched.dump_count and not history:
            return [f"The dumps of {plural(watched.dump_count, 'rank')} show no hang: nothing is pending."]
        return [f"There is no trace. {history or 'No step was logged either.'}"]
    recorded, steps = overview.verdict(run, with_finding=with_finding), _recorded_steps(run)
    history = history_text(watched.series, watched.changes, steps, run.typical_step_us, watched.watch_is_on)
    windows = difference_of(run)
    changed = [change_from_baseline(run, windows.baseline, windows.slow)] if windows else []
    if windows and windows.usual:
        changed = [f"Window {windows.slow[-1]} holds one slow step, and not the usual one. {changed[0]}"]
    has_missed_a_change = any(not all(map(change.holds, steps)) for change in watched.changes[:1])
    shows_nothing = not len(step_findings_of(run)) and not cannot_tell(job_of(run))
    if shows_nothing and watched.ending is not None:
        recorded = (
            f"The steps that were recorded before that take {duration(run.typical_step_us)}. "
            "They give no finding, which does not clear the job."
        )
        return [recorded, *changed, *filter(None, [history])]
    if not has_missed_a_change and recorded_steps_typical(run) is not False:
        return [recorded, *changed, *filter(None, [history])]
    # What the traces lack matters more than what they show, and their all-clear would mislead.
    if shows_nothing:
        return [
            history,
            f"The recorded steps take {duration(run.typical_step_us)}, and show no fault.",
            *changed,
        ]
    return [history, f"As recorded: {recorded}", *changed]


def _recorded_steps(run: Loaded) -> list[int]:
    """Those that the findings rest on. A script's own profiler numbers its steps apart from the log."""
    if any(file.summary.info.collector.get("step_rule") == "script" for file in job_of(run).files):
        return []
    steps = run.steps()
    return sorted(set(steps["step"][steps["counted"]].tolist()))


def recorded_steps_typical(run: Loaded) -> bool | None:
    if not has_traces(run):
        return None
    return were_typical(watched_of(run).series, _recorded_steps(run), run.typical_step_us)


def change_from_baseline(run: Loaded, baseline: int, windows: Sequence[int]) -> str:
    """What `diff` says of the baseline and the last of `windows`."""
    comparison = Compared(breakdown(run.select(window=baseline)), breakdown(run.select(window=windows[-1])))
    return f"From window {baseline} to window {windows[-1]}: {comparison.verdict}"


def about(run: Loaded, given: Given = NOTHING_GIVEN) -> str:
    """What was read."""
    if snapshots_of(run):
        return memory_text.about(run)
    if rests_on_traces(run):
        return overview.about(run, given)
    watched = watched_of(run)
    if watched.ranks:
        source = f"This rests on the logs that `collect` kept of {plural(len(watched.ranks), 'rank')}."
    elif watched.dump_count:
        source = f"This rests on the flight-recorder dumps of {plural(watched.dump_count, 'rank')}."
    else:
        source = "This rests on how `collect` saw the job end."
    if has_traces(run):
        return f"{source} For the steps that were recorded before the hang, add --window 1."
    return source


def history_rows(run: Loaded) -> pd.DataFrame:
    """The mean unprofiled step and its parts, over a few ranges of steps that break where a slowdown does."""
    history = run.step_history()
    history = history[~history["profiled"].astype(bool) | (history["steps"] > 1)]
    if not len(history):
        return pd.DataFrame()
    first, end = int(history["step"].min()), int((history["step"] + history["steps"]).max())
    slowdowns = [change for change in watched_of(run).changes if change.kind == "slowdown"][:3]
    edges = {step for change in slowdowns for step in (change.first_step, change.last_step + 1)}
    edges = edges or set(
        np.linspace(first, end, min(_HISTORY_ROWS, max((end - first) // 10, 1)) + 1).astype(int)
    )
    ranges = history.assign(last=history["step"] + history["steps"] - 1).groupby(
        np.searchsorted(sorted(edges), history["step"], side="right")
    )
    times = ["duration_us", *PART_COLUMNS]
    totals = history[times].mul(history["steps"], axis=0).groupby(ranges.ngroup()).sum()
    rows = totals.div(ranges["steps"].sum().to_numpy(), axis=0).rename(
        columns={"duration_us": "mean step_us"}
    )
    rows.insert(
        0,
        "steps",
        [f"{low}-{high}" for low, high in zip(ranges["step"].min(), ranges["last"].max(), strict=True)],
    )
    return rows.assign(slowest_us=ranges["slowest_us"].max().to_numpy()).loc[
        :, lambda frame: (frame != 0).any()
    ]


def hang_rows(run: Loaded) -> pd.DataFrame:
    """The table `hang_ranks` with alike ranks in one row, and the root first."""
    ranks = run.hang_ranks()
    if not len(ranks):
        return pd.DataFrame()
    number, line = (ranks[column].astype("string").fillna("") for column in ("number", "line"))
    shown = pd.DataFrame(
        {
            "root": ranks["root"],
            "state": ranks["state"],
            "in": (ranks["operation"] + " " + number).str.strip(),
            "group": ranks["group"],
            "at": (ranks["file"].str.rpartition("/")[2] + ":" + line).str.strip(":"),
        }
    )
    alike = ranks.groupby([shown[column] for column in shown.columns], sort=False)
    rows = alike.agg(ranks=("rank", list), waits_for=("waits_for", lambda lists: sorted(set().union(*lists))))
    rows = rows.reset_index().sort_values("root", ascending=False, kind="stable")
    rows = rows[["ranks", *shown.columns, "waits_for"]].rename(columns={"waits_for": "waits for"})
    return rows.loc[:, [column for column in rows.columns if rows[column].map(bool).any()]]


def training_stacks(run: Loaded) -> list[tuple[list[int], list[str]]]:
    """The ranks that share each stack of a training thread, and its frames as text, innermost first."""
    frames = run.hang_stacks()
    stacks = frames[frames["thread"].isin(TRAINING_THREADS)].groupby("stack")
    return [
        (stack["ranks"].iloc[0], [f"{row.file}:{row.line} in {row.function}" for row in stack.itertuples()])
        for _, stack in stacks
    ]
