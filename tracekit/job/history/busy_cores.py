"""Whether steps became slower because the training thread had to wait for a core."""

from collections.abc import Mapping

import numpy as np

from tracekit.job.history.change import Change
from tracekit.read.live import LineSamples

# Of the added time. The rest goes to colder caches, and to waiting for peers that have no core either.
_EXPLAINING_SHARE = 0.4
_LONGEST_TURN_US = 20_000  # a few of the time slices for which another thread may keep a core


def is_due_to_busy_cores(change: Change, samples: Mapping[int, LineSamples]) -> bool:
    return any(_share_of_added_time(change, one) >= _EXPLAINING_SHARE for one in samples.values())


def _share_of_added_time(change: Change, samples: LineSamples) -> float:
    if len(samples.waits) < 2:
        return 0.0
    steps, ms, waited_ms = np.array(samples.waits, dtype=float).T
    span_us, waited_us = 1000 * np.diff(ms), 1000 * np.diff(waited_ms).clip(min=0)
    if change.count is None:
        shown = change.shown_in((steps[:-1] + steps[1:]) // 2)
        step_us = change.before_us + shown * (change.after_us - change.before_us)
        slow, usual = shown > 0.5, shown < 0.5
        if not (slow.any() and usual.any()):
            return 0.0
        added_us = span_us[slow].sum() * (1 - step_us[usual].mean() / step_us[slow].mean())
    else:
        spikes = np.array(change.spike_steps)
        slow = np.searchsorted(spikes, steps[1:], "right") > np.searchsorted(spikes, steps[:-1], "left")
        usual, added_us = ~slow, change.lost_us
        if change.after_us - change.before_us < _LONGEST_TURN_US:  # Such spikes are in most spans.
            return float(waited_us[slow].sum() / max(2 * added_us, 1))
    if not span_us[usual].sum():
        return 0.0
    usual_share = min(waited_us[usual].sum() / span_us[usual].sum(), 0.99)
    more_us = (waited_us[slow].sum() - usual_share * span_us[slow].sum()) / (1 - usual_share)
    return float(more_us / max(added_us, 1))
