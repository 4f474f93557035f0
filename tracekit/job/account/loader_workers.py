"""What did the DataLoader's workers do during the windows, by the samples that `collect` took in them?"""

from collections import defaultdict
from collections.abc import Collection
from dataclasses import dataclass

import msgspec

from tracekit.job.job import File, Job
from tracekit.model.collector_notes import Count, NotedLine, noted, site_of
from tracekit.model.sites import Site

_LEAST_SAMPLED_US = 30_000  # three samples


class _Recorded(msgspec.Struct):
    lines: list[NotedLine]
    line_us: list[Count]  # the time at each, while making a batch, as a sum over the workers
    sampled_us: list[Count]  # of each worker that loaded anything
    cpu_us: Count  # this and the run-queue delay are parts of `line_us`
    delay_us: Count


@dataclass(frozen=True)
class WorkerUse:
    file: File  # the first of those that it is made from
    workers: int  # of one rank
    busy_share: float  # of their time, that in which they make batches
    # These are shares of the busy time.
    line_shares: dict[Site, float]  # the largest first
    cpu_share: float
    delay_share: float


def worker_use(job: Job, ranks: Collection[int]) -> WorkerUse | None:
    """Of these ranks' workers together. None where they were not sampled, or too briefly."""
    found = [
        (file, record)
        for file in job.files
        if file.rank in ranks
        and (record := noted(file.summary.info, "workers", _Recorded))
        and len(record.lines) == len(record.line_us)
        and sum(record.sampled_us) >= sum(record.line_us) >= _LEAST_SAMPLED_US
    ]
    if not found:
        return None
    records = [record for _, record in found]
    busy_us = sum(sum(record.line_us) for record in records)
    shares: defaultdict[Site, float] = defaultdict(float)
    for record in records:
        for line, us in zip(record.lines, record.line_us, strict=True):
            shares[site_of(line)] += us / busy_us
    # Workers that a new epoch starts take the place of earlier ones, so the loader's setting comes first.
    at_once = job.noted("settings").get("loader_workers")
    seen = len(records[0].sampled_us)
    return WorkerUse(
        file=found[0][0],
        workers=min(at_once, seen) if isinstance(at_once, int) and at_once > 0 else seen,
        busy_share=busy_us / sum(sum(record.sampled_us) for record in records),
        line_shares=dict(sorted(shares.items(), key=lambda item: -item[1])),
        cpu_share=min(sum(record.cpu_us for record in records) / busy_us, 1),
        delay_share=min(sum(record.delay_us for record in records) / busy_us, 1),
    )
