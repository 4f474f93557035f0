"""A job that hangs. No saving can be given, and nothing else about the job matters until it is fixed."""

from tracekit.findings.finding import Finding
from tracekit.job.account.user_lines import LineTime
from tracekit.job.hang import sentences
from tracekit.job.hang.roots import Standstill


def finding(hang: Standstill) -> Finding:
    sites = dict.fromkeys(filter(None, (sentences.site_of(hang, rank) for rank in hang.root_ranks)))
    return Finding(
        kind="hang",
        cause=hang.roots[0].cause.value,
        ranks=hang.root_ranks,
        title=sentences.title(hang).removesuffix("."),
        evidence=sentences.evidence(hang),
        advice=sentences.advice(hang),
        sites=tuple(LineTime(site, 0) for site in sites),
    )
