"""The peak memory after a change, in numbers and in words."""

import math
from dataclasses import replace

from tracekit.job.job import Job
from tracekit.job.peak_memory import Fit, fit
from tracekit.replay.options import Change
from tracekit.replay.rewrites.configuration import Notes
from tracekit.text import size

_NOTICEABLE = 0.005  # of the peak


def fit_after(job: Job, change: Change, notes: Notes) -> Fit | None:
    """`notes` are those of the change's replay. None where the traces cannot tell."""
    if change.remove or change.balance_stages or notes.memory_is_unknown:
        return None
    recompute = None if change.recompute is None else change.recompute == "on"
    return fit(job, replace(notes.demand, recompute=recompute))


def peak_text(found: Fit) -> str:
    if abs(found.extra) <= _NOTICEABLE * found.peak:
        return f"The peak stays at {size(found.peak)}."
    text = f"The peak goes from {size(found.peak)} to {size(found.predicted)}"
    if found.overflows:
        return f"{text}, which does not fit: {size(found.lacking)} would be lacking."
    if math.isnan(found.lacking) or found.lacking > 0:
        return f"{text}."
    return f"{text}, which leaves {size(-found.lacking)} free."
