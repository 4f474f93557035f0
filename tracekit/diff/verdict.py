"""A comparison in words."""

from collections.abc import Mapping
from typing import Any

import pandas as pd

from tracekit.diff.breakdown import Breakdown
from tracekit.diff.changes import CLEAR, MOVED
from tracekit.model.terms import CAUSE_WORDS, COMM_CAUSES, Cause
from tracekit.model.vocabulary.kernel_names import is_copy
from tracekit.text import duration, plural, shorten, signed

Tables = Mapping[str, pd.DataFrame]
Row = Mapping[Any, Any]

# What earns a sentence. These choices keep the verdict to a few lines, and change no table.
_CAUSES_NAMED = 3
_MOVES_NAMED = 2
_LEAST_OF_STEP = 0.01  # a cause is named if it moved by this share of the step ...
_LEAST_OF_CHANGE = 0.1  # ... and by this share of the step's change
_NOISY_OF_CHANGE = 1 / 3  # a cause within noise is still mentioned if it holds this much of the change
_MEDIAN_OF_STEP = 0.03  # the medians are given if their change is this far from the means' ...
_MEDIAN_OF_CHANGE = 0.25  # ... and this far as a share of the change
_MOSTLY = (0.5, 1.5)  # one row explains a cause if its change is between these multiples of the cause's
# A rank's wait for a core also holds up its peers, so the mean wait understates what it costs.
_CONTENTION_OF_CHANGE = 1 / 3
_LEAST_CALLS_MOVED = 0.1  # of a collective's calls in one phase
_WIDEST_NAME = 60
_SUBJECTS = {cause: words.subject for cause, words in CAUSE_WORDS.items()}


def verdict(before: Breakdown, after: Breakdown, tables: Tables) -> str:
    step = tables["step"].set_index("name").loc["step"].to_dict()
    if before.has_steps != after.has_steps:
        return (
            "Only one of the runs has steps, so this compares a step with a whole trace. See --step-marker."
        )
    sentences = [_step(step, before, after)]
    if before.device_events_missing or after.device_events_missing:
        return f"{sentences[0]} But events are missing, so the traces cannot tell whether that is so, or why."
    sentences += _contention(step, before, after, tables)
    sentences += _medians(step, before, after)

    causes = tables["causes"]
    size = causes["change_us"].abs()
    change = abs(step["change_us"])
    large = size >= max(_LEAST_OF_STEP * step["before_us"], _LEAST_OF_CHANGE * change)
    moved = causes[large & causes["status"].isin(MOVED)].head(_CAUSES_NAMED)
    sentences += [_cause(row, tables) for row in moved.to_dict("records")]
    if step["status"] in CLEAR:
        noisy = causes[(causes["status"] == "noise") & (size > _NOISY_OF_CHANGE * change)]
        sentences += [
            f"{_subject(row)} went {_from_to(row)}, but varies too much from step to step to be sure."
            for row in noisy.head(1).to_dict("records")
        ]
    moves = _moves(tables)
    sentences += moves
    if step["status"] not in CLEAR and not len(moved) and not moves:
        sentences.append("No cause moved clearly.")
    return " ".join([*sentences, *_left_out(before, after)])


def _left_out(before: Breakdown, after: Breakdown) -> list[str]:
    found = []
    for name, side in (("earlier", before), ("later", after)):
        if side.only_warm_up:
            found.append(f"The {name} run holds only warm-up, which says little about its steady speed.")
        elif side.left_out:
            found.append(f"The {name} run leaves out {', and '.join(side.left_out)}.")
    return found


def _subject(row: Row) -> str:
    return str(_SUBJECTS.get(row["cause"], row["cause"]))


def _from_to(row: Row) -> str:
    return f"from {duration(row['before_us'])} to {duration(row['after_us'])}"


def _step(step: Row, before: Breakdown, after: Breakdown) -> str:
    noun = "The mean step" if before.has_steps else "The whole trace"
    if before.simulated or after.simulated:
        noun += " (simulated)"
    if step["status"] == "same":
        values = dict.fromkeys(duration(step[side]) for side in ("before_us", "after_us"))
        return f"{noun} is unchanged: {', then '.join(values)}."
    share = step["change_us"] / max(step["before_us"], 1e-3)
    span = f"{_from_to(step)} ({signed(step['change_us'])}, {share:+.1%})"
    if step["status"] == "untested":
        sample = "step" if before.has_steps else "trace"
        return f"{noun} went {span}; with one {sample} on each side, tracekit cannot tell that from noise."
    if step["status"] == "noise":
        return f"{noun} went {span}, which is within step-to-step noise ({duration(step['noise_us'])})."
    return f"{noun} got {'slower' if step['change_us'] > 0 else 'faster'}: {span}, beyond noise."


def _contention(step: Row, before: Breakdown, after: Breakdown, tables: Tables) -> list[str]:
    """Sentences for a change that comes from how busy the machine was."""
    if step["status"] not in MOVED or before.core_wait_us is None or after.core_wait_us is None:
        return []
    share = (after.core_wait_us - before.core_wait_us) / step["change_us"]
    if after.mode != "cpu":  # a thread without a core leaves the GPU idle, but slows no kernel
        compute = tables["causes"].set_index("cause")["change_us"]["compute"]
        share = min(share, 1 - compute / step["change_us"])
    if share < _CONTENTION_OF_CHANGE:
        return []
    extent = "most" if share > _MOSTLY[0] else "much"
    found = [
        f"CPU contention explains {extent} of that: the training thread's wait for a core went from "
        f"{duration(before.core_wait_us)} to {duration(after.core_wait_us)} per step."
    ]
    counts = tables["counts"]
    if len(counts) and (counts["status"] == "same").all():
        found.append("The amount of work is unchanged, so look at the machine and the number of threads.")
    return found


def _medians(step: Row, before: Breakdown, after: Breakdown) -> list[str]:
    """A sentence where the medians tell another story than the means."""
    median_change = after.typical_step_us - before.typical_step_us
    tolerance = max(_MEDIAN_OF_STEP * step["before_us"], _MEDIAN_OF_CHANGE * abs(step["change_us"]))
    if abs(median_change - step["change_us"]) <= tolerance:
        return []
    return [
        f"A few unusual steps affect the mean: the median went from {duration(before.typical_step_us)} "
        f"to {duration(after.typical_step_us)}."
    ]


def _cause(row: Row, tables: Tables) -> str:
    change = row["change_us"]
    text = f"{_subject(row)} {'rose' if change > 0 else 'fell'} {_from_to(row)}"
    for rows in _candidates(row["cause"], tables):
        share = rows["change_us"] / change - _share_of_other_causes(row, tables)
        if len(rows) and _MOSTLY[0] < share.max() < _MOSTLY[1]:
            top = rows.loc[share.idxmax()].to_dict()
            phase = f" in {top['phase']}" if "phase" in top else ""
            name = shorten(str(next(iter(top.values()))), _WIDEST_NAME).replace("`", "'")
            # The row's change is the larger one if it also holds hidden time, or another cause's.
            is_part = top["change_us"] / change <= 1
            amount = f" ({signed(top['change_us'])})" if is_part else ""
            return f"{text}, mostly `{name}`{phase}{amount}."
    return f"{text}."


def _share_of_other_causes(row: Row, tables: Tables) -> float:
    """How much of a collective's change may lie in other causes, as a multiple of this cause's change.

    A collective's exposed time is not split into transfer, wait and bubble.
    """
    words = {cause.word for cause in COMM_CAUSES}
    if row["cause"] not in words:
        return 0.0
    others = tables["causes"][tables["causes"]["cause"].isin(words - {row["cause"]})]
    return float((others["change_us"] / row["change_us"]).clip(lower=0).sum())


def _candidates(cause: str, tables: Tables) -> list[pd.DataFrame]:
    """The rows that can explain a cause, the most specific first."""
    if cause in ("compute", "memory"):
        kernels = tables["kernels"]
        copies = kernels["kernel"].map(is_copy).astype(bool)
        if cause == "memory":
            return [kernels[copies]]
        return [kernels[~copies], tables["operators"], tables["classes"]]
    if cause == "host_dispatch":
        return [tables["host"], tables["owners"]]
    # The bubble comes from the pipeline's schedule, and no collective explains it.
    return [tables["collectives"]] if cause in (Cause.COMM_TRANSFER.word, Cause.COMM_WAIT.word) else []


def _moves(tables: Tables) -> list[str]:
    """Collectives that are launched from another phase than before, which is what overlapping them takes."""
    found = []
    for name, rows in tables["collectives"].groupby("collective", sort=False):
        gained = (rows["after_calls"] - rows["before_calls"]).to_numpy(float)  # in each phase
        source, target = rows.iloc[gained.argmin()], rows.iloc[gained.argmax()]
        moved = round(min(gained.max(), -gained.min()))
        if moved >= max(_LEAST_CALLS_MOVED * source["before_calls"], 1):
            found.append(
                f"{moved} of {source['before_calls']:.0f} `{name}` calls per step moved "
                f"from {source['phase']} to {target['phase']}."
            )
    if not found:
        return []
    exposed = tables["step"].set_index("name").loc["exposed_comm"].to_dict()
    caveat = ", within noise" if exposed["status"] == "noise" else ""
    return [*found[:_MOVES_NAMED], f"Exposed communication went {_from_to(exposed)}{caveat}."]


def side_line(side: Breakdown) -> str:
    """What one side holds: `3 steps on 1 of 8 ranks, NVIDIA H100`."""
    ranks = plural(side.ranks, "rank")
    if side.world_size and side.world_size > side.ranks:
        ranks = f"{side.ranks:,} of {plural(side.world_size, 'rank')}"
    steps = plural(side.steps, "step") if side.has_steps else "no steps"
    return ", ".join([f"{steps} on {ranks}", *side.devices])


def notes(before: Breakdown, after: Breakdown) -> list[str]:
    """What makes the two runs hard to compare."""
    found = []
    sizes = [side.world_size or side.ranks for side in (before, after)]
    if sizes[0] != sizes[1]:
        found.append(
            f"The world size went from {sizes[0]:,} to {sizes[1]:,}. Times are for one rank; "
            "the traces do not say how many samples a step holds."
        )
    elif before.ranks != after.ranks:
        found.append(
            "The runs record different numbers of ranks, so time can move between wait and transfer."
        )
    if (before.mode == "cpu") != (after.mode == "cpu"):
        found.append("One run is on a CPU and one on a GPU: only steps and phases are comparable.")
    elif before.devices and after.devices and before.devices != after.devices:
        found.append("The GPUs differ, and so do their kernels' names: compare classes and operators.")
    if before.step_source != after.step_source:
        found.append(
            f"Steps are marked by {before.step_source} before and by {after.step_source} after, "
            "so they may not be the same thing. See --step-marker."
        )
    if options := sorted(set(before.recorded_with) ^ set(after.recorded_with)):
        found.append(f"Only one run records {' and '.join(options)}, which slows its host.")
    for name, side in (("earlier", before), ("later", after)):
        if side.device_events_missing:
            found.append(f"Events are missing from the {name} run, so its kernels and causes are incomplete.")
    return found
