"""Puts the findings on the whole job among those on its recorded steps, by what each saves of the job."""

from collections.abc import Sequence

from tracekit.findings.finding import WHOLE_JOB_KINDS, Basis, Finding
from tracekit.findings.price import WEIGHT_OF_ESTIMATE


def ranked(findings: Sequence[Finding], step_ratio: float = 1) -> list[Finding]:
    """Those of the recorded steps keep their order.

    `step_ratio` is the time of the steps around the window over that of its own, which the profiler slowed.
    """

    def weight(finding: Finding) -> float:
        scale = 1 if finding.kind in WHOLE_JOB_KINDS else min(step_ratio, 1)
        return scale * finding.saving_ns * (WEIGHT_OF_ESTIMATE if finding.basis == Basis.ESTIMATE else 1)

    ordered = [finding for finding in findings if finding.kind not in WHOLE_JOB_KINDS]
    for new in (finding for finding in findings if finding.kind in WHOLE_JOB_KINDS):
        smaller = (place for place, other in enumerate(ordered) if weight(other) < weight(new))
        ordered.insert(next(smaller, len(ordered)), new)
    return ordered
