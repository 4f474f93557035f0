"""Conditions such as `step>5%`, under which a comparison fails a build.

A gate that cannot see what it guards is an error, never a pass.
"""

import math
from dataclasses import dataclass

import pandas as pd

from tracekit.diff.blind_spots import BLIND_SPOTS
from tracekit.diff.breakdown import Breakdown
from tracekit.diff.comparison import Compared, sides_of
from tracekit.diff.counts import COUNTS, count_text
from tracekit.diff.gate_text import PEAK_MEMORY, SEARCHED, Gate
from tracekit.errors import TracekitError
from tracekit.model.terms import COMM_CAUSES, Cause, Mode, Phase
from tracekit.text import duration, signed, size

# The blind spots that hide what a gate guards: by the name of its row, or by the table that it searches.
_HIDDEN_BY = {
    "exposed_comm": ("collectives",),
    "comm_transfer": ("collectives", "waits"),
    "comm_wait": ("collectives", "waits"),
    "pipeline_bubble": ("collectives", "waits"),
    "memory": ("gpu",),
    "data_loading": ("launches", "loader"),
    "data": ("launches", "loader"),
    "host_dispatch": ("launches",),
    "device_gap": ("gpu", "launches"),
    "collective_bytes": ("collectives",),
    "launches": ("launches",),
    "syncs": ("launches",),
    "operators": ("launches", "operators"),
    "collectives": ("collectives",),
}
_IN_EVERY_STEP = (Phase.FORWARD.word, Phase.BACKWARD.word, Phase.OPTIMIZER.word)
_SAVE_AGAIN = "A report saved by an older release may lack it: save it again."


@dataclass(frozen=True)
class Judgement:
    gate: str
    failed: bool
    unit: str  # `us`, `bytes`, or the name of a count
    before: float
    change: float
    limit: float
    within_noise: bool

    def __str__(self) -> str:
        if self.unit == "us":
            change, limit = signed(self.change), duration(self.limit)
        elif self.unit == "bytes":
            change, limit = ("+" if self.change > 0 else "") + size(self.change), size(self.limit)
        else:
            change, limit = count_text(self.unit, self.change, sign=True), count_text(self.unit, self.limit)
        share = f" ({self.change / self.before:+.1%})" if self.before else ""
        text = f"{change}{share} against a limit of {limit}"
        if self.within_noise and self.change > self.limit:
            text += ", but within noise"
        return text


def judge(gate: Gate, comparison: Compared, allow_noise: bool = False) -> Judgement:
    """With `allow_noise`, a change over the limit passes if step-to-step noise explains it."""
    earlier, later = sides_of(comparison)
    if reason := _why_unseen(gate, earlier, later):
        raise TracekitError(f"--fail-if `{gate.text}` cannot be judged, since {reason}")
    within_noise = False
    if gate.table == PEAK_MEMORY:
        assert earlier.peak_memory and later.peak_memory
        unit, before = "bytes", float(earlier.peak_memory.size_bytes)
        change = later.peak_memory.size_bytes - before
    elif gate.table == "counts":
        unit, before = gate.name, earlier.counts[gate.name]
        change = later.counts[gate.name] - before
    else:
        rows = _rows(gate, comparison)
        unit, before, change = "us", float(rows["before_us"].sum()), float(rows["change_us"].sum())
        # Several parts may all scatter the same way, so their noise adds up.
        within_noise = bool(abs(change) <= rows["noise_us"].sum(skipna=False))
    limit = gate.limit * before if gate.is_share else gate.limit
    is_over = gate.fails_at_limit if math.isclose(change, limit) else change > limit
    failed = is_over and not (allow_noise and within_noise)
    stall_us = _stall_us(gate, later) - _stall_us(gate, earlier)
    if not failed and not allow_noise and stall_us > 0 and change + stall_us > limit:
        raise TracekitError(
            f"--fail-if `{gate.text}` cannot be judged, since it passes only because the later run "
            f"leaves out {', and '.join(later.left_out)}. Record more steps to see whether that recurs, "
            "or give --allow-noise."
        )
    return Judgement(gate.text, failed, unit, before, change, limit, within_noise)


def _stall_us(gate: Gate, side: Breakdown) -> float:
    """What the stalls that a run leaves out would add to the guarded figure."""
    if gate.table not in ("step", "causes"):
        return 0.0
    causes = {"step": Cause.words(), "exposed_comm": [cause.word for cause in COMM_CAUSES]}
    return sum(side.stall_us.get(cause, 0.0) for cause in causes.get(gate.name, [gate.name]))


def _rows(gate: Gate, comparison: Compared) -> pd.DataFrame:
    rows = comparison.table(gate.table)
    names = rows.iloc[:, 0].astype(str)
    if gate.table not in SEARCHED.values():
        return rows[names == gate.name]
    rows = rows[names.str.contains(gate.name, case=False, regex=False)]
    if not len(rows):
        raise TracekitError(
            f"--fail-if `{gate.text}`: no name in either run holds `{gate.name}`. "
            f"`--show {gate.table}` lists them."
        )
    return rows


def _why_unseen(gate: Gate, earlier: Breakdown, later: Breakdown) -> str | None:
    """The end of the sentence "It cannot be judged, since ...", with the remedy."""
    subject = gate.table if gate.table in SEARCHED.values() else gate.name
    if subject != "unrecorded" and (earlier.device_events_missing or later.device_events_missing):
        return "events are missing from the traces. Record again with CUDA activity, over fewer steps."
    if earlier.has_steps != later.has_steps:
        return "only one run has steps. See --step-marker."
    if earlier.only_warm_up != later.only_warm_up:
        return "one run holds nothing but warm-up. Run a few iterations before the recording starts."
    only_one_on_cpu = (earlier.mode == Mode.CPU.word) != (later.mode == Mode.CPU.word)
    if only_one_on_cpu and subject != "step" and gate.table != "phases":
        return "one run is on a CPU and one on a GPU. Gate on `step` or a phase."
    for when, side in (("earlier", earlier), ("later", later)):
        if reason := _what_side_lacks(gate, subject, side):
            return f"the {when} run {reason}"
    if (
        subject == PEAK_MEMORY
        and len({one.peak_memory and one.peak_memory.absolute for one in (earlier, later)}) > 1
    ):
        return "only one run's peak includes what was allocated before its recording. Record both in one way."
    # A checkpoint that only the later run has is growth. One that only the earlier has was not recorded.
    if subject == Phase.CHECKPOINT.word and not _has_time(later, "phase", subject):
        return "the later run's steps hold no checkpoint. Record a step that saves one, or gate on `step`."
    if subject == "kernels" and earlier.devices != later.devices and not _has_kernel(later, gate.name):
        return "the later run's GPU is another, and runs no such kernel. Gate on `class:` or `operator:`."
    return None


def _what_side_lacks(gate: Gate, subject: str, side: Breakdown) -> str | None:
    if subject == PEAK_MEMORY and side.peak_memory is None:
        return (
            "does not show its peak. Let `tracekit collect` inspect its steps, or use `tracekit collect "
            f"--memory`. {_SAVE_AGAIN}"
        )
    if gate.table == "counts" and subject not in side.counts:
        return f"lacks that count, which needs {COUNTS[subject]}. {_SAVE_AGAIN}"
    if subject in _IN_EVERY_STEP and not _has_time(side, "phase", subject):
        return f"shows no {subject} phase. `--show phases` lists those that it has."
    blind_spots = _inferred_blind_spots(side) if side.blind_spots is None else side.blind_spots
    return next((BLIND_SPOTS[spot] for spot in _HIDDEN_BY.get(subject, ()) if spot in blind_spots), None)


def _inferred_blind_spots(side: Breakdown) -> list[str]:
    """For a report that was saved without them, as far as its figures tell."""
    ranks, kinds = side.world_size or side.ranks, {part.kind for part in side.parts}
    present = {
        "collectives": ranks > 1 and "collective" not in kinds,
        "waits": side.ranks < ranks,
        "gpu": side.mode == Mode.CPU.word,
    }
    return [spot for spot, is_present in present.items() if is_present]


def _has_time(side: Breakdown, kind: str, name: str) -> bool:
    return any(part.mean_us for part in side.parts if (part.kind, part.name) == (kind, name))


def _has_kernel(side: Breakdown, text: str) -> bool:
    return any(text.lower() in part.name.lower() for part in side.parts if part.kind == "kernel")
