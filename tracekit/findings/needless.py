"""What the rules about needless work share: its part of the account, and the lines that cause it."""

from collections.abc import Mapping
from typing import NamedTuple

import pandas as pd

from tracekit.findings.candidate import Candidate
from tracekit.findings.claims import part_of
from tracekit.findings.remedy import Remedy
from tracekit.findings.suspect import Suspect
from tracekit.findings.wording import of_step
from tracekit.job.account.needless import led_by_switch, needless_for
from tracekit.job.account.user_lines import LineTime, leading_lines
from tracekit.job.counted_steps import mean_step_ns, weights
from tracekit.job.job import Job
from tracekit.model.sites import Site
from tracekit.summary.needless.waste import Why


class Words(NamedTuple):
    title: str  # with `{time}`
    evidence: str  # with `{detail}`, such as a module's name
    remedy: Remedy
    least_share: float = 0  # of the step
    switch: str = ""  # the kind of setup line that causes the work, if there is one


def suspects(job: Job, cells: pd.DataFrame, kind: str, words_by_why: Mapping[Why, Words]) -> list[Suspect]:
    """One for each reason that accounts for more than noise."""
    named = []
    for why, words in words_by_why.items():
        rows = needless_for(job, why)
        if len(rows) and (found := candidate(job, cells, rows)).exceeds_noise:
            suspect = found.named(
                kind,
                subject=why.name.lower(),
                title=words.title.format(time=of_step(job, found.time_ns)),
                evidence=words.evidence.format(detail=_main_detail(job, rows) or "this code"),
                advice=words.remedy.for_job(job),
                sites=led_by_switch(job, words.switch, found.time_ns, causing_lines(found, rows)),
                least_ns=words.least_share * mean_step_ns(job),
            )
            named.append(suspect)
    return named


def candidate(job: Job, cells: pd.DataFrame, rows: pd.DataFrame) -> Candidate:
    """For some rows of `needless(job)`, among the cells that are still unclaimed."""
    share = rows.groupby("cell")["share"].sum().reindex(cells.index, fill_value=0)
    return Candidate(job, part_of(cells, share))


def causing_lines(found: Candidate, rows: pd.DataFrame) -> tuple[LineTime, ...]:
    """The lines that cause the work, the costliest first. Then come the other lines that are involved."""
    by_origin = _by_origin(found.job, rows)
    by_origin *= min(found.time_ns / max(by_origin.sum(), 1), 1)  # Earlier findings may have claimed a part.
    first: dict[Site, float] = {}
    others: dict[Site, float] = {}
    for origin, ns in by_origin.items():
        for position, site in enumerate(origin.lines):  # type: ignore[attr-defined]
            times = others if position else first
            times[site] = times.get(site, 0) + ns
    return leading_lines(first, {site: ns for site, ns in others.items() if site not in first})


def _main_detail(job: Job, rows: pd.DataFrame) -> str:
    """The detail, such as a module, under which most of the time stands."""
    by_origin = _by_origin(job, rows)
    return str(by_origin.groupby([origin.detail for origin in by_origin.index]).sum().idxmax())


def _by_origin(job: Job, rows: pd.DataFrame) -> "pd.Series[float]":
    per_step_ns = rows["time_ns"] * weights(job, rows["step_index"]) / rows["rank"].nunique()
    return per_step_ns.groupby(rows["origin"], sort=False).sum()
