"""`--fail-if` on a bench. No gate passes for a command that is not known to train as the first one does."""

import math
from dataclasses import dataclass

from tracekit.bench.intervals import Ratio
from tracekit.bench.results import Result
from tracekit.bench.sameness import DIFFERS, UNKNOWN
from tracekit.diff.gate_text import PEAK_MEMORY, Gate, parse_gate
from tracekit.errors import TracekitError


@dataclass(frozen=True)
class Judgement:
    gate: str
    name: str  # of the command
    failed: bool | None  # None if it cannot be judged
    reason: str


def bench_gate(text: str) -> Gate:
    gate = parse_gate(text)
    if gate.name not in ("step", PEAK_MEMORY) or gate.table not in ("step", PEAK_MEMORY):
        raise TracekitError(
            f"--fail-if `{text}`: bench runs no profiler, so it knows only `step` and `peak_memory`. "
            "For the others, use `tracekit diff`."
        )
    return gate


def is_decided(gate: Gate, result: Result, baseline: Result) -> bool:
    """Whether the whole interval lies on one side of the limit."""
    ratio, limit = _ratio_and_limit(gate, result, baseline)
    return ratio is None or (
        ratio.low is not None and ratio.high is not None and not ratio.low < limit < ratio.high
    )


def judge(gate: Gate, result: Result, baseline: Result, allow_noise: bool) -> Judgement:
    """With `allow_noise`, a change over the limit passes if its interval includes no change."""

    def judged(failed: bool | None, reason: str) -> Judgement:
        return Judgement(gate.text, result.variant.name, failed, reason)

    if result.problem:
        return judged(True, "it failed")
    if result.training == DIFFERS:
        return judged(True, "training differs")
    ratio, limit = _ratio_and_limit(gate, result, baseline)
    if baseline.problem:
        return judged(None, f"{baseline.variant.name} failed")
    if ratio is None or ratio.low is None or ratio.high is None:
        return judged(None, "there are too few comparable launches")
    change = f"{ratio.value - 1:+.1%} ({ratio.low - 1:+.1%} to {ratio.high - 1:+.1%})"
    reason = f"{change} against a limit of {limit - 1:+.1%}"
    if ratio.low < limit < ratio.high:
        reason += ", which lies within the interval"
    is_over = gate.fails_at_limit if math.isclose(ratio.value, limit) else ratio.value > limit
    if is_over and not (allow_noise and ratio.low <= 1 <= ratio.high):
        return judged(True, reason)
    if result.training == UNKNOWN:
        return judged(None, "it is not known whether training is the same")
    return judged(False, reason)


def _ratio_and_limit(gate: Gate, result: Result, baseline: Result) -> tuple[Ratio | None, float]:
    is_memory = gate.table == PEAK_MEMORY
    ratio, before = (result.peak, baseline.peak_bytes) if is_memory else (result.step, baseline.step_us)
    if not before:
        return None, math.nan
    return ratio, 1 + (gate.limit if gate.is_share else gate.limit / before)
