"""The user's line as a report shows it, with its source where the file is at hand."""

import re
from collections.abc import Mapping
from functools import lru_cache
from itertools import chain
from typing import Any, NamedTuple

from tracekit.loaded import Loaded, has_traces, job_of, watched_of
from tracekit.model.samples import sampled_lines
from tracekit.read.memory_log import site_of
from tracekit.report.source_on_disk import sources_named, whole_file
from tracekit.text import duration, printable, shorten
from tracekit_collectors.protocol.source_code import line_checksum, without_literals

_DECORATOR_LINES = 8  # a decorated function's frame is numbered from its first decorator
_SHORTEST_SOURCE = 20  # characters; a path that leaves less room runs over the width


class _Line(NamedTuple):
    shown: str
    written: str


def line_text(run: Loaded, finding: Mapping[Any, Any], width: int, indent: str = "     ") -> str:
    """`train.py:41   batch = augment(batch)` for the finding's first site; '' if it has none."""
    if not len(finding["sites"]):
        return ""
    site = finding["sites"][0]
    place = f"{indent}{site['file']}:{site['line']}   "
    source = source_of(run, site) or f"in {site['function']}"
    return printable(place + shorten(source, max(width - len(place), _SHORTEST_SOURCE)))


def site_lines(run: Loaded, finding: Mapping[Any, Any]) -> list[str]:
    """A line for each of the finding's sites, for a page: its place, its time, and its source or function."""
    sites = finding["sites"]
    places = [printable(f"{site['file']}:{site['line']}") for site in sites]
    width = max(map(len, places), default=0)
    lines = []
    for place, site in zip(places, sites, strict=True):
        time = duration(site["time_us"]) if site["time_us"] else ""
        source = source_of(run, site) or f"in {site['function']}"
        lines.append(f"{place:{width}}  {time:>8}   {printable(source)}")
    return lines


def source_of(run: Loaded, site: Mapping[str, Any]) -> str:
    """The site's line without its literals; '' unless a file here has the very line that the job ran.

    A trace is not trusted to name a file to print: the file has to match its digest, or a sampled line its
    checksum, or a line from `with_stack` has to define the function that the trace names.
    """
    number = site["line"]
    if number < 1:
        return ""
    if code := whole_file(run, site["file"])[number - 1 : number]:
        return code[0].strip()
    checksum = _checksum(run, site)
    definition = re.compile(rf"(async +)?def +{re.escape(site['function'])}\b")
    for source in sources_named(run, site["file"]):
        lines = _lines(source)[number - 1 : number + _DECORATOR_LINES]
        # Version 0.1.0 took the checksum of the line as it was written.
        if checksum is not None and lines and checksum in map(line_checksum, lines[0]):
            return lines[0].shown
        shown = (line.shown for line in lines)
        if checksum is None and (defining := next(filter(definition.match, shown), "")):
            return defining
    return ""


def _checksum(run: Loaded, site: Mapping[str, Any]) -> int | None:
    watched, files = watched_of(run), job_of(run).files if has_traces(run) else ()
    lines = chain(
        (line for file in files for line in sampled_lines(file.summary.info)),
        (line.site for change in watched.changes for line in change.lines),
        (site for memory in watched.memory.by_rank.values() for site in memory.sites),
        (site_of(line) for rank in watched.ranks.values() if rank.failure for line in rank.failure.lines),
    )
    return next((one.checksum for one in lines if (one.file, one.line) == (site["file"], site["line"])), None)


@lru_cache(maxsize=8)
def _lines(source: str) -> list[_Line]:
    return list(map(_Line, without_literals(source), map(str.strip, source.split("\n"))))
