"""One file of one run: the costs of its lines, and as much of its code as may be shown.

A trace is not trusted to name a file to print, so code is shown only where the trace proves that the job had
it: a whole file by its digest, and a single line by its checksum. Strings and comments are never shown.
"""

from collections import defaultdict
from collections.abc import Hashable, Mapping
from dataclasses import dataclass, field
from typing import Any

from tracekit.loaded import Loaded, job_of, line_costs_of
from tracekit.report.source_on_disk import sources_named, whole_file
from tracekit.report.source_text import source_of
from tracekit_collectors.protocol.source_code import line_checksum, without_literals

Costs = dict[Any, Any]  # a row of `line_costs`


@dataclass(frozen=True)
class Blame:
    """A finding that names a line."""

    number: int
    title: str
    function: str
    leads: bool  # whether it is the finding's first line


@dataclass(frozen=True)
class SourceFile:
    name: str
    costs: dict[int, Costs] = field(default_factory=dict)  # by line number, as are the others
    blames: dict[int, list[Blame]] = field(default_factory=dict)
    code: dict[int, str] = field(default_factory=dict)
    is_whole: bool = False  # whether `code` has every line

    def function_at(self, number: int) -> str:
        """Empty for a line that has neither a cost nor a finding."""
        if number in self.costs:
            return str(self.costs[number]["function"])
        return self.blames[number][0].function if number in self.blames else ""


def file_names(run: Loaded) -> list[str]:
    """The files with the first line of a finding, and then all others, the costliest first."""
    blamed = [sites[0]["file"] for sites in run.findings()["sites"] if len(sites)]
    by_time = line_costs_of(run).groupby("file")["time_us"].sum().sort_values(ascending=False)
    return list(dict.fromkeys([*blamed, *by_time.index]))


def source_file(run: Loaded, name: str) -> SourceFile:
    rows = line_costs_of(run)
    costs = {row["line"]: row for row in rows[rows["file"] == name].to_dict("records")}
    blames = _blames(run, name)
    if code := whole_file(run, name):
        return SourceFile(name, costs, blames, dict(enumerate(code, 1)), is_whole=True)

    # An edit may have moved a line, which then still has its checksum.
    versions = list(map(without_literals, sources_named(run, name)))
    by_checksum = {line_checksum(line): line for version in versions for line in version}
    functions = {number: found[0].function for number, found in blames.items()}
    functions |= {number: row["function"] for number, row in costs.items()}
    known = {
        number: by_checksum.get(costs.get(number, {}).get("checksum", 0))
        or source_of(run, {"file": name, "line": number, "function": function})
        for number, function in (functions.items() if versions else ())
    }
    return SourceFile(name, costs, blames, {number: text for number, text in known.items() if text})


def _blames(run: Loaded, name: str) -> dict[int, list[Blame]]:
    """On the findings of the chosen ranks, numbered as on the overview."""
    blames = defaultdict(list)
    shown = set(job_of(run).shown_ranks)
    for number, finding in enumerate(run.findings().to_dict("records"), 1):
        if len(finding["ranks"]) and shown.isdisjoint(finding["ranks"]):
            continue
        for position, site in enumerate(finding["sites"]):
            if site["file"] == name:
                blames[site["line"]].append(Blame(number, finding["title"], site["function"], not position))
    return dict(blames)


def blamed_rank(run: Loaded) -> int | None:
    """A chosen rank that the largest finding singles out. In the mean of all, its cost would shrink."""
    job = job_of(run)
    ranks: list[int] = next(iter(run.findings()["ranks"]), [])
    if len(ranks) == len(job.ranks):
        return None
    return next((rank for rank in ranks if rank in job.shown_ranks), None)


def line_settings(run: Loaded, finding: Mapping[Hashable, Any]) -> dict[str, str]:
    """What opens the source view on a finding's first line, as it stands in the dashboard's URL."""
    settings, ranks = {"file": finding["sites"][0]["file"]}, finding["ranks"]
    if 0 < len(ranks) < len(job_of(run).ranks):
        return settings | {"rank": str(ranks[0]), "ranks": ""}
    return settings
