"""How the needless work changed from one run to another."""

from tracekit.diff.breakdown import Breakdown
from tracekit.findings.noise import MIN_SAVING_SHARE
from tracekit.job.account.needless import KIND_WORDS
from tracekit.text import duration


def needless_change(before: Breakdown, after: Breakdown) -> str:
    """Empty unless both runs were inspected, and a kind changed by more than steps vary."""
    least_us = MIN_SAVING_SHARE * max(before.typical_step_us, after.typical_step_us)
    changes = [
        f"from {duration(before.needless_us[kind])} to {duration(after.needless_us[kind])} {words}"
        for kind, words in KIND_WORDS.items()
        if kind in before.needless_us.keys() & after.needless_us.keys()
        and abs(after.needless_us[kind] - before.needless_us[kind]) > least_us
    ]
    return f"Needless work went {', and '.join(changes)}." if changes else ""
