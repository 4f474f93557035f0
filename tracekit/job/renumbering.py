"""One number for each step, where a rank counts its steps differently from the others."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from tracekit.job.job import File
from tracekit.model.step_bounds import PROFILER_STEPS
from tracekit.model.vocabulary.roles import POINT_TO_POINT
from tracekit.summary.file import Summary

# Steps ran side by side if they end within this share of a step. Ranks differ by less; other steps by more.
_SAME_STEP_SHARE = 0.25


def renumbered(window: Sequence[File]) -> list[File]:
    """The files of one window, with the step numbers that most of them use.

    A rank that calls the profiler's `step` more often counts differently. One that was recorded later has
    other numbers too, and keeps them.
    """
    marked = [file.summary for file in window if file.summary.step_source == PROFILER_STEPS]
    firsts = Counter(int(summary.steps.step[0]) for summary in marked)
    if len(firsts) < 2:
        return list(window)
    usual = firsts.most_common(1)[0][0]
    reference = next(summary for summary in marked if summary.steps.step[0] == usual)

    def with_usual_numbers(file: File) -> File:
        own = file.summary
        ahead = int(own.steps.step[0]) - usual
        if not (ahead and own.step_source == PROFILER_STEPS and _same_steps(own, reference)):
            return file
        steps = replace(own.steps, step=own.steps.step - ahead)
        return replace(file, summary=replace(own, steps=steps), numbers_ahead=ahead)

    return [with_usual_numbers(file) for file in window]


def _same_steps(own: Summary, other: Summary) -> bool:
    """Whether they end together on the uncorrected clocks, and no collective's `Seq` says otherwise."""
    count = min(len(own.steps), len(other.steps))
    began_later_ns = own.info.origin_ns - other.info.origin_ns
    apart = own.steps.end[:count] + began_later_ns - other.steps.end[:count]
    lengths = (other.steps.end - other.steps.start)[~other.steps.empty & ~other.steps.partial]
    if not len(lengths) or np.median(np.abs(apart)) >= _SAME_STEP_SHARE * lengths.min():
        return False
    ours, theirs = _first_sequences(own), _first_sequences(other)
    return all(ours[group] == theirs[group] for group in ours.keys() & theirs.keys())


def _first_sequences(summary: Summary) -> dict[str, int]:
    """For each group, the `Seq` of its first collective in the first step."""
    rows = summary.collectives
    rows = rows.take((rows.step == 0) & (rows.sequence >= 0) & ~np.isin(rows.kind, POINT_TO_POINT))
    return dict(zip(rows.group[::-1].tolist(), rows.sequence[::-1].tolist(), strict=True))
