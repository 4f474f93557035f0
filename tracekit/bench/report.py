"""A bench as text, as Markdown for a pull request, and as JSON."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import asdict
from typing import Any

from tracekit import __version__
from tracekit.bench.gates import Judgement
from tracekit.bench.intervals import Ratio
from tracekit.bench.plan import LEAST_ROUNDS
from tracekit.bench.results import EQUAL, FASTER, MARGIN, SLOWER, Bench, Result, speed_of
from tracekit.bench.sameness import DIFFERS, SAME, UNKNOWN
from tracekit.collect.redact import redact
from tracekit.report.json_values import SCHEMA_VERSION, plain
from tracekit.report.markdown_text import escape, grid_markdown, prose
from tracekit.report.plain_text import grid, wrap
from tracekit.text import duration, plural, size

_PER_SECOND = ("samples", "tokens")


def verdict(result: Result, baseline: Result) -> str:
    """What a reader must know of one command. Doubts about training come before the speed."""
    name = result.variant.name
    if result.problem:
        return f"{name} {'failed' if result.launches else 'could not be timed'}. {result.problem}"
    if result.step_us is None:
        return f"No launch of {name} was completed."
    if result is baseline or result.step is None:
        return f"{name} takes {duration(result.step_us)} per step; there is nothing to compare that with."
    speed = _speed_text(result, result.step, baseline.variant.name)
    if result.training == DIFFERS:
        doubt = f"{name} does not train as {baseline.variant.name} does."
    elif result.training == UNKNOWN:
        doubt = f"It is not known whether {name} trains the same."
    else:
        word = "the same" if result.training == SAME else "close"
        lead = f"{name} is {result.speed}. " if result.speed in (FASTER, SLOWER) else ""
        return f"{lead}{speed} Training is {word}. {result.training_note}"
    warning = " That is no proved gain." if result.speed == FASTER else ""
    return f"{doubt} {result.training_note} {speed}{warning}"


def _speed_text(result: Result, step: Ratio, other: str) -> str:
    name = result.variant.name
    if step.low is None or step.high is None:
        return (
            f"{name} was launched {plural(result.launches, 'time')}, which is too few to compare its speed; "
            f"{LEAST_ROUNDS} are needed."
        )
    if result.speed == EQUAL:
        return f"{name} and {other} show no difference larger than {MARGIN:.0%}."
    if result.speed == FASTER:
        interval = f"{1 - step.high:.1%} to {1 - step.low:.1%}"
        return f"The step of {name} is {1 - step.value:.1%} shorter than that of {other} ({interval})."
    if result.speed == SLOWER:
        interval = f"{step.low - 1:.1%} to {step.high - 1:.1%}"
        return f"The step of {name} is {step.value - 1:.1%} longer than that of {other} ({interval})."
    return (
        f"{name} cannot be told from {other}: the change in its step lies between {step.low - 1:+.1%} and "
        f"{step.high - 1:+.1%}. More launches or a quieter machine would narrow that."
    )


def _verdicts(bench: Bench) -> list[str]:
    baseline, *others = bench.results
    shown = bench.results if baseline.problem or baseline.step_us is None else others
    return [verdict(result, baseline) for result in shown]


def _per_second(result: Result, unit: str) -> float | None:
    count = result.batch and result.batch.is_certain and getattr(result.batch, unit)
    return count / result.step_us * 1e6 if count and result.step_us else None


def _rate_ratio(result: Result, baseline: Result, unit: str) -> Ratio | None:
    if result.step is None or not (_per_second(result, unit) and _per_second(baseline, unit)):
        return None
    more = getattr(result.batch, unit) / getattr(baseline.batch, unit)
    value, low, high = result.step
    return Ratio(more / value, high and more / high, low and more / low)


def _ratio_text(ratio: Ratio | None) -> str:
    if ratio is None:
        return ""
    if speed_of(ratio) == EQUAL:
        return f"no difference larger than {MARGIN:.0%}"
    return f"{ratio.value:.3f}x" + (
        " (no interval)" if ratio.low is None else f" ({ratio.low:.3f} to {ratio.high:.3f})"
    )


def _rows(result: Result, baseline: Result) -> Iterator[list[str]]:
    def row(what: str, value: str, ratio: Ratio | None) -> list[str]:
        return ["", what, value, "" if result is baseline else _ratio_text(ratio)]

    if result.step_us is None:
        return
    yield [result.variant.name, *row("step", duration(result.step_us), result.step)[1:]]
    for unit in _PER_SECOND:
        if rate := _per_second(result, unit):
            text = f"{rate:,.0f}" if rate >= 100 else f"{rate:.3g}"
            yield row(f"{unit} per second", text, _rate_ratio(result, baseline, unit))
    yield row(f"peak {result.memory_of} memory", size(result.peak_bytes or 0), result.peak)
    if result is not baseline:
        yield row("training", result.training, None)


def _table(bench: Bench) -> tuple[list[str], list[list[str]], list[bool]]:
    baseline = bench.results[0]
    rows = [row for result in bench.results for row in _rows(result, baseline)]
    return ["", "", "", f"over {baseline.variant.name} (95% interval)"], rows, [False, False, True, False]


def _notes(bench: Bench) -> list[str]:
    made = f"{bench.launches} {'launch' if bench.launches == 1 else 'launches'} in {bench.seconds:.0f} s."
    if bench.steps is not None:
        made += f" Steps {bench.warmup} to {bench.steps - 1} of each were timed."
    return [f"Interrupted after {made}" if bench.interrupted else made, *bench.notes]


def judgement_line(judgement: Judgement) -> str:
    word = {True: "FAILED", False: "Passed", None: "CANNOT JUDGE"}[judgement.failed]
    return f"{word} `{judgement.gate}` for {judgement.name}: {judgement.reason}."


def _redacted(result: Result) -> str:
    """Variables that are set before the program are words like any option."""
    words = result.variant.words
    program = next((index for index, word in enumerate(words) if "=" not in word), len(words))
    variables = redact(["env", *words[:program]], os.environ)[1:]
    return " ".join([*variables, *redact(words[program:], os.environ)])


def bench_text(bench: Bench, judgements: Sequence[Judgement], width: int, *, as_typed: bool) -> str:
    """Unless `as_typed`, what could be a secret in a command is hidden."""
    commands = [
        wrap(
            str(result.variant.command) if as_typed else _redacted(result),
            width,
            f"{result.variant.name}: ",
        )
        for result in bench.results
    ]
    headings, rows, right = _table(bench)
    blocks = [
        "\n".join(commands),
        *(wrap(text, width) for text in _verdicts(bench)),
        grid(headings, rows, right, None) if rows else "",
        "\n".join(wrap(text, width) for text in _notes(bench)),
        "\n".join(wrap(judgement_line(judgement), width, rest="  ") for judgement in judgements),
    ]
    return "\n\n".join(filter(None, blocks))


def bench_markdown(bench: Bench, judgements: Sequence[Judgement]) -> str:
    headings, rows, right = _table(bench)
    blocks = [
        "\n".join(
            f"- **{escape(result.variant.name)}**: {escape(_redacted(result))}" for result in bench.results
        ),
        *map(prose, _verdicts(bench)),
        grid_markdown(headings, rows, right) if rows else "",
        prose(" ".join(_notes(bench))),
        "\n".join(f"- {prose(judgement_line(judgement))}" for judgement in judgements),
    ]
    return "\n\n".join(filter(None, blocks))


def _ratio_json(prefix: str, ratio: Ratio | None) -> dict[str, float | None]:
    names = (f"{prefix}ratio", f"{prefix}ratio_low", f"{prefix}ratio_high")
    return dict(zip(names, ratio or (None, None, None), strict=True))


def result_json(result: Result, baseline: Result) -> dict[str, Any]:
    members: dict[str, Any] = {
        "name": result.variant.name,
        "command": _redacted(result),
        "launches": result.launches,
        "step_us": result.step_us,
        **_ratio_json("", result.step),
        "speed": result.speed,
        "training": result.training,
        "training_note": result.training_note,
        "differs_from_step": result.sameness.from_step,
        "win": result.is_win,
        "problem": result.problem,
        "peak_bytes": result.peak_bytes,
        "peak_of": result.memory_of,
        **_ratio_json("peak_", result.peak),
    }
    for unit in _PER_SECOND:
        members[f"{unit}_per_s"] = _per_second(result, unit)
        members |= _ratio_json(f"{unit}_per_s_", _rate_ratio(result, baseline, unit))
    return {name: plain(value) for name, value in members.items()}


def bench_json(bench: Bench, judgements: Sequence[Judgement]) -> dict[str, Any]:
    return {
        "format": "tracekit-bench",
        "schema_version": SCHEMA_VERSION,
        "tracekit_version": __version__,
        "verdict": " ".join(_verdicts(bench)),
        "results": [result_json(result, bench.results[0]) for result in bench.results],
        "launches": bench.launches,
        "duration_s": plain(bench.seconds),
        "steps": bench.steps,
        "warmup_steps": bench.warmup,
        "interrupted": bench.interrupted,
        "notes": bench.notes,
        "gates": list(map(asdict, judgements)),
    }
