"""What changed from one run to another."""

import pandas as pd

from tracekit.diff import verdict
from tracekit.diff.breakdown import Breakdown
from tracekit.diff.changes import TABLES, changes
from tracekit.diff.memory import peak_change
from tracekit.diff.needless import needless_change
from tracekit.errors import TracekitError
from tracekit.findings.remedy import sentences


class Compared:
    """Two runs side by side: the tables of their changes, and a verdict."""

    def __init__(self, before: Breakdown, after: Breakdown) -> None:
        self._sides = before, after
        self._tables = changes(before, after)
        self.before, self.after = verdict.side_line(before), verdict.side_line(after)
        self.verdict = sentences(
            verdict.verdict(before, after, self._tables),
            needless_change(before, after),
            peak_change(before.peak_memory, after.peak_memory, self._tables),
        )
        self.notes = verdict.notes(before, after)

    def __repr__(self) -> str:
        return f"<tracekit.Comparison: {self.verdict}>"

    def table(self, name: str = "causes") -> pd.DataFrame:
        """By name: step, causes, phases, classes, kernels, operators, collectives, host, owners, counts,
        findings, memory_categories or memory_lines.
        """
        if name not in TABLES:
            raise TracekitError(f"A comparison has no table `{name}`. Choose among {', '.join(TABLES)}.")
        return self._tables[name].copy()


def sides_of(comparison: Compared) -> tuple[Breakdown, Breakdown]:
    """Before and after, for the package's other layers."""
    return comparison._sides
