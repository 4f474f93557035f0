"""A job that hangs. No saving can be given, and nothing else about the job matters until it is fixed."""

from tracekit.findings.finding import Finding
from tracekit.job.account.user_lines import LineTime
from tracekit.job.hang import sentences
from tracekit.job.hang.activity import short_place, worker_sites
from tracekit.job.hang.roots import Standstill


def finding(hang: Standstill) -> Finding:
    roots = [hang.snapshots[rank] for rank in hang.root_ranks if rank in hang.snapshots]
    in_workers = [site for snapshot in roots for site in worker_sites(snapshot)]
    sites = dict.fromkeys([*in_workers, *sentences.root_sites(hang)])
    worker = f". A worker of the loader is in {short_place(in_workers[0])}" if in_workers else ""
    return Finding(
        kind="hang",
        cause=hang.roots[0].cause.value,
        ranks=hang.root_ranks,
        title=sentences.title(hang).removesuffix(".") + worker,
        evidence=sentences.evidence(hang),
        advice=sentences.advice(hang),
        sites=tuple(LineTime(site, 0) for site in sites),
    )
