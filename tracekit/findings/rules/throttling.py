"""Adds to the finding on a slow GPU whether that GPU was throttled."""

from collections.abc import Collection
from dataclasses import replace

from tracekit.findings.finding import Finding
from tracekit.findings.remedy import sentences
from tracekit.findings.rules.step_changes import FOR_THROTTLING
from tracekit.job.history.device_health import Readings, against_peers

_RANKS_TOLD = 2


def with_device_health(finding: Finding, gpus: Readings, recorded: Collection[int]) -> Finding:
    if (finding.kind, finding.cause) != ("straggler", "slow_kernel") or not recorded:
        return finding
    found = (against_peers(gpus, rank, min(recorded), max(recorded)) for rank in finding.ranks[:_RANKS_TOLD])
    health = list(filter(None, found))
    return replace(
        finding,
        evidence=sentences(finding.evidence, *(one.text for one in health)),
        advice=FOR_THROTTLING if health and health[0].was_throttled else finding.advice,
    )
