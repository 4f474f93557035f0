"""The findings of a window that holds a periodic spike, weighed by how often that comes."""

from collections.abc import Sequence
from dataclasses import replace

from tracekit.findings.finding import PERIODIC_SPIKE, Finding
from tracekit.findings.noise import MIN_SAVING_SHARE
from tracekit.job.history.change import Change


def with_findings_on_spike(
    of_usual_step: Sequence[Finding], of_spike: Sequence[Finding], spike: Change, steps: int
) -> list[Finding]:
    """`steps` is the number of the job's steps, over which each saving is spread."""
    findings = list(of_usual_step)
    for finding in of_spike:
        saving_ns = finding.saving_ns * (spike.count or 0) / steps
        # The spike's step also has the faults of every other.
        is_usual = any(
            other.kind == finding.kind and other.saving_ns >= finding.saving_ns / 2 for other in of_usual_step
        )
        if saving_ns >= MIN_SAVING_SHARE * 1000 * spike.before_us and not is_usual:
            title = f"In one step of every {spike.period}: {finding.title}"
            cause = finding.cause or finding.kind
            weighed = replace(finding, title=title, saving_ns=saving_ns, subject=str(spike.period))
            findings.append(replace(weighed, kind=PERIODIC_SPIKE, cause=cause))
    return findings
