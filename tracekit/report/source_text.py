"""The user's line as a report shows it, with its source where the file is at hand."""

import re
import tokenize
from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import lru_cache
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple

from tracekit.loaded import Loaded, has_traces, job_of, watched_of
from tracekit.model.samples import sampled_lines
from tracekit.text import duration, printable, shorten
from tracekit_collectors.protocol.source_code import line_checksum, without_literals

_LARGEST_FILE_BYTES = 2**23  # no program has a source file this large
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

    A trace is not trusted to name a file to print: a sampled line has to match its checksum, and a line from
    `with_stack` has to define the function that the trace names.
    """
    if not has_traces(run):
        return ""
    checksum = _checksum(run, site)
    definition = re.compile(rf"(async +)?def +{re.escape(site['function'])}\b")
    for path in _candidates(run, site["file"]):
        lines = _lines_from(path, site["line"])
        # Version 0.1.0 took the checksum of the line as it was written.
        if checksum is not None and lines and checksum in map(line_checksum, lines[0]):
            return lines[0].shown
        shown = (line.shown for line in lines)
        if checksum is None and (defining := next(filter(definition.match, shown), "")):
            return defining
    return ""


def _checksum(run: Loaded, site: Mapping[str, Any]) -> int | None:
    traced = (line for file in job_of(run).files for line in sampled_lines(file.summary.info))
    kept = (site for growth in watched_of(run).memory.growths for one in growth.keepers for site in one.sites)
    lines = chain(traced, kept, (line.site for change in watched_of(run).changes for line in change.lines))
    return next((one.checksum for one in lines if (one.file, one.line) == (site["file"], site["line"])), None)


def _candidates(run: Loaded, file: str) -> Iterator[Path]:
    """A path is relative to the job's folder, which is usually the current one or lies above the traces."""
    trace = Path(job_of(run).files[0].summary.info.path).absolute()
    if file.endswith(".py"):
        yield from dict.fromkeys(folder / file for folder in (Path(), *trace.parents))


def _lines_from(path: Path, number: int) -> list[_Line]:
    with suppress(OSError, ValueError, SyntaxError):
        if number > 0 and path.is_file() and path.stat().st_size < _LARGEST_FILE_BYTES:
            with tokenize.open(path) as source:
                return _lines(source.read())[number - 1 : number + _DECORATOR_LINES]
    return []


@lru_cache(maxsize=8)
def _lines(source: str) -> list[_Line]:
    return list(map(_Line, without_literals(source), map(str.strip, source.split("\n"))))
